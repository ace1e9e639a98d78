/*
 * A chain through a mutex of each type, which a join closes.
 * Shows: 6 threads wait for one another
 * Shows: mutex `recursive`, which thread
 * Shows: mutex `checking`, which thread
 * Shows: mutex `adaptive`, which thread
 * Shows: mutex `robust`, which thread
 * Shows: mutex `inheriting`, which thread
 */
#include "../corpus.h"

#define LINKS 5

static pthread_mutex_t recursive, checking, adaptive, robust, inheriting;
static pthread_mutex_t *const chain[LINKS] = {&recursive, &checking, &adaptive, &robust, &inheriting};
static int last;

static void make(pthread_mutex_t *mutex, int (*set)(pthread_mutexattr_t *, int), int value)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(set(&attributes, value));
	OK(pthread_mutex_init(mutex, &attributes));
}

static void extend(void)
{
	int link = ++last;

	if (link < LINKS)
		OK(pthread_mutex_lock(chain[link]));
	meet();
	OK(pthread_mutex_lock(chain[link - 1]));
}

int main(void)
{
	pthread_t thread;

	make(&recursive, pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
	make(&checking, pthread_mutexattr_settype, PTHREAD_MUTEX_ERRORCHECK);
	make(&adaptive, pthread_mutexattr_settype, PTHREAD_MUTEX_ADAPTIVE_NP);
	make(&robust, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
	make(&inheriting, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
	start_heartbeat();
	OK(pthread_mutex_lock(&recursive));
	OK(pthread_mutex_lock(&recursive));
	for (int i = 0; i < LINKS; i++) {
		thread = start(extend);
		meet();
	}
	ready();
	OK(pthread_join(thread, NULL));
}
