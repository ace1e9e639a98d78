/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Adds up a thread's waits and holds by lock and stack, so that a busy lock does not cost an event
 * each time. The first is sent at once. The rest are sent whenever they come to a millisecond, and
 * as the thread ends.
 */
#pragma once

#include "thread.h"

/* `kind` is LOCK_EVENT_WAITED, LOCK_EVENT_WAITED_FOR_GIL or LOCK_EVENT_KEPT_WAITING. */
void tally(struct thread *thread, enum lock_event_kind kind, const struct hold *hold, u64 duration_ns,
	   u64 now_ns);
void tallies_send(struct thread *thread);
