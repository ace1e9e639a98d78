/*
 * A reader reads again, behind a writer that waits for its first read to end.
 * Shows: rwlock `model` to read, which thread
 * Shows: is first in line to write
 * Shows: rwlock `model` to write, which
 * Started shows: 2 threads wait for one another
 */
#include "../corpus.h"

static pthread_rwlock_t model = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void train(void)
{
	OK(pthread_rwlock_wrlock(&model));
}

int main(void)
{
	OK(pthread_rwlock_rdlock(&model));
	start(train);
	ready();
	for (;;) {
		usleep(100000);
		OK(pthread_rwlock_rdlock(&model));
		OK(pthread_rwlock_unlock(&model));
	}
}
