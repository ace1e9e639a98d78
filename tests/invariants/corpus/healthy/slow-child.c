/*
 * One child waits for a file lock, and the parent for a pipe, all behind a child that is only slow.
 * Shows: /data, held by process
 * Shows: hold_slowly at
 */
#include <fcntl.h>
#include <sys/file.h>

#include "../corpus.h"

static __attribute__((noinline)) void hold_slowly(int seconds, int output)
{
	OK(flock(open("data", O_CREAT | O_RDWR, 0600), LOCK_EX));
	assert(write(output, "x", 1) == 1);
	sleep(seconds);
}

int main(int argc, char **argv)
{
	int ends[2];
	char byte;

	OK(pipe(ends));
	if (fork() == 0) {
		hold_slowly(atoi(argv[1]), ends[1]);
		return 0;
	}
	close(ends[1]);
	assert(read(ends[0], &byte, 1) == 1);
	if (fork() == 0)
		return flock(open("data", O_RDWR), LOCK_EX);
	ready();
	assert(read(ends[0], &byte, 1) == 0);
	while (wait(NULL) > 0)
		;
}
