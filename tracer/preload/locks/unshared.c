// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "unshared.h"

#include "thread.h"

/* They are few, since they come out of every thread's stack. */
#define RECENT_BLOCKS 16
#define MAX_UNSHARED_LOCKS 4

/* What the thread has made since its last handover. It may not have taken any lock yet. */
static __thread struct {
	u32 block_count; /* only the last ones are kept */
	u32 lock_count;
	struct made_block {
		const void *start;
		size_t size;
	} blocks[RECENT_BLOCKS];
	const void *locks[MAX_UNSHARED_LOCKS];
} made;

void note_made(const void *start, size_t size)
{
	if (!start || size < sizeof(pthread_mutex_t))
		return;
	/* A thread is not set up from here: it may be past its last destructor. */
	if (current) {
		struct thread *thread = enter();

		if (!thread)
			return;
		if (!thread->has_made_memory)
			note_handover();
		thread->has_made_memory = true;
		leave(thread);
	}
	made.blocks[made.block_count++ % RECENT_BLOCKS] = (struct made_block){start, size};
}

void note_handover(void)
{
	made.block_count = made.lock_count = 0;
}

void note_first_use(const struct thread *thread, const void *lock)
{
	u32 place = made.lock_count;

	if (!thread->has_made_memory || place == MAX_UNSHARED_LOCKS)
		return;
	for (u32 i = 0; i < made.block_count && i < RECENT_BLOCKS; i++) {
		if ((size_t)(lock - made.blocks[i].start) < made.blocks[i].size) {
			made.locks[place] = lock;
			made.lock_count = place + 1;
			return;
		}
	}
}

bool is_unshared(const struct thread *thread, const void *lock)
{
	if (thread != current || !thread->has_made_memory)
		return false;
	for (u32 i = 0; i < made.lock_count; i++)
		if (made.locks[i] == lock)
			return true;
	return false;
}
