/* Four threads each look up some prices, which takes a while, and add them to a total. */
#define TIMES 1000
#include "example.h"

#include <pthread.h>

#define THREADS 4
#define LOOKUP_US 100

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;

static long look_up(long item)
{
	usleep(LOOKUP_US);
	return item % 100;
}

static void *add_under_lock(void *times)
{
	for (long i = 0; i < (long)times; i++) {
		pthread_mutex_lock(&lock);
		total += look_up(i);
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

static void *add_at_the_end(void *times)
{
	long own = 0;

	for (long i = 0; i < (long)times; i++)
		own += look_up(i);
	pthread_mutex_lock(&lock);
	total += own;
	pthread_mutex_unlock(&lock);
	return NULL;
}

static long run_threads(void *(*work)(void *), long times)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, work, (void *)times))
			errx(1, "cannot start a thread");
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return total;
}

long slow(long times)
{
	return run_threads(add_under_lock, times);
}

long fixed(long times)
{
	return run_threads(add_at_the_end, times);
}
