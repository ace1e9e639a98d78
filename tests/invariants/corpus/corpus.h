/*
 * What the corpus's programs share. A buggy one names its violation in a line that begins
 * "Expect:".
 */
#pragma once

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUTEX(name) pthread_mutex_t name = PTHREAD_MUTEX_INITIALIZER
#define RWLOCK(name) pthread_rwlock_t name = PTHREAD_RWLOCK_INITIALIZER
#define OK(call) assert((call) == 0)

static inline void *call_function(void *function)
{
	((void (*)(void))function)();
	return NULL;
}

static inline pthread_t start(void (*function)(void))
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, call_function, (void *)function));
	return thread;
}

/* Runs it to its end in a thread of its own, so that opposite orders never really meet. */
static inline void in_thread(void (*function)(void))
{
	OK(pthread_join(start(function), NULL));
}

/* Tells the test of hangs that the program is about to settle into its state. */
static inline void ready(void)
{
	puts("ready");
	fflush(stdout);
}

static inline void beat(void)
{
	for (;;)
		usleep(50000);
}

/* With a thread that never stops, only a known holder can show that the others have. */
static inline void start_heartbeat(void)
{
	OK(pthread_detach(start(beat)));
}

/* Returns once two threads have called it. */
static inline void meet(void)
{
	static int arrivals;
	int pair = __atomic_fetch_add(&arrivals, 1, __ATOMIC_SEQ_CST) / 2;

	while (__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST) / 2 == pair)
		usleep(1000);
}

static inline void nest(pthread_mutex_t *outer, pthread_mutex_t *inner)
{
	OK(pthread_mutex_lock(outer));
	OK(pthread_mutex_lock(inner));
	OK(pthread_mutex_unlock(inner));
	OK(pthread_mutex_unlock(outer));
}

static inline struct timespec after_ms(clockid_t clock, long milliseconds)
{
	struct timespec time;

	clock_gettime(clock, &time);
	time.tv_nsec += milliseconds * 1000000;
	time.tv_sec += time.tv_nsec / 1000000000;
	time.tv_nsec %= 1000000000;
	return time;
}
