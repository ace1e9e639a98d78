/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The whole call stack of every acquisition, for a few nanoseconds.
 *
 * A stack is walked once, and the thread notes the place of each return address. When it comes back
 * with the same stack pointer, finding those words unchanged proves that it is the same stack.
 *
 * A server comes here straight from a system call, with cold caches, so the cost is in the lines
 * and pages that are touched. The notes are therefore small, and packed against their index.
 */
#pragma once

#include "stacks.h"

#define RECENT_SETS 128
/* Wrappers are often reached by several paths at one depth. */
#define RECENT_WAYS 4
/* So many that the first notes share a page with the index, and with the thread's first holds. */
#define RECENT_WORDS ((6 * PAGE_BYTES + 1536) / sizeof(u64))
/* Moves a stack address clear of the low bits of a return address, which vary most. */
#define FRAME_SHIFT 12

struct recent_stack {
	const struct frame *frame;
	struct stack *stack;
	/* Ended by an offset of 0. */
	struct return_slot {
		u32 offset;
		u32 address; /* the low half, which is enough to tell call sites apart */
	} slots[];
};

/* One thread's. */
struct recent_stacks {
	u64 words[RECENT_WORDS];	    /* filled from the end, and emptied when full */
	u16 sets[RECENT_SETS][RECENT_WAYS]; /* how many words from the end a note starts, or 0 */
	u32 used_words;
	u32 epoch;
};

/* Walks the stack, and notes it in the set. */
struct stack *recent_stacks_add(struct recent_stacks *recent, u16 *set, const struct frame *frame);

INLINE struct recent_stack *recent_stack_at(struct recent_stacks *recent, u16 position)
{
	return (void *)(recent->words + RECENT_WORDS - position);
}

INLINE bool stack_matches(const struct recent_stack *note, const struct frame *frame)
{
	if (note->frame != frame)
		return false;
	for (const struct return_slot *slot = note->slots; slot->offset; slot++)
		if (*(const u32 *)((const char *)frame + slot->offset) != slot->address)
			return false;
	return true;
}

INLINE u16 *recent_set(struct recent_stacks *recent, const struct frame *frame)
{
	u64 hash = scatter(frame->return_address ^ (u64)frame << FRAME_SHIFT, HASH_BITS);

	return recent->sets[hash % RECENT_SETS];
}

/* NULL unless the thread has been on this stack lately. */
INLINE struct stack *stack_if_recent(struct recent_stacks *recent, const struct frame *frame)
{
	const u16 *set = recent_set(recent, frame);

	for (int way = 0; way < RECENT_WAYS && LIKELY(set[way] && recent->epoch == stack_epoch); way++) {
		const struct recent_stack *note = recent_stack_at(recent, set[way]);

		/* Stacks tend to come in the order in which they were noted. */
		__builtin_prefetch((const char *)note - CACHE_LINE_BYTES);
		__builtin_prefetch((const char *)note - 2 * CACHE_LINE_BYTES);
		if (LIKELY(stack_matches(note, frame))) {
			/* So that the caller need not test it. */
			if (!note->stack)
				__builtin_unreachable();
			return note->stack;
		}
	}
	return NULL;
}

INLINE struct stack *stack_at(struct recent_stacks *recent, const struct frame *frame)
{
	return stack_if_recent(recent, frame) ?: recent_stacks_add(recent, recent_set(recent, frame), frame);
}
