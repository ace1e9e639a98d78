/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Uprobes on glibc's mutexes, read-write locks, spinlocks and condition waits.
 *
 * The probe at the entry of a lock function adds a tentative hold, and sends the order if it is
 * new. That comes first because the wait may never end. The return probe then confirms the hold, or
 * drops it if the call failed.
 */
#pragma once

#include "holds.h"
#include "user_events.h"
#include "user_budget.h"

#define MUTEX_KIND_OFFSET 16
#define MUTEX_TYPE_MASK 3
#define MUTEX_RECURSIVE 1
#define MUTEX_ROBUST 16
#define OLD_RWLOCK_WRITER_OFFSET 24
#define SPINLOCK_FREE 1
/* A later deadline would overflow when it is counted in nanoseconds. */
#define MOST_SECONDS (1ULL << 33)
#define EOWNERDEAD 130
#define SECOND_NS 1000000000LL

const volatile s64 realtime_offset_ns = 0;

struct lock_id {
	u64 process;
	u64 address;
};

/* Exclusive holds, so that another thread can find them, and the holder can notice when one has. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, struct lock_id);
	__type(value, struct lock_info);
} cordon_holders SEC(".maps");

static __always_inline struct lock_id id_of(u64 address)
{
	return (struct lock_id){process_key(bpf_get_current_task_btf()), address};
}

static __always_inline struct lock_info *holder_of(u64 address)
{
	struct lock_id id = id_of(address);

	return bpf_map_lookup_elem(&cordon_holders, &id);
}

static __always_inline void forget_holder(u64 address)
{
	struct lock_id id = id_of(address);

	bpf_map_delete_elem(&cordon_holders, &id);
}

static __always_inline bool is_still_held(const struct lock_info *hold)
{
	if (hold->flags & (LOCK_SHARED | LOCK_PARKED))
		return true;

	struct lock_info *holder = holder_of(hold->address);

	return holder && holder->thread == hold->thread;
}

/*
 * An unlocked read-write lock may keep a phase bit, and has a lock of its own there before glibc
 * 2.25.
 */
static __always_inline bool looks_locked(u64 address, u32 type)
{
	u64 words = stack_word(address);

	if (type == LOCK_RWLOCK)
		return words >> 1 || (u32)stack_word(address + OLD_RWLOCK_WRITER_OFFSET);
	return (u32)words != (type == LOCK_SPIN ? SPINLOCK_FREE : 0);
}

static __always_inline struct lock_info lock_here(struct thread *thread, const struct pt_regs *regs,
						  u64 address, u64 hook, u32 slot)
{
	struct lock_info lock = requested_lock(address, hook);

	lock.caller = stack_word(regs->sp);
	lock.stack = copy_stack(thread, slot, regs);
	lock.thread = thread->tid;
	find_generation(id_of(address).process, &lock);
	return lock;
}

static __always_inline void drop_user_hold(struct thread *thread, struct lock_info *hold)
{
	thread->slots_in_use &= ~(1 << (hold->stack & SLOT_MASK));
	drop_hold(&thread->holds, hold);
}

__noinline int free_slot(u32 in_use)
{
	for (int slot = 0; slot < SLOT_NOW; slot++)
		if (!(in_use & 1 << slot))
			return slot;
	return SLOT_NOW;
}

__noinline u64 nest_key(struct holds *holds, u64 except)
{
	u64 key = 0;

	for (int i = 0; holds && i < MAX_HELD && i < holds->depth; i++)
		key += lock_key(&holds->held[i]) * (holds->held[i].address != except);
	return key;
}

/* Drops the hold if another thread has released it, and otherwise sends its stack. */
__noinline int prepare_hold(struct thread *thread, u64 index)
{
	struct lock_info *hold = thread ? hold_at(&thread->holds, index) : NULL;

	if (hold && is_still_held(hold))
		send_stack(thread, hold->stack);
	else if (hold)
		drop_user_hold(thread, hold);
	return 0;
}

