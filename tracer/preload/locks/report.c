// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "report.h"

#include <sys/prctl.h>

#include "channel.h"
#include "generation.h"
#include "order_cache.h"

#define REPORTED_FLAGS (LOCK_SHARED | LOCK_BRIEF)
/* An order that went into no digest must not pass for one that did. */
#define KEY_FLAGS (REPORTED_FLAGS | HOLD_DIGESTED)
/* A key has a hold's flags above the bits that addresses use. */
#define KEY_FLAGS_SHIFT 48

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

/* Reports the thread and the stacks first, if need be. Needs the channel's lock. */
static struct lock_info describe(struct thread *thread, const struct hold *hold)
{
	u32 origin = origin_of(hold);
	struct stack *origin_stack = stack_find(origin % CHANNEL_STACKS);

	if (thread->reported_in != channel_process())
		report_thread(thread);
	if (origin_stack)
		stack_report(origin_stack);
	return (struct lock_info){
		.address = (u64)hold->lock,
		.generation = hold->generation,
		.stack = stack_report(hold->stack),
		.thread = thread->serial,
		.type = hold->type,
		.flags = (hold->flags & REPORTED_FLAGS) | origin << ORIGIN_FLAGS_SHIFT |
			 (is_unshared(thread, hold->lock) ? LOCK_UNSHARED : 0),
	};
}

/* Steps through the holds, and over the middle ones if there are too many. */
INLINE u32 next_reported(const struct thread *thread, u32 index)
{
	bool skips = index + 1 == MAX_REPORTED_HOLDS / 2 && thread->depth > MAX_REPORTED_HOLDS;

	return skips ? thread->depth - MAX_REPORTED_HOLDS / 2 : index + 1;
}

INLINE u64 key_of(struct hold *hold)
{
	if (UNLIKELY(!hold->generation))
		hold->generation = lock_ids_generation_at(hold->lock);
	return mix(mix(0, (u64)hold->lock ^ (u64)(hold->flags & KEY_FLAGS) << KEY_FLAGS_SHIFT),
		   hold->generation);
}

/* An order's hash, and its hashes without the identity of one lock, which order_digest.h uses. */
struct order_keys {
	bool has_digested_hold;
	u64 whole;
	u64 without_digested;
	u64 without_wanted;
};

INLINE struct order_keys order_keys(struct thread *thread, struct hold *wanted)
{
	u64 digested = 0, others = GOLDEN_RATIO;

	for (u32 i = 0; i < thread->depth; i = next_reported(thread, i)) {
		u64 key = key_of(&thread->held[i]);

		if (thread->held[i].flags & HOLD_DIGESTED)
			digested = key | 1;
		else
			others = mix(others, key);
	}

	u64 without_digested = mix(mix(others, 0), key_of(wanted));

	return (struct order_keys){
		.has_digested_hold = digested,
		.whole = mix(without_digested, digested) ?: 1,
		.without_digested = without_digested,
		.without_wanted = mix(mix(others, digested), wanted->flags & KEY_FLAGS),
	};
}

/* Needs the channel's lock. The digests come first, so that they have whatever the cache has. */
static void remember_order(struct thread *thread, struct hold *wanted, lock_id newest)
{
	struct order_keys keys = order_keys(thread, wanted);
	u64 reporter = (u64)channel_process() << 32 | thread->serial;
	u64 *word = digest_word(wanted->lock, wanted->type);

	if (word)
		ADD(*word, mix(keys.without_wanted, reporter));
	if (keys.has_digested_hold) {
		thread->digests.of_hold += mix(keys.without_digested, reporter);
		thread->digests.unsaved += mix(keys.without_digested, reporter);
	}
	order_cache_add(keys.whole, thread->serial, newest);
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
	bool is_final = kind == LOCK_EVENT_ORDER && !(event.lock.flags & LOCK_UNSHARED);

	/* An order on an unshared lock will mean more if it is repeated. */
	for (u32 i = 0; i < count; i++)
		is_final &= !(held[i].flags & LOCK_UNSHARED);
	if (channel_write(event, held, count * sizeof(*held)) && is_final)
		remember_order(thread, wanted, newest);
	channel_unlock();
}

static NOINLINE void look_up_order(struct thread *thread, struct hold *wanted, struct order_keys keys)
{
	struct order_digests *digests = &thread->digests;
	u64 *word = digest_word(wanted->lock, wanted->type);

	if (!order_cache_has(keys.whole, thread->serial)) {
		report_with_holds(thread, LOCK_EVENT_ORDER, wanted);
		return;
	}
	if (keys.has_digested_hold && !digests->are_unsound)
		add_known_pair(digests, digests->of_hold, keys.without_digested);
	if (word)
		add_known_pair(digests, read_digest(wanted->lock, word), keys.without_wanted);
}

void report_order_if_new(struct thread *thread, struct hold *wanted)
{
	const struct order_digests *digests = &thread->digests;
	struct order_keys keys = order_keys(thread, wanted);
	u64 *word = digest_word(wanted->lock, wanted->type);

	if (keys.has_digested_hold && LIKELY(is_known_pair(digests, digests->of_hold, keys.without_digested)))
		return;
	if (!word || !is_known_pair(digests, read_digest(wanted->lock, word), keys.without_wanted))
		look_up_order(thread, wanted, keys);
}

void report_tally(struct thread *thread, const struct tally *tally)
{
	if (!channel_lock())
		return;

	struct lock_event event = {
		.kind = tally->kind, .value = tally->total_ns, .lock = describe(thread, &tally->hold)};

	channel_write(event, &tally->unsent, sizeof(tally->unsent));
	channel_unlock();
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

void report_join(struct thread *thread, struct stack *join, const struct hold *held,
		 const struct past_hold *taken)
{
	if (!channel_lock())
		return;

	struct lock_info holds[] = {describe(thread, held), describe(thread, &taken->hold)};
	struct lock_event event = {.kind = LOCK_EVENT_JOINED, .value = taken->tid, .lock = holds[0]};

	event.lock.stack = stack_report(join);
	holds[1].thread = taken->serial;
	channel_write(event, holds, sizeof(holds));
	channel_unlock();
}
