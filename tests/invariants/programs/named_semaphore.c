/* named_semaphore NAME: makes a semaphore, and waits for another process to post it. */
#include <fcntl.h>
#include <semaphore.h>

#include "../corpus/corpus.h"

int main(int argc, char **argv)
{
	sem_t *semaphore = sem_open(argv[1], O_CREAT | O_EXCL, 0600, 0);

	assert(semaphore != SEM_FAILED);
	ready();
	OK(sem_wait(semaphore));
}
