/*
 * Two processes lock two files in opposite orders. The kernel looks for no deadlock among flocks.
 * Shows: /first, held by process
 * Shows: /second, held by process
 * Shows: lock_both at
 */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "../corpus.h"

static __attribute__((noinline)) void lock_both(const char *one, const char *other, int peer)
{
	char byte;

	OK(flock(open(one, O_CREAT | O_RDWR, 0600), LOCK_EX));
	assert(write(peer, "x", 1) == 1 && read(peer, &byte, 1) == 1);
	OK(flock(open(other, O_CREAT | O_RDWR, 0600), LOCK_EX));
}

int main(void)
{
	int peers[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, peers));
	ready();
	if (fork() == 0)
		lock_both("first", "second", peers[0]);
	else
		lock_both("second", "first", peers[1]);
}
