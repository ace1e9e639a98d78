/*
 * The worker happens to be done with the lock before its joiner takes it. So was an earlier one, which
 * was joined under no lock.
 * Expect: hang
 * Stacks: stop stop work
 */
#include <semaphore.h>

#include "../corpus.h"

static MUTEX(state);
static sem_t is_done;

static void work(void)
{
	OK(pthread_mutex_lock(&state));
	OK(pthread_mutex_unlock(&state));
	OK(sem_post(&is_done));
}

static void stop(pthread_t worker)
{
	OK(pthread_mutex_lock(&state));
	OK(pthread_join(worker, NULL));
	OK(pthread_mutex_unlock(&state));
}

int main(void)
{
	OK(sem_init(&is_done, 0, 0));
	in_thread(work);
	OK(sem_wait(&is_done));

	pthread_t worker = start(work);

	OK(sem_wait(&is_done));
	stop(worker);
}
