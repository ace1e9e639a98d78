/*
 * A thread signals a condition and joins its waiter, but keeps the mutex.
 * Shows: mutex `queue` on its way out of a condition wait, which thread
 */
#include "../corpus.h"

static MUTEX(queue);
static pthread_cond_t is_closed = PTHREAD_COND_INITIALIZER;

static void work(void)
{
	OK(pthread_mutex_lock(&queue));
	meet();
	OK(pthread_cond_wait(&is_closed, &queue));
	OK(pthread_mutex_unlock(&queue));
}

int main(void)
{
	pthread_t worker = start(work);

	start_heartbeat();
	meet();
	OK(pthread_mutex_lock(&queue));
	OK(pthread_cond_signal(&is_closed));
	ready();
	OK(pthread_join(worker, NULL));
}
