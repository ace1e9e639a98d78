/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Turns threads and holds into lock events. */
#pragma once

#include "thread.h"

/* Of more than this, the outermost and the innermost halves are reported. */
#define MAX_REPORTED_HOLDS 64

/* A lock that a thread took before it exited. */
struct past_hold {
	u32 serial;
	u32 tid;
	struct hold hold;
};

/* Reports `wanted` with all that the thread holds, unless the thread has reported this order. */
void report_order_if_new(struct thread *thread, struct hold *wanted);
void report_with_holds(struct thread *thread, enum lock_event_kind kind, struct hold *wanted);
void report_tally(struct thread *thread, const struct tally *tally);
/*
 * An event about `hold`. If another hold bears on it, that is `held`; otherwise `holder` is NULL.
 */
void report(struct thread *thread, enum lock_event_kind kind, u64 value, const struct hold *hold,
	    struct thread *holder, const struct hold *held);
/* The thread has joined another, under its hold `held` of a lock that the other had taken. */
void report_join(struct thread *thread, struct stack *join, const struct hold *held,
		 const struct past_hold *taken);
