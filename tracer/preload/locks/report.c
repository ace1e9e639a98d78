// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "report.h"

#include <sys/prctl.h>

#include "channel.h"
#include "order_cache.h"

#define REPORTED_FLAGS (LOCK_SHARED | LOCK_BRIEF)

static NOINLINE void report_thread(struct thread *thread)
{
	struct lock_event event = {
		.kind = LOCK_EVENT_THREAD, .value = thread->tid, .lock.thread = thread->serial};
	char name[COMM_LEN] = {};

	if (thread == current)
		SYSTEM_CALL(SYS_prctl, PR_GET_NAME, name);
	if (channel_write(event, name, sizeof(name)))
		thread->reported_in = channel_process();
}

/* Reports the thread and the stack first, if need be. Needs the channel's lock. */
static struct lock_info describe(struct thread *thread, const struct hold *hold)
{
	if (thread->reported_in != channel_process())
		report_thread(thread);
	return (struct lock_info){
		.address = (u64)hold->lock,
		.generation = hold->generation,
		.stack = stack_report(hold->stack),
		.thread = thread->serial,
		.type = hold->type,
		.flags = hold->flags & REPORTED_FLAGS,
	};
}

/* Steps through the holds, and over the middle ones if there are too many. */
INLINE u32 next_reported(const struct thread *thread, u32 index)
{
	bool skips = index + 1 == MAX_REPORTED_HOLDS / 2 && thread->depth > MAX_REPORTED_HOLDS;

	return skips ? thread->depth - MAX_REPORTED_HOLDS / 2 : index + 1;
}

INLINE u64 add_to_key(u64 key, struct hold *hold)
{
	if (UNLIKELY(!hold->generation))
		hold->generation = lock_ids_generation_at(hold->lock);
	return mix(mix(key, (u64)hold->lock + (hold->flags & REPORTED_FLAGS)), hold->generation);
}

INLINE u64 order_key(struct thread *thread, struct hold *wanted)
{
	u64 key = add_to_key(0, wanted);

	for (u32 i = 0; i < thread->depth; i = next_reported(thread, i))
		key = add_to_key(key, &thread->held[i]);
	return key ?: 1;
}

NOINLINE void report_with_holds(struct thread *thread, enum lock_event_kind kind, struct hold *wanted)
{
	/* Under the lock, and not on the stack, which may be a signal handler's small one. */
	static struct lock_info *held;
	u32 count = 0;

	if (!channel_lock())
		return;
	if (!reserve_once(&held, MAX_REPORTED_HOLDS * sizeof(*held))) {
		channel_count_loss();
		channel_unlock();
		return;
	}

	lock_id newest = lock_ids_register(wanted->lock, &wanted->generation);

	for (u32 i = 0; i < thread->depth; i = next_reported(thread, i)) {
		lock_id id = lock_ids_register(thread->held[i].lock, &thread->held[i].generation);

		newest = id > newest ? id : newest;
		held[count++] = describe(thread, &thread->held[i]);
	}

	struct lock_event event = {.kind = kind, .lock = describe(thread, wanted)};

	if (channel_write(event, held, count * sizeof(*held)) && kind == LOCK_EVENT_ORDER)
		order_cache_add(order_key(thread, wanted), thread->serial, newest);
	channel_unlock();
}

/*
 * A mutex remembers its last order, in its memo word. With many locks, a look in the order cache is
 * a miss in the processor's cache, while the mutex is about to be touched anyway.
 */
void report_order_if_new(struct thread *thread, struct hold *wanted)
{
	u64 key = order_key(thread, wanted);
	u64 *memo = memo_word(wanted->lock, wanted->type);
	u64 mark = mix(key, (u64)channel_process() << 32 | thread->serial);

	if (memo && LOAD(*memo) == mark)
		return;
	if (!order_cache_has(key, thread->serial))
		report_with_holds(thread, LOCK_EVENT_ORDER, wanted);
	/* Under contention, a write here would only take the lock's cache line from its holder. */
	if (memo && !is_locked(wanted->lock, LOCK_MUTEX))
		STORE(*memo, mark);
}

NOINLINE void report(struct thread *thread, enum lock_event_kind kind, u64 value, const struct hold *hold,
		     struct thread *holder, const struct hold *held)
{
	if (!channel_lock())
		return;

	struct lock_event event = {.kind = kind, .value = value, .lock = describe(thread, hold)};
	struct lock_info other = holder ? describe(holder, held) : (struct lock_info){};

	channel_write(event, &other, holder ? sizeof(other) : 0);
	channel_unlock();
}
