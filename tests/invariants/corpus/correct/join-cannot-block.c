/* Joins under locks that the joined thread only reads, only tries, or never takes. */
#include <semaphore.h>

#include "../corpus.h"

static MUTEX(state);
static MUTEX(other);
static RWLOCK(table);
static sem_t is_done;

static void take_state(void)
{
	OK(pthread_mutex_lock(&state));
	OK(pthread_mutex_unlock(&state));
	OK(sem_post(&is_done));
}

static void work(void)
{
	struct timespec deadline = after_ms(CLOCK_REALTIME, 10);

	assert(pthread_mutex_trylock(&state) == EBUSY);
	assert(pthread_mutex_timedlock(&state, &deadline) == ETIMEDOUT);
	OK(pthread_rwlock_rdlock(&table));
	OK(pthread_rwlock_unlock(&table));
	OK(pthread_mutex_lock(&other));
	OK(pthread_mutex_unlock(&other));
	OK(sem_post(&is_done));
}

static void take_nothing(void)
{
	OK(sem_post(&is_done));
}

static void finish(pthread_t thread)
{
	OK(sem_wait(&is_done));
	OK(pthread_join(thread, NULL));
}

int main(void)
{
	OK(sem_init(&is_done, 0, 0));
	/* The later threads reuse this one's stack, and so its pthread_t. */
	finish(start(take_state));

	OK(pthread_mutex_lock(&state));
	OK(pthread_rwlock_rdlock(&table));
	finish(start(take_nothing));
	finish(start(work));
	OK(pthread_rwlock_unlock(&table));
	OK(pthread_mutex_unlock(&state));
}
