/*
 * A join of C11's, where the joiner only reads and the worker writes.
 * Expect: hang
 * Stacks: main main work
 */
#include <stdatomic.h>
#include <threads.h>

#include "../corpus.h"

static RWLOCK(table);
static atomic_bool is_done;

static int work(void *unused)
{
	OK(pthread_rwlock_rdlock(&table));
	OK(pthread_rwlock_unlock(&table));
	OK(pthread_rwlock_wrlock(&table));
	OK(pthread_rwlock_unlock(&table));
	is_done = 1;
	return 7;
}

int main(void)
{
	thrd_t worker;
	int result;

	assert(thrd_create(&worker, work, NULL) == thrd_success);
	while (!is_done)
		thrd_yield();
	OK(pthread_rwlock_rdlock(&table));
	assert(thrd_join(worker, &result) == thrd_success && result == 7);
	OK(pthread_rwlock_unlock(&table));
}
