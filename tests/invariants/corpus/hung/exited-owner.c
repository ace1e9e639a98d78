/*
 * A thread returns without unlocking.
 * Shows: mutex `cache`, which thread
 * Shows: held as it exited
 */
#include "../corpus.h"

static MUTEX(cache);

static void give_up_early(void)
{
	OK(pthread_mutex_lock(&cache));
}

int main(void)
{
	start_heartbeat();
	in_thread(give_up_early);
	ready();
	OK(pthread_mutex_lock(&cache));
}
