/*
 * The kernel holds the parent until its child has exited.
 * Attached shows: `vfork` to return, uninterruptibly
 */
#include "../corpus.h"

int main(int argc, char **argv)
{
	int seconds = atoi(argv[1]);

	ready();
	if (vfork() == 0) {
		sleep(seconds);
		_exit(0);
	}
	wait(NULL);
}
