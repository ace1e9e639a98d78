// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Memory that shares no page with the program's. After ibv_fork_init, a child lacks every page that
 * holds a part of a registered buffer, so what the gate touches at a fork must not come from malloc.
 */
#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "lanes.h"

#define CHUNK_BYTES (256 << 10)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *chunk;
static size_t bytes_left;

void *allocate_apart(size_t size)
{
	int saved_errno = errno;
	void *memory = NULL;

	size = roundup(size, CACHE_LINE_BYTES);
	pthread_mutex_lock(&lock);
	if (size > bytes_left) {
		chunk = mmap(NULL, CHUNK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		bytes_left = chunk == MAP_FAILED ? 0 : CHUNK_BYTES;
	}
	if (size <= bytes_left) {
		bytes_left -= size;
		memory = chunk + bytes_left;
	}
	pthread_mutex_unlock(&lock);
	errno = saved_errno;
	return memory;
}

void *reuse_apart(struct spare **spares, size_t size)
{
	pthread_mutex_lock(&lock);

	struct spare *spare = *spares;

	if (spare)
		*spares = spare->next;
	pthread_mutex_unlock(&lock);
	return spare ?: allocate_apart(size);
}

void add_spare(struct spare **spares, void *memory)
{
	struct spare *spare = memory;

	pthread_mutex_lock(&lock);
	spare->next = *spares;
	/* Last, since another thread may fork at any moment. */
	__atomic_store_n(spares, spare, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&lock);
}

void restart_arena(void)
{
	pthread_mutex_init(&lock, NULL);
	bytes_left = 0;
}
