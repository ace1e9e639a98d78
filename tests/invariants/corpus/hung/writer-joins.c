/*
 * A writer joins a reader, and a second writer queues.
 * Shows: rwlock `routes` to read, which thread
 * Shows: rwlock `routes` to write, which thread
 */
#include "../corpus.h"

static RWLOCK(routes);

static void look_up(void)
{
	OK(pthread_rwlock_rdlock(&routes));
}

static void update(void)
{
	OK(pthread_rwlock_wrlock(&routes));
}

int main(void)
{
	start_heartbeat();
	OK(pthread_rwlock_wrlock(&routes));
	start(update);
	ready();
	in_thread(look_up);
}
