// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "generation.h"

#define ORIGIN_SLOT_BITS 13
#define ORIGIN_MASK (FIRST_GENERATION - 1)

/*
 * The origins of locks with no spare word, each below its lock's address. Every such lock has an
 * initialiser, which replaces any older entry. Two may share a slot, and one then loses its origin.
 */
static u64 *origins;

INLINE u64 *origin_slot(const void *lock)
{
	return &origins[scatter((u64)lock, ORIGIN_SLOT_BITS)];
}

NOINLINE u64 generation_of(struct thread *thread, void *lock, enum lock_type type,
			   const struct stack *taken_at)
{
	u64 *word = spare_word(lock, type), *digest = digest_word(lock, type);

	for (;;) {
		u64 old = LOAD(*word), origin = old & ~WAITED_FOR;

		if (origin >= FIRST_GENERATION)
			return origin;

		u64 generation = (u64)taker_number(thread) << TAKER_SHIFT |
				 counted_generation(thread->new_locks++) | (origin ?: taken_at->number);

		if (!SWAP_IF(*word, old, generation | (old & WAITED_FOR)))
			continue;
		/* A thread that takes the lock in between sees a digest that no other lock has. */
		if (digest)
			ADD(*digest, digest_salt(lock));
		note_first_use(thread, lock);
	}
}

void note_origin(void *lock, enum lock_type type, const struct frame *frame)
{
	struct thread *thread = enter();

	if (!thread)
		return;

	u64 *word = spare_word(lock, type);
	u64 origin = ORIGIN_IS_INIT | stack_at(&thread->recent, frame)->number;

	if (word)
		STORE(*word, origin);
	else if (LOAD(origins) || reserve_once(&origins, sizeof(*origins) << ORIGIN_SLOT_BITS))
		STORE(*origin_slot(lock), (u64)lock << ORIGIN_BITS | origin);
	leave(thread);
}

u32 origin_of(const struct hold *hold)
{
	if (first_taker_of(hold->generation))
		return hold->generation & ORIGIN_MASK;

	u64 entry = LOAD(origins) ? LOAD(*origin_slot(hold->lock)) : 0;

	return entry >> ORIGIN_BITS == (u64)hold->lock ? entry & ORIGIN_MASK : 0;
}
