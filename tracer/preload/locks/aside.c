// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "aside.h"

#include "channel.h"
#include "lock_ids.h"
#include "proc_self.h"
#include "thread.h"

/* A thread may never leave: a debugger may have stopped it, or a signal handler jumped out. */
#define PATIENCE_NS (2 * SECOND_NS)

bool is_aside;
static s32 pins;

bool pin(void)
{
	ADD(pins, 1);
	if (LIKELY(!__atomic_load_n(&is_aside, __ATOMIC_SEQ_CST)))
		return true;
	unpin();
	return false;
}

void unpin(void)
{
	ADD(pins, -1);
}

void pins_reset(void)
{
	pins = 0;
}

static void nap(void)
{
	SYSTEM_CALL(SYS_poll, NULL, 0, 1);
}

static bool is_pinned(void)
{
	return LOAD(pins) > 0;
}

static bool wait_while(bool (*condition)(void))
{
	u64 deadline_ns = clock_ns(CLOCK_MONOTONIC) + PATIENCE_NS;

	while (condition()) {
		if (clock_ns(CLOCK_MONOTONIC) > deadline_ns)
			return false;
		nap();
	}
	return true;
}

void stand_aside(enum aside_reason reason)
{
	/* From a signal handler, which has interrupted the library. */
	bool is_inside = current && current->is_busy;

	if (!channel || LOAD(is_aside))
		return;
	if (is_inside)
		channel_count_loss();
	else
		channel_send_aside(reason);
	if (__atomic_exchange_n(&is_aside, true, __ATOMIC_SEQ_CST))
		return;

	/* The child of a vfork has one thread, but shares its memory with its parent's. */
	bool is_alone = count_threads() == 1 && current && current->tid == SYSTEM_CALL(SYS_gettid);
	bool is_quiet = !is_inside && wait_while(is_pinned);

	threads_dismiss();
	/* enter() has no fence, so its store to `is_busy` needs a moment to show. */
	if (!is_alone)
		nap();
	if (!is_quiet || !wait_while(is_another_thread_busy))
		return;

	threads_forget();
	lock_ids_reset();
	channel_unmap_ring();
	/* Another thread may be in a wait, with pointers into the rest. */
	if (is_alone)
		memory_give_back();
}
