/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Hangs that did not happen, but could: a join under a lock that the joined thread takes, and a
 * second read of a lock that prefers writers.
 *
 * The fast path keeps no list of the locks that a thread has taken. A thread notes a lock only where
 * it is on a slow path anyway: on a call stack that is new to it, or as the lock's first user. When it
 * exits, its notes go into a ring that the process shares. A thread that has joined it, while holding
 * locks, looks for those there. A join that never returns is left to the wait-for graph.
 */
#pragma once

#include "common.h"

#define MAX_TAKEN_LOCKS 128

struct hold;
struct thread;

/* The thread is about to wait for this lock, with no timeout. Gives the stack. */
struct stack *note_taken_on_new_stack(struct thread *thread, void *lock, enum lock_type type, u32 flags,
				      const struct frame *frame);
/* The same, by the lock's first user. */
void note_taken_first(struct thread *thread, struct hold hold);
/* The thread is exiting. */
void keep_taken_locks(struct thread *thread);
/* The thread asks to read a lock that it already reads, by its hold `first`. */
void check_second_read(struct thread *thread, const struct hold *first, const struct hold *second);
