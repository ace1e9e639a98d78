// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "lock_ids.h"

#include "channel.h"
#include "generation.h"

/* Neighbouring granules have neighbouring buckets, so a freed block is searched in one sweep. */
#define GRANULE_BITS 8
#define BUCKET_BITS 18
#define BUCKETS (1 << BUCKET_BITS)
/* 2^16 over the golden ratio. */
#define SPAN_SCATTER 40503
/* The low bits of an id are its entry's index, which starts at 1. */
#define INDEX_BITS 24
#define CHUNK_BITS 13
#define CHUNK_ENTRIES (1 << CHUNK_BITS)
/* A reader that is led astray by concurrent changes must still stop. */
#define MAX_CHAIN 4096

struct entry {
	u64 address;
	u64 generation;
	lock_id id; /* 0 while free */
	u32 next;
	u32 next_free;
};

static u32 *buckets; /* NULL until a lock is registered */
static struct entry *chunks[1 << (INDEX_BITS - CHUNK_BITS)];
static u32 used; /* the highest index so far */
static u32 first_free, in_use;
static u64 registered; /* ever */

INLINE struct entry *entry_at(u32 index)
{
	return &chunks[index >> CHUNK_BITS][index % CHUNK_ENTRIES];
}

/* The high bits matter too: glibc's arenas lie at multiples of the span of the buckets. */
INLINE u32 *bucket_of(u64 granule)
{
	return &buckets[(granule + (granule >> BUCKET_BITS) * SPAN_SCATTER) % BUCKETS];
}

INLINE struct entry *search(u64 granule, u64 start, size_t size)
{
	u32 index = LOAD(buckets) ? LOAD(*bucket_of(granule)) : 0;

	for (int steps = 0; index && steps < MAX_CHAIN; steps++) {
		struct entry *entry = entry_at(index);

		if (LOAD(entry->address) - start < size)
			return entry;
		index = LOAD(entry->next);
	}
	return NULL;
}

u64 lock_ids_generation_at(const void *lock)
{
	struct entry *entry = search((u64)lock >> GRANULE_BITS, (u64)lock, 1);

	return entry ? entry->generation : 0;
}

bool lock_ids_exist(void)
{
	return LOAD(in_use);
}

/* Whether to look through the entries, as for a huge mapping, rather than through the range. */
INLINE bool is_sparse(size_t size)
{
	return size >> GRANULE_BITS > LOAD(used);
}

bool lock_ids_within(const void *memory, size_t size)
{
	u64 start = (u64)memory;

	if (is_sparse(size)) {
		for (u32 index = LOAD(used); index; index--)
			if (LOAD(entry_at(index)->address) - start < size)
				return true;
		return false;
	}
	for (u64 granule = start >> GRANULE_BITS; granule << GRANULE_BITS < start + size; granule++)
		if (search(granule, start, size))
			return true;
	return false;
}

static void retire(struct entry *entry)
{
	struct lock_event event = {.kind = LOCK_EVENT_RETIRED, .lock = {entry->address, entry->generation}};
	u32 index = entry->id % (1 << INDEX_BITS);
	u32 *link = bucket_of(entry->address >> GRANULE_BITS);

	while (*link && *link != index)
		link = &entry_at(*link)->next;
	/* A fork may have caught another thread with this entry off its chain. */
	if (*link)
		STORE(*link, entry->next);
	STORE(entry->address, 0);
	entry->id = 0;
	entry->next_free = first_free;
	first_free = index;
	in_use--;
	channel_write(event, NULL, 0);
}

static u32 allocate(void)
{
	u32 index = first_free;

	if (index) {
		first_free = entry_at(index)->next_free;
		return index;
	}
	index = used + 1;
	if (index >> INDEX_BITS)
		return 0;

	struct entry **chunk = &chunks[index >> CHUNK_BITS];

	if (!*chunk)
		*chunk = reserve(CHUNK_ENTRIES * sizeof(**chunk));
	if (!*chunk)
		return 0;
	STORE(used, index);
	return index;
}

lock_id lock_ids_register(const void *lock, u64 *generation)
{
	u64 address = (u64)lock;
	struct entry *entry = search(address >> GRANULE_BITS, address, 1);

	if (entry && (!*generation || *generation == entry->generation)) {
		*generation = entry->generation;
		return entry->id;
	}
	if (entry)
		retire(entry);

	u32 index = reserve_once(&buckets, BUCKETS * sizeof(*buckets)) ? allocate() : 0;

	if (!index)
		return 0;

	u32 *bucket = bucket_of(address >> GRANULE_BITS);

	entry = entry_at(index);
	entry->id = ++registered << INDEX_BITS | index;
	if (!*generation)
		*generation = counted_generation(registered);
	entry->generation = *generation;
	entry->next = *bucket;
	STORE(entry->address, address);
	STORE(*bucket, index);
	in_use++;
	return entry->id;
}

bool lock_id_is_current(lock_id id)
{
	return id && entry_at(id % (1 << INDEX_BITS))->id == id;
}

void lock_ids_retire(const void *memory, size_t size)
{
	u64 start = (u64)memory;

	if (is_sparse(size)) {
		for (u32 index = used; index; index--)
			if (entry_at(index)->id && entry_at(index)->address - start < size)
				retire(entry_at(index));
		return;
	}
	for (u64 granule = start >> GRANULE_BITS; granule << GRANULE_BITS < start + size; granule++)
		for (struct entry *entry; (entry = search(granule, start, size));)
			retire(entry);
}

/* The loader unmaps a library by a call of its own, which no hook sees. */
void lock_ids_retire_unmapped(void)
{
	u64 mapped_page = 0;

	for (u32 index = used; index; index--) {
		struct entry *entry = entry_at(index);
		u64 page = entry->address & ~(PAGE_BYTES - 1ULL);

		if (!entry->id || page == mapped_page)
			continue;
		if (!is_mapped((void *)page))
			retire(entry);
		else
			mapped_page = page;
	}
}

void lock_ids_reset(void)
{
	if (used)
		wipe(buckets, BUCKETS * sizeof(*buckets));
	used = first_free = in_use = 0;
}
