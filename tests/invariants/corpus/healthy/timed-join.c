/*
 * A cycle of a mutex and a join, which the join's timeout breaks.
 * Shows: mutex `state`, which thread
 */
#include "../corpus.h"

static MUTEX(state);

static void flush(void)
{
	OK(pthread_mutex_lock(&state));
	OK(pthread_mutex_unlock(&state));
}

int main(int argc, char **argv)
{
	struct timespec deadline = after_ms(CLOCK_REALTIME, atoi(argv[1]) * 1000);
	pthread_t flusher;

	OK(pthread_mutex_lock(&state));
	flusher = start(flush);
	ready();
	assert(pthread_timedjoin_np(flusher, NULL, &deadline) == ETIMEDOUT);
	OK(pthread_mutex_unlock(&state));
	OK(pthread_join(flusher, NULL));
}
