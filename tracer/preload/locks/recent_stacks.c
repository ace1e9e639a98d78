// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "recent_stacks.h"

NOINLINE struct stack *recent_stacks_add(struct recent_stacks *recent, u16 *set, const struct frame *frame)
{
	struct stack *stack = stack_walk(frame);
	size_t bytes = sizeof(struct recent_stack) + (stack->depth + 1) * sizeof(struct return_slot);
	u32 words = bytes / sizeof(*recent->words);

	if (!stack->depth)
		return stack;
	if (recent->epoch != stack->epoch || recent->used_words + words > RECENT_WORDS) {
		memset(recent->sets, 0, sizeof(recent->sets));
		recent->used_words = 0;
		recent->epoch = stack->epoch;
	}
	recent->used_words += words;

	struct recent_stack *note = recent_stack_at(recent, recent->used_words);

	note->frame = frame;
	note->stack = stack;
	for (u32 i = 0; i < stack->depth; i++)
		note->slots[i] = (struct return_slot){stack->offsets[i], stack->addresses[i]};
	note->slots[stack->depth].offset = 0;
	for (int way = RECENT_WAYS - 1; way; way--)
		set[way] = set[way - 1];
	set[0] = recent->used_words;
	return stack;
}
