/*
 * The parent holds a lock on a file while it waits for a child that wants the lock.
 * Shows: /data, held by process
 * Shows: waits for the end of process
 */
#include <fcntl.h>

#include "../corpus.h"

int main(void)
{
	int file = open("data", O_CREAT | O_RDWR, 0600);

	OK(lockf(file, F_LOCK, 100));
	ready();
	if (fork() == 0)
		return lockf(file, F_LOCK, 10);
	wait(NULL);
}
