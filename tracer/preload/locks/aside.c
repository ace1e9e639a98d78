// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "aside.h"

#include "channel.h"
#include "lock_ids.h"
#include "thread.h"

/* A thread may never leave: a debugger may have stopped it, or a signal handler jumped out. */
#define PATIENCE_NS (2 * SECOND_NS)

/* A thread with no state pins on each free, so threads must seldom share a counter. */
#define PIN_COUNTER_BITS 6

bool is_aside;
__thread volatile u32 is_aside_until_exec;
static struct {
	_Alignas(CACHE_LINE_BYTES) s32 count;
} pins[1 << PIN_COUNTER_BITS];

INLINE s32 *own_pins(void)
{
	return &pins[scatter((u64)thread_pointer(), PIN_COUNTER_BITS)].count;
}

bool pin(void)
{
	ADD(*own_pins(), 1);
	if (LIKELY(!__atomic_load_n(&is_aside, __ATOMIC_SEQ_CST) && !is_aside_until_exec))
		return true;
	unpin();
	return false;
}

void unpin(void)
{
	ADD(*own_pins(), -1);
}

void pins_reset(void)
{
	memset(pins, 0, sizeof(pins));
}

static void nap(void)
{
	SYSTEM_CALL(SYS_poll, NULL, 0, 1);
}

static bool is_pinned(void)
{
	for (size_t i = 0; i < LENGTH(pins); i++)
		if (LOAD(pins[i].count) > 0)
			return true;
	return false;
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

	bool is_quiet = !is_inside && wait_while(is_pinned);

	threads_dismiss();
	/* enter() has no fence, so its store to `is_busy` needs a moment to show. */
	nap();
	if (!is_quiet || !wait_while(is_another_thread_busy))
		return;

	threads_forget();
	lock_ids_reset();
	channel_unmap_ring();
	memory_give_back();
}

/* The flag is that of the parent's thread. The kernel zeroes it as the child execs or dies. */
void stand_aside_until_exec(void)
{
	channel_send_aside(ASIDE_FOR_CHILD_SECCOMP);
	SYSTEM_CALL(SYS_set_tid_address, &is_aside_until_exec);
	is_aside_until_exec = true;
}
