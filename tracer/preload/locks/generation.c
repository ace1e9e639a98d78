// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "generation.h"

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

		/* A thread that takes the lock in between sees a digest that no other lock has. */
		if (SWAP_IF(*word, old, generation | (old & WAITED_FOR)) && digest)
			ADD(*digest, digest_salt(lock));
	}
}

void note_origin(void *lock, enum lock_type type, const struct frame *frame)
{
	u64 *word = spare_word(lock, type);
	struct thread *thread = word ? enter() : NULL;

	if (thread) {
		STORE(*word, ORIGIN_IS_INIT | stack_at(&thread->recent, frame)->number);
		leave(thread);
	}
}
