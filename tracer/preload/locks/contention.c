// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "contention.h"

#include <sys/param.h>

/* A set fills one cache line. A lock that finds its set full has its holders go unmeasured. */
#define SET_BITS 6
#define WAYS 4
/* The count of waiters lies above the bits that addresses use. */
#define ONE_WAITER (1ULL << 48)

struct waited_lock {
	u64 state;    /* the lock's address and the count; free while the count is 0 */
	u64 since_ns; /* it has had waiters from then on */
};

static struct waited_lock waited_locks[1 << SET_BITS][WAYS] __attribute__((aligned(CACHE_LINE_BYTES)));
u32 unmarked_waiters;

INLINE struct waited_lock *set_of(const void *lock)
{
	return waited_locks[scatter((u64)lock, SET_BITS)];
}

INLINE bool is_waited_for(u64 state, const void *lock)
{
	return state >= ONE_WAITER && state % ONE_WAITER == (u64)lock;
}

static struct waited_lock *find_waited_lock(const void *lock)
{
	struct waited_lock *set = set_of(lock);

	for (int way = 0; way < WAYS; way++)
		if (is_waited_for(LOAD(set[way].state), lock))
			return &set[way];
	return NULL;
}

static struct waited_lock *add_waiter(const void *lock, u64 now_ns)
{
	for (int attempt = 0; attempt < 2 * WAYS; attempt++) {
		struct waited_lock *entry = find_waited_lock(lock) ?: &set_of(lock)[attempt % WAYS];
		u64 state = LOAD(entry->state);

		if (state < ONE_WAITER) {
			STORE(entry->since_ns, now_ns);
			if (SWAP_IF(entry->state, state, (u64)lock + ONE_WAITER))
				return entry;
		} else if (is_waited_for(state, lock) && SWAP_IF(entry->state, state, state + ONE_WAITER)) {
			return entry;
		}
	}
	return NULL;
}

void contention_begin_wait(struct thread *thread, void *lock, enum lock_type type, u64 now_ns)
{
	u64 *word = spare_word(lock, type);

	/* A signal handler may have jumped out of the last wait. */
	contention_end_wait(thread);
	thread->timing.waits_in = add_waiter(lock, now_ns);
	thread->timing.is_wait_unmarked = !word;
	if (!thread->timing.waits_in)
		return;
	if (!word)
		ADD(unmarked_waiters, 1);
	else if (!(LOAD(*word) & WAITED_FOR))
		__atomic_or_fetch(word, WAITED_FOR, __ATOMIC_SEQ_CST);
}

void contention_end_wait(struct thread *thread)
{
	if (!thread->timing.waits_in)
		return;
	ADD(thread->timing.waits_in->state, -ONE_WAITER);
	if (thread->timing.is_wait_unmarked)
		ADD(unmarked_waiters, -1);
	thread->timing.waits_in = NULL;
}

INLINE struct hold_start *start_of(struct thread *thread, const void *lock)
{
	return &thread->timing.starts[scatter((u64)lock, HOLD_START_BITS)];
}

void contention_begin_hold(struct thread *thread, const void *lock, u64 now_ns)
{
	*start_of(thread, lock) = (struct hold_start){lock, now_ns};
}

/* A waiter enters the table before it looks at the bit, so the second search misses none. */
static void clear_hint(void *lock, enum lock_type type)
{
	u64 *word = spare_word(lock, type);

	if (!word)
		return;
	__atomic_and_fetch(word, ~WAITED_FOR, __ATOMIC_SEQ_CST);
	if (find_waited_lock(lock))
		__atomic_or_fetch(word, WAITED_FOR, __ATOMIC_SEQ_CST);
}

u64 contention_end_hold(struct thread *thread, const struct hold *hold, u64 now_ns)
{
	const struct waited_lock *entry = find_waited_lock(hold->lock);
	const struct hold_start *start = start_of(thread, hold->lock);

	if (!entry) {
		clear_hint(hold->lock, hold->type);
		return 0;
	}

	u64 since_ns = LOAD(entry->since_ns);

	if (start->lock == hold->lock)
		since_ns = MAX(since_ns, start->time_ns);
	return now_ns > since_ns ? now_ns - since_ns : 0;
}

void contention_reset(void)
{
	memset(waited_locks, 0, sizeof(waited_locks));
	unmarked_waiters = 0;
}
