/*
 * A join under a lock gets through once, and then hangs.
 * Shows: Violations: 1 confirmed, 0 possible.
 */
#include <semaphore.h>

#include "../corpus.h"

static MUTEX(state);
static sem_t may_work, is_done;

static void work(void)
{
	OK(sem_wait(&may_work));
	OK(pthread_mutex_lock(&state));
	OK(pthread_mutex_unlock(&state));
	OK(sem_post(&is_done));
}

static __attribute__((noinline)) void stop(pthread_t worker)
{
	OK(pthread_mutex_lock(&state));
	OK(sem_post(&may_work));
	OK(pthread_join(worker, NULL));
	OK(pthread_mutex_unlock(&state));
}

int main(void)
{
	OK(sem_init(&may_work, 0, 1));
	OK(sem_init(&is_done, 0, 0));

	pthread_t worker = start(work);

	OK(sem_wait(&is_done));
	stop(worker);
	OK(sem_wait(&may_work));
	ready();
	stop(start(work));
}
