/*
 * A thread sleeps with a mutex, a stream and a read-write lock that others wait for.
 * Shows: mutex `index_lock`, which thread
 */
#include "../corpus.h"

static MUTEX(index_lock);
static RWLOCK(table);

static void search(void)
{
	OK(pthread_mutex_lock(&index_lock));
	OK(pthread_mutex_unlock(&index_lock));
}

static void look_up(void)
{
	OK(pthread_rwlock_rdlock(&table));
	OK(pthread_rwlock_unlock(&table));
}

static void complain(void)
{
	fputs("slow\n", stderr);
}

int main(int argc, char **argv)
{
	OK(pthread_mutex_lock(&index_lock));
	OK(pthread_rwlock_wrlock(&table));
	flockfile(stderr);

	pthread_t waiters[] = {start(search), start(look_up), start(complain)};

	ready();
	sleep(atoi(argv[1]));
	funlockfile(stderr);
	OK(pthread_rwlock_unlock(&table));
	OK(pthread_mutex_unlock(&index_lock));
	for (int i = 0; i < 3; i++)
		OK(pthread_join(waiters[i], NULL));
}
