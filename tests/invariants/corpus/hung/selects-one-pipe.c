/*
 * The parent waits for its child's output, while the child fills the pipe of its errors.
 * Shows: waits for data in pipe:[
 * Shows: waits for room in pipe:[
 */
#include <sys/select.h>

#include "../corpus.h"

int main(void)
{
	static char complaints[1 << 20];
	int output[2], errors[2];
	fd_set readable;

	OK(pipe(output));
	OK(pipe(errors));
	ready();
	if (fork() == 0)
		return write(errors[1], complaints, sizeof(complaints)) < 0;
	close(output[1]);
	FD_ZERO(&readable);
	FD_SET(output[0], &readable);
	return select(output[0] + 1, &readable, NULL, NULL, NULL);
}
