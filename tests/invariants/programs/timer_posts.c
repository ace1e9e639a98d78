/* The only thread waits for a semaphore, which a timer's handler posts after some seconds. */
#include <semaphore.h>
#include <signal.h>

#include "../corpus/corpus.h"

static sem_t tick;

static void post(int signal)
{
	(void)signal;
	sem_post(&tick);
}

int main(int argc, char **argv)
{
	OK(sem_init(&tick, 0, 0));
	signal(SIGALRM, post);
	alarm(atoi(argv[1]));
	ready();
	while (sem_wait(&tick))
		assert(errno == EINTR);
	sleep(1);
}
