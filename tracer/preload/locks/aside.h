/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * How the library stands aside, where going on would harm the program. It tells cordon why, and from
 * then on its hooks only pass calls on: it makes no system call and uses none of its tables.
 *
 * Other threads may be inside the library at that moment, and stand_aside() waits for them. A thread
 * shows that it is inside by its `is_busy` flag, or by a pin where it may have no state of its own.
 * A thread that was waiting for a lock learns of it from enter(), so the flags that enter() uses are
 * all that stays mapped.
 */
#pragma once

#include "common.h"

extern bool is_aside;
extern __thread volatile u32 is_aside_until_exec;

/* Returns once no other thread is inside the library, and its memory has been given back. */
void stand_aside(enum aside_reason reason);

/* For the child of a vfork, as it enters a sandbox. Its parent is still watched. */
void stand_aside_until_exec(void);

/* False if the library has stood aside. Otherwise stand_aside() waits for the unpin(). */
bool pin(void);
void unpin(void);
/* For the child of a fork, which has none of the other threads. */
void pins_reset(void);
