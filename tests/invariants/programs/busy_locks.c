/*
 * Threads come and go, and take nested locks correctly as fast as they can. After a line of input,
 * the program deadlocks if it has an argument, and otherwise exits.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define THREADS 2
#define ROUNDS 50

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t inner = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool is_done;

static void *work(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		pthread_mutex_t brief;

		pthread_mutex_init(&brief, NULL);
		pthread_mutex_lock(&outer);
		pthread_rwlock_wrlock(&inner);
		pthread_mutex_lock(&brief);
		pthread_mutex_unlock(&brief);
		pthread_rwlock_unlock(&inner);
		pthread_mutex_unlock(&outer);
		pthread_mutex_destroy(&brief);
	}
	return NULL;
}

static void *hire(void *unused)
{
	for (pthread_t worker; !is_done; pthread_join(worker, NULL))
		pthread_create(&worker, NULL, work, NULL);
	return NULL;
}

int main(int count, char **words)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, hire, NULL);
	puts("waiting");
	fflush(stdout);
	getchar();
	is_done = 1;
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	if (count > 1) {
		pthread_mutex_lock(&outer);
		pthread_create(threads, NULL, work, NULL);
		pthread_join(threads[0], NULL);
	}
	return 0;
}
