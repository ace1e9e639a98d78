/*
 * crowd THREADS: that many threads wait for one mutex, which the main thread holds while it reads a
 * line. Then all run to their end.
 */
#include "../corpus/corpus.h"

static MUTEX(turnstile);

static __attribute__((noinline)) void queue_up(void)
{
	OK(pthread_mutex_lock(&turnstile));
	OK(pthread_mutex_unlock(&turnstile));
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]);
	pthread_t *threads = calloc(count, sizeof(*threads));

	OK(pthread_mutex_lock(&turnstile));
	for (int i = 0; i < count; i++)
		threads[i] = start(queue_up);
	ready();
	getchar();
	OK(pthread_mutex_unlock(&turnstile));
	for (int i = 0; i < count; i++)
		OK(pthread_join(threads[i], NULL));
}
