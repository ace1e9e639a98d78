/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Measures the waits for CPython's global interpreter lock.
 *
 * That lock is a flag, with a condition variable and a mutex beside it. A thread waits on the
 * condition for one switch interval at a time, until it finds the flag clear. Other condition waits
 * are for work, and are not contention. Interpreters are mostly stripped, so this one is known by its
 * shape: the fields that lie before it, and a timeout that agrees with them.
 *
 * Before Python 3.7 the fields are separate variables, and the flag cannot be found. There, it is a
 * condition among the interpreter's variables whose timeout is the switch interval.
 */
#pragma once

#include "thread.h"

/* Called with the mutex held, before a timed wait. True if the wait is for an interpreter's lock. */
bool gil_begin_wait(struct thread *thread, const void *condition, const void *mutex,
		    const struct timespec *deadline);
/* Called after each such wait, with the mutex held again. */
void gil_end_wait(struct thread *thread, void *condition, struct stack *stack);
