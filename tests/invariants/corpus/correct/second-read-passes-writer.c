/* Despite its name, this kind of lock lets a second read pass a writer that waits. */
#include "../corpus.h"

static pthread_rwlock_t table;

static void write_table(void)
{
	OK(pthread_rwlock_wrlock(&table));
	OK(pthread_rwlock_unlock(&table));
}

int main(void)
{
	pthread_rwlockattr_t attributes;

	OK(pthread_rwlockattr_init(&attributes));
	OK(pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NP));
	OK(pthread_rwlock_init(&table, &attributes));
	OK(pthread_rwlock_rdlock(&table));

	pthread_t writer = start(write_table);

	usleep(50000);
	OK(pthread_rwlock_rdlock(&table));
	OK(pthread_rwlock_unlock(&table));
	OK(pthread_rwlock_unlock(&table));
	OK(pthread_join(writer, NULL));
}
