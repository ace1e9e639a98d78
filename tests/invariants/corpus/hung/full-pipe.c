/*
 * The parent waits for its child to exit before it reads the child's output, which fills the pipe.
 * Shows: waits for the end of process
 * Shows: waits for room in pipe:[
 */
#include "../corpus.h"

int main(void)
{
	static char output[1 << 20];
	int ends[2];

	OK(pipe(ends));
	ready();
	if (fork() == 0) {
		close(ends[0]);
		return write(ends[1], output, sizeof(output)) < 0;
	}
	close(ends[1]);
	wait(NULL);
	return read(ends[0], output, sizeof(output)) < 0;
}
