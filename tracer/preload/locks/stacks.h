/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Walks call stacks, and keeps one numbered copy of each. */
#pragma once

#include "common.h"

#define STACK_DEPTH 16
#define HASH_BITS 16

struct stack {
	u32 depth;
	u32 reported_in; /* the process that has reported it */
	u32 epoch;	 /* how many libraries had been unloaded */
	u32 number;
	u32 offsets[STACK_DEPTH];
	u64 addresses[STACK_DEPTH];
};

extern u32 stack_epoch;

/* False for want of memory. */
bool stacks_init(void);
/* The stack has no frames if there is no room for it. */
struct stack *stack_walk(const struct frame *frame);
/* NULL unless a stack has this number. */
struct stack *stack_find(u32 number);

/* Reports the stack if need be, and gives its number. Needs the channel's lock. */
u32 stack_report(struct stack *stack);
/* After dlclose, other code may come to lie at the same addresses. */
void stacks_forget_code(void);
