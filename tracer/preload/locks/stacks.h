/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The whole call stack of every acquisition, for a few nanoseconds.
 *
 * A stack is walked once, and kept with the place of each return address. When a thread comes back
 * with the same stack pointer, finding those words unchanged proves that it is the same stack.
 */
#pragma once

#include "common.h"

#define STACK_DEPTH 16
#define RECENT_SETS 128
#define HASH_BITS 16
/* Moves a stack address clear of the low bits of a return address, which vary most. */
#define FRAME_SHIFT 12

struct stack {
	u32 depth;
	u32 reported_in; /* the process that has reported it */
	u32 epoch;	 /* how many libraries had been unloaded */
	u32 number;
	u32 offsets[STACK_DEPTH];
	u64 addresses[STACK_DEPTH];
};

/*
 * One thread's. Each set has two ways, since wrappers are often reached by several paths at one
 * depth.
 */
struct recent_stacks {
	struct recent_stack {
		const struct frame *frame;
		struct stack *stack;
	} sets[RECENT_SETS][2];
};

extern u32 stack_epoch;

/* False for want of memory. */
bool stacks_init(void);
struct stack *stack_walk(struct recent_stack set[2], const struct frame *frame);

INLINE bool stack_matches(const struct recent_stack *recent, const struct frame *frame)
{
	const struct stack *stack = recent->stack;

	if (recent->frame != frame || stack->epoch != stack_epoch)
		return false;
	for (u32 i = 0; i < stack->depth; i++)
		if (*(const u64 *)((const char *)frame + stack->offsets[i]) != stack->addresses[i])
			return false;
	return true;
}

INLINE struct stack *stack_at(struct recent_stacks *recent, const struct frame *frame)
{
	u64 hash = scatter(frame->return_address ^ (u64)frame << FRAME_SHIFT, HASH_BITS);
	struct recent_stack *set = recent->sets[hash % RECENT_SETS];

	if (LIKELY(stack_matches(&set[0], frame)))
		return set[0].stack;
	return stack_matches(&set[1], frame) ? set[1].stack : stack_walk(set, frame);
}

/* Reports the stack if need be, and gives its number. Needs the channel's lock. */
u32 stack_report(struct stack *stack);
/* After dlclose, other code may come to lie at the same addresses. */
void stacks_forget_code(void);