/* With `is_renewal`, the thread already has `wanted`, and is to give it up first. */
__noinline int check_order(struct thread *thread, struct lock_info *wanted, bool is_renewal)
{
	if (!thread || !wanted)
		return 0;

	u64 nest = nest_key(&thread->holds, is_renewal ? wanted->address : 0);

	if (!nest || !order_is_new(mix(nest + id_of(0).process, lock_key(wanted)), thread->holds.serial))
		return 0;
	for (int i = MAX_HELD - 1; i >= 0; i--)
		if (i < thread->holds.depth)
			prepare_hold(thread, i);
	send_stack(thread, wanted->stack);

	u64 size = thread->holds.depth * sizeof(*wanted);
	struct {
		struct probe_event head;
		struct lock_info held[MAX_HELD];
	} *out = bpf_ringbuf_reserve(&cordon_events, sizeof(*out), 0);

	if (!out) {
		count_loss(LOSS_EVENTS, 1);
		return 0;
	}
	fill_event(&out->head, bpf_get_current_task_btf(), LOCK_EVENT_ORDER, is_renewal, wanted, size);
	bpf_probe_read_kernel(out->held, sizeof(out->held), thread->holds.held);
	bpf_ringbuf_submit(out, wake_flag(sizeof(*out)));
	return 0;
}

static __always_inline bool is_brief(const struct pt_regs *regs, u64 hook)
{
	u64 second = FUNCTION_ARG2(regs), third = FUNCTION_ARG3(regs);

	barrier_var(second);
	barrier_var(third);

	u64 deadline = hook & HOOK_CLOCKED ? third : second, seconds = stack_word(deadline);
	s64 now = bpf_ktime_get_ns() + (hook & HOOK_CLOCKED && (int)second ? 0 : realtime_offset_ns);

	return seconds < MOST_SECONDS &&
	       (s64)(seconds * SECOND_NS + stack_word(deadline + sizeof(seconds))) < now + SECOND_NS / 2;
}

SEC("uprobe")
int cordon_acquire(struct pt_regs *regs)
{
	u64 hook = bpf_get_attach_cookie(regs), address = FUNCTION_ARG1(regs);
	struct thread *thread = locking_thread(hook);

	if (!thread)
		return 0;
	thread->entered_at_ns = bpf_ktime_get_ns();

	struct lock_info lock = lock_here(thread, regs, address, hook, free_slot(thread->slots_in_use));
	struct lock_info *own = find_hold(&thread->holds, address);
	u32 kind = lock.type == LOCK_MUTEX ? stack_word(address + MUTEX_KIND_OFFSET) : 0;
	bool may_nest =
		own && ((kind & MUTEX_TYPE_MASK) == MUTEX_RECURSIVE || own->flags & lock.flags & LOCK_SHARED);

	if (kind & MUTEX_ROBUST)
		lock.flags |= LOCK_ROBUST;
	if (hook & (HOOK_TIMED | HOOK_CLOCKED) && is_brief(regs, hook))
		lock.flags |= LOCK_BRIEF;
	if (!(hook & HOOK_TRY) && !may_nest && thread->holds.depth)
		check_order(thread, &lock, false);
	thread->wait_start_ns =
		!(hook & HOOK_TRY) && !(hook & HOOK_SHARED) && !own && looks_locked(address, lock.type)
			? bpf_ktime_get_ns()
			: 0;
	if (hook & HOOK_SHARED && !(hook & HOOK_TRY) && holder_of(address))
		thread->wait_start_ns = bpf_ktime_get_ns();
	thread->asked_at_ns = hook & (HOOK_TRY | HOOK_TIMED | HOOK_CLOCKED) ? 0 : bpf_ktime_get_ns();
	if (lock.stack == SLOT_NOW)
		lock.stack = NO_STACK;
	if (add_hold(&thread->holds, &lock))
		thread->slots_in_use |= 1 << (lock.stack & SLOT_MASK);
	return 0;
}

SEC("uretprobe")
int cordon_acquired(struct pt_regs *regs)
{
	struct thread *thread = are_locks_watched() ? traced_thread() : NULL;
	struct lock_info *hold = thread ? innermost_hold(&thread->holds) : NULL;
	int error = FUNCTION_RESULT(regs);

	if (!hold || !(hold->flags & LOCK_TENTATIVE))
		return 0;
	hold->flags &= ~LOCK_TENTATIVE;
	if (!thread->wait_start_ns)
		sample_cost(bpf_ktime_get_ns() - thread->entered_at_ns);
	if (thread->wait_start_ns && has_room_for_wait())
		send_event(thread, LOCK_EVENT_WAITED, bpf_ktime_get_ns() - thread->wait_start_ns, hold, NULL);
	if (error && error != EOWNERDEAD) {
		drop_user_hold(thread, hold);
	} else if (!(hold->flags & LOCK_SHARED)) {
		struct lock_id id = id_of(hold->address);
		struct lock_info for_others = *hold;

		for_others.stack = NO_STACK;
		bpf_map_update_elem(&cordon_holders, &id, &for_others, BPF_ANY);
	}
	return 0;
}

