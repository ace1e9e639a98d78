/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A lock's generation, and the spare word of the lock that holds it. From the lowest bit up:
 *
 * - its origin, which abi/lock_channel.h describes. pthread_*_init writes this alone;
 * - a count and a thread's number, which the first thread to take the lock adds;
 * - WAITED_FOR, which is in the word but is no part of the generation.
 *
 * So one signed comparison tells the fast path that there is nothing to do.
 */
#pragma once

#include "thread.h"

/* Both wrap. A generation need only differ from those that were lately at the same address. */
#define LOCK_COUNT_BITS 27
#define TAKER_BITS 20
#define TAKER_SHIFT (ORIGIN_BITS + LOCK_COUNT_BITS)
#define FIRST_GENERATION (1LL << ORIGIN_BITS)
/* Some thread may be waiting for the lock. contention.h says what follows from that. */
#define WAITED_FOR (1ULL << 63)

/* Never 0. */
INLINE u32 taker_number(const struct thread *thread)
{
	return thread->serial % ((1 << TAKER_BITS) - 1) + 1;
}

/* The `taker_number` of the thread that first took the lock, or 0 if it has no spare word. */
INLINE u32 first_taker_of(u64 generation)
{
	return generation >> TAKER_SHIFT;
}

/* Never 0. */
INLINE u64 counted_generation(u64 count)
{
	return (count % ((1 << LOCK_COUNT_BITS) - 1) + 1) << ORIGIN_BITS;
}

/* The generation of a lock with a spare word, which it is given if it has none yet. */
u64 generation_of(struct thread *thread, void *lock, enum lock_type type, const struct stack *taken_at);
/* The lock has just been initialised, by the call that `frame` belongs to. */
void note_origin(void *lock, enum lock_type type, const struct frame *frame);
/* 0 if it is not known. */
u32 origin_of(const struct hold *hold);
