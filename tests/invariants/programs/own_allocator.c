/*
 * Its allocator works only once its constructor has run. It returns from main while a worker runs,
 * which then exits with a global lock held.
 */
#include <stdbool.h>
#include <string.h>

#include "../corpus/corpus.h"

#define ALIGNMENT 16

static _Alignas(ALIGNMENT) char heap[1 << 20];
static size_t used;
static volatile bool is_set_up;
static MUTEX(global);
static pthread_t worker;

__attribute__((constructor)) static void set_up(void)
{
	is_set_up = true;
}

void *calloc(size_t count, size_t size)
{
	size_t bytes = (count * size / ALIGNMENT + 1) * ALIGNMENT;

	return is_set_up ? heap + __atomic_fetch_add(&used, bytes, __ATOMIC_RELAXED) : NULL;
}

void *malloc(size_t size)
{
	return calloc(1, size);
}

void *realloc(void *old, size_t size)
{
	return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void *block)
{
}

static void work(void)
{
	OK(pthread_mutex_lock(&global));
	meet();
}

static void stop_worker(void)
{
	meet();
	OK(pthread_join(worker, NULL));
	puts("done");
}

int main(void)
{
	worker = start(work);
	return atexit(stop_worker);
}