__noinline int check_stray_release(struct thread *thread, struct lock_info *lock)
{
	if (!thread || !lock)
		return 0;

	struct lock_info *holder = holder_of(lock->address);

	if (holder && holder->thread != thread->tid) {
		send_event(thread, LOCK_EVENT_NOT_OWNER, 0, lock, holder);
		forget_holder(lock->address);
	} else if (looks_locked(lock->address, lock->type)) {
		send_plain(LOCK_EVENT_HELD_EARLIER, 0);
		renumber(&thread->holds);
	} else {
		send_event(thread, LOCK_EVENT_NOT_HELD, 0, lock, NULL);
	}
	return 0;
}

SEC("uprobe")
int cordon_release(struct pt_regs *regs)
{
	u64 hook = bpf_get_attach_cookie(regs), address = FUNCTION_ARG1(regs);
	struct thread *thread = locking_thread(hook);
	struct lock_info *hold = thread ? find_hold(&thread->holds, address) : NULL;

	if (hold) {
		drop_user_hold(thread, hold);
		if (hold_index(&thread->holds, address) < 0)
			forget_holder(address);
	} else if (thread && (hook & HOOK_TYPE_MASK) == LOCK_SPIN) {
		/* pthread_spin_init is this same function. */
		next_generation(id_of(address).process, address, true);
		forget_holder(address);
	} else if (thread) {
		struct lock_info lock = lock_here(thread, regs, address, hook, SLOT_NOW);

		check_stray_release(thread, &lock);
	}
	return 0;
}

/* A condition wait takes its mutex again, under whatever else the thread holds. */
SEC("uprobe")
int cordon_await(struct pt_regs *regs)
{
	struct thread *thread = locking_thread(bpf_get_attach_cookie(regs));
	u64 address = FUNCTION_ARG2(regs);

	if (!thread)
		return 0;

	struct lock_info lock = lock_here(thread, regs, address, LOCK_MUTEX, SLOT_NOW);
	struct lock_info *hold = find_hold(&thread->holds, address);

	if (hold) {
		hold->flags |= LOCK_PARKED;
		forget_holder(address);
	} else {
		check_stray_release(thread, &lock);
	}
	check_order(thread, &lock, true);
	return 0;
}

SEC("uprobe")
int cordon_renew(struct pt_regs *regs)
{
	u64 hook = bpf_get_attach_cookie(regs), address = FUNCTION_ARG1(regs);
	struct thread *thread = locking_thread(hook);

	if (!thread)
		return 0;

	struct lock_info *own = find_hold(&thread->holds, address), *holder = holder_of(address);

	if (own)
		holder = own;
	if (holder && looks_locked(address, hook & HOOK_TYPE_MASK)) {
		struct lock_info lock = lock_here(thread, regs, address, hook, SLOT_NOW);

		send_event(thread, LOCK_EVENT_DESTROY_HELD, 0, &lock, holder);
		/* glibc refuses to destroy it, and the holder may go on to release it. */
		if (hook & HOOK_DESTROY)
			return 0;
	}
	if (own)
		drop_user_hold(thread, own);
	if (holder)
		forget_holder(address);
	next_generation(id_of(address).process, address, !(hook & HOOK_DESTROY));
	return 0;
}

__noinline int leave_hold(struct thread *thread, u64 index, bool is_wrong)
{
	struct lock_info *hold = thread ? hold_at(&thread->holds, index) : NULL;

	if (!hold || hold->flags & LOCK_TENTATIVE || !is_still_held(hold))
		return 0;
	if (is_wrong && !(hold->flags & LOCK_ROBUST))
		send_event(thread, LOCK_EVENT_ABANDONED, LEFT_BY_EXIT, hold, NULL);
	forget_holder(hold->address);
	return 0;
}

/* `is_wrong` unless the whole program goes with the thread. */
static __always_inline void leave_holds(struct thread *thread, bool is_wrong)
{
	if (!are_locks_watched())
		return;
	for (int i = 0; i < MAX_HELD && i < thread->holds.depth; i++)
		leave_hold(thread, i, is_wrong);
	thread->holds.depth = thread->slots_in_use = 0;
}
