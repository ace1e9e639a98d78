// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include <linux/futex.h>
#include <sys/param.h>

#include "common.h"

/* It follows the bytes that were asked for, which so begin on a page. */
struct region {
	struct region *next;
	void *start;
	size_t size;
	size_t kept_from, kept_to; /* the offsets of the pages that are never given back */
};

static struct region *regions;
static bool is_program_locked;

/* After mlockall(MCL_FUTURE), the kernel would fill and lock any memory that can be accessed. */
static void *map(size_t size)
{
	int access = PROT_READ | PROT_WRITE;
	bool must_unlock = LOAD(is_program_locked);
	long address = SYSTEM_CALL(SYS_mmap, 0, size, must_unlock ? PROT_NONE : access,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (address < 0)
		return NULL;
	if (must_unlock) {
		SYSTEM_CALL(SYS_munlock, address, size);
		if (SYSTEM_CALL(SYS_mprotect, address, size, access) < 0) {
			SYSTEM_CALL(SYS_munmap, address, size);
			return NULL;
		}
	}
	return (void *)address;
}

static size_t region_size(size_t bytes)
{
	return roundup(bytes + sizeof(struct region), PAGE_BYTES);
}

static struct region *region_of(void *start, size_t bytes)
{
	return (struct region *)(start + region_size(bytes)) - 1;
}

void *reserve(size_t bytes)
{
	size_t size = region_size(bytes);
	char *start = map(size);

	if (!start)
		return NULL;

	struct region *region = region_of(start, bytes);

	region->start = start;
	region->size = size;
	do
		region->next = LOAD(regions);
	while (!SWAP_IF(regions, region->next, region));
	return start;
}

/* The loser of a race leaves its memory unused. */
void *reserve_once(void *place, size_t bytes)
{
	void **pointer = place;

	if (!LOAD(*pointer))
		SWAP_IF(*pointer, NULL, reserve(bytes));
	return LOAD(*pointer);
}

void wipe(void *memory, size_t bytes)
{
	if (SYSTEM_CALL(SYS_madvise, memory, bytes, MADV_DONTNEED) < 0)
		memset(memory, 0, bytes); /* The program has locked it. */
}

bool is_mapped(const void *address)
{
	return SYSTEM_CALL(SYS_msync, (u64)address & ~(PAGE_BYTES - 1ULL), 1, MS_ASYNC) != -ENOMEM;
}

/* The kernel compares the page's first word, and then wakes no waiter and moves none. */
bool is_readable(const void *address)
{
	u64 page = (u64)address & ~(PAGE_BYTES - 1ULL);
	long result = SYSTEM_CALL(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, page, 0);

	return result == 0 || result == -EAGAIN;
}

size_t memory_reserved_bytes(void)
{
	size_t bytes = 0;

	for (struct region *region = LOAD(regions); region; region = region->next)
		bytes += region->size;
	return bytes;
}

void memory_unlock(void)
{
	STORE(is_program_locked, true);
	for (struct region *region = LOAD(regions); region; region = region->next)
		SYSTEM_CALL(SYS_munlock, region->start, region->size);
}

void memory_keep(void *memory, size_t bytes, size_t from, size_t to)
{
	struct region *region = region_of(memory, bytes);

	region->kept_from = from / PAGE_BYTES * PAGE_BYTES;
	region->kept_to = roundup(to, PAGE_BYTES);
}

void memory_give_back(void)
{
	while (regions) {
		struct region region = *regions;

		regions = region.next;
		if (region.kept_from)
			SYSTEM_CALL(SYS_munmap, region.start, region.kept_from);
		if (region.kept_to < region.size)
			SYSTEM_CALL(SYS_munmap, region.start + region.kept_to, region.size - region.kept_to);
	}
}
