/*
 * Opposite orders of mutexes that inherit priority. The kernel refuses the second wait, and glibc
 * then has that thread sleep on nothing.
 * Shows: mutex `left`
 * Shows: mutex `right`
 */
#include "../corpus.h"

static pthread_mutex_t left, right;

static void cross(pthread_mutex_t *first, pthread_mutex_t *second)
{
	OK(pthread_mutex_lock(first));
	meet();
	OK(pthread_mutex_lock(second));
}

static void from_right(void)
{
	cross(&right, &left);
}

int main(void)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT));
	OK(pthread_mutex_init(&left, &attributes));
	OK(pthread_mutex_init(&right, &attributes));
	start_heartbeat();
	start(from_right);
	ready();
	cross(&left, &right);
}
