/* Four threads each look up some prices, which takes a while, and add them to a total. */
#define TIMES 1000
#include "example.h"

#include <pthread.h>
#include <sys/timerfd.h>

#define THREADS 4
#define LOOKUP_NS 100000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;

/* A timer stands in for a server. */
static long look_up(int server, long item)
{
	struct itimerspec delay = {.it_value.tv_nsec = LOOKUP_NS};
	long answer;

	CHECK(timerfd_settime(server, 0, &delay, NULL));
	CHECK(read(server, &answer, sizeof(answer)));
	return item % 100;
}

static void *add_under_lock(void *times)
{
	int server = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));

	for (long i = 0; i < (long)times; i++) {
		pthread_mutex_lock(&lock);
		total += look_up(server, i);
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

static void *add_at_the_end(void *times)
{
	int server = CHECK(timerfd_create(CLOCK_MONOTONIC, 0));
	long own = 0;

	for (long i = 0; i < (long)times; i++)
		own += look_up(server, i);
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
