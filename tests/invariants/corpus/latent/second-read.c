/*
 * A reader takes a lock that prefers writers a second time, and no writer happens to come between.
 * Expect: hang
 * Stacks: list_all look_up
 */
#include "../corpus.h"

static pthread_rwlock_t table = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void look_up(void)
{
	OK(pthread_rwlock_rdlock(&table));
	OK(pthread_rwlock_unlock(&table));
}

static void list_all(void)
{
	OK(pthread_rwlock_rdlock(&table));
	for (int i = 0; i < 1000; i++)
		look_up();
	OK(pthread_rwlock_unlock(&table));
}

int main(void)
{
	in_thread(list_all);
}
