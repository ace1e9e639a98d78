/*
 * Each thread waits for a step that another never reaches.
 * Shows: barrier `round_over`, at which 2 of 3 threads have arrived
 * Shows: semaphore `results`
 * Shows: condition `is_done`
 */
#include <semaphore.h>

#include "../corpus.h"

static pthread_barrier_t round_over;
static sem_t results;
static MUTEX(state);
static pthread_cond_t is_done = PTHREAD_COND_INITIALIZER;

static void compute(void)
{
	pthread_barrier_wait(&round_over);
	OK(sem_post(&results));
}

static void collect(void)
{
	OK(sem_wait(&results));
	OK(pthread_cond_signal(&is_done));
}

int main(void)
{
	OK(pthread_barrier_init(&round_over, NULL, 3));
	OK(sem_init(&results, 0, 0));
	start(compute);
	start(compute);
	start(collect);
	ready();
	OK(pthread_mutex_lock(&state));
	OK(pthread_cond_wait(&is_done, &state));
}
