/*
 * It reads a pipe to its end, but has forgotten to close its own copy of the end that is written.
 * Shows: waits for data in pipe:[
 * Shows: (own-write-end)
 */
#include "../corpus.h"

int main(void)
{
	int ends[2];
	char byte;

	OK(pipe(ends));
	if (fork() == 0)
		return write(ends[1], "x", 1) != 1;
	wait(NULL);
	ready();
	while (read(ends[0], &byte, 1) == 1)
		;
}
