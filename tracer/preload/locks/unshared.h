/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Whether a lock is part of an object that its thread has yet to share.
 *
 * Programs often lock a new object, and then lock the list that they are about to put it in. That is
 * the reverse of everyone else's order, but no other thread can be waiting for the object. A lock
 * counts as unshared if this thread allocated or initialised it, was the first to take it, and has
 * since done nothing by which objects are handed over: it has released no lock, started no thread,
 * posted no semaphore and passed no barrier. A handover through an atomic variable or a pipe is not
 * seen, so such an order is still reported, but is not cached. If it is repeated, it counts in full.
 */
#pragma once

#include "common.h"

struct thread;

/* These are called from outside the library, and by threads that it has not set up. */
void note_made(const void *start, size_t size);
void note_handover(void);

/* No thread has taken this lock before. */
void note_first_use(const struct thread *thread, const void *lock);
bool is_unshared(const struct thread *thread, const void *lock);
