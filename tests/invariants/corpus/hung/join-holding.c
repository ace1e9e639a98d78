/*
 * A thread joins another, which needs the mutex that the first holds.
 * Shows: 2 threads wait for one another
 * Shows: waits for the end of thread
 * Shows: mutex `state`, which thread
 * Started shows: took it
 */
#include "../corpus.h"

static MUTEX(state);

static void flush(void)
{
	OK(pthread_mutex_lock(&state));
	OK(pthread_mutex_unlock(&state));
}

int main(void)
{
	start_heartbeat();
	OK(pthread_mutex_lock(&state));
	ready();
	in_thread(flush);
}
