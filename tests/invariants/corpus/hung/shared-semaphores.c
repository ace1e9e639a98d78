/*
 * Each of two processes waits for the other to post first, in memory that they share.
 * Shows: Every thread of processes
 */
#include <semaphore.h>

#include "../corpus.h"

int main(void)
{
	sem_t *turns =
		mmap(NULL, 2 * sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int own;

	OK(sem_init(&turns[0], 1, 0));
	OK(sem_init(&turns[1], 1, 0));
	ready();
	own = fork() == 0;
	OK(sem_wait(&turns[own]));
	OK(sem_post(&turns[!own]));
}
