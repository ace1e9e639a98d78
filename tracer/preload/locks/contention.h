/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Measures waits, and the holds that cause them.
 *
 * A thread that must wait enters the lock in a table of waited-for locks, and sets WAITED_FOR in the
 * lock's spare word. Only where that bit is set does a holder read the clock. As it releases the
 * lock, it is charged with the time since it took it or since the waiting began, whichever is later.
 * The bit is a hint, which a holder clears once the table shows no waiter.
 */
#pragma once

#include "generation.h"

/* How many threads wait for locks that have no spare word. */
extern u32 unmarked_waiters;

INLINE bool may_have_waiters(void *lock, enum lock_type type)
{
	u64 *word = spare_word(lock, type);

	return LIKELY(word) ? LOAD(*word) & WAITED_FOR : LOAD(unmarked_waiters);
}

void contention_begin_wait(struct thread *thread, void *lock, enum lock_type type, u64 now_ns);
/* Does nothing if the thread is not counted as a waiter. */
void contention_end_wait(struct thread *thread);

/* The thread has just taken a lock that may have waiters. */
void contention_begin_hold(struct thread *thread, const void *lock, u64 now_ns);
/* It is about to release one. Gives the nanoseconds for which it has kept others waiting. */
u64 contention_end_hold(struct thread *thread, const struct hold *hold, u64 now_ns);

/* For the child of a fork, which has none of the waiters. */
void contention_reset(void);
