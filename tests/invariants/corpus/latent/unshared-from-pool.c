/*
 * An object from a pool has its lock initialised and taken under the list's, before it is listed.
 * Others lock the object first.
 * Expect: lock-order
 * Stacks: unlist unlist add add
 */
#include "../corpus.h"

static MUTEX(list);
static pthread_mutex_t *pool;

static void add(void)
{
	OK(pthread_mutex_lock(&list));
	OK(pthread_mutex_init(&pool[1], NULL));
	OK(pthread_mutex_lock(&pool[1]));
	OK(pthread_mutex_unlock(&pool[1]));
	OK(pthread_mutex_unlock(&list));
}

static void unlist(void)
{
	nest(&pool[1], &list);
}

int main(void)
{
	pool = calloc(2, sizeof(*pool));
	in_thread(add);
	in_thread(unlist);
}
