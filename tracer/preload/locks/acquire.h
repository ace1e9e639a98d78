/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The fast path. With no other lock held, it touches nothing but the thread's own state and the
 * lock.
 */
#pragma once

#include "channel.h"
#include "contention.h"
#include "misuse.h"
#include "real.h"
#include "report.h"

/* Under more locks than this, a trylock does not become the digested hold. */
#define MAX_TAKEOVER_DEPTH 8

/* How long a call may wait for its lock. */
enum wait_kind {
	TRY,
	FOREVER,
	TIMED,	 /* until a time on the real-time clock */
	CLOCKED, /* until a time on a clock that the caller names */
};

/* One call that asks for a lock. */
struct request {
	void *lock;
	const struct lock_functions *functions;
	enum lock_type type;
	u32 flags;
	enum wait_kind wait_kind;
	clockid_t clock;
	const struct timespec *deadline;
};

/*
 * Leaves the library while it waits, so that a signal handler may jump out. If the library stands aside
 * meanwhile, the thread stays outside, and `current` is NULL.
 */
int wait_for(struct thread *thread, const struct request *request, struct hold *wanted);
/* Checks a request that is made while the thread holds other locks. */
void check_nested(struct thread *thread, struct hold *wanted);
/* Notes when a lock that may have waiters was taken. */
void time_hold(struct thread *thread, const void *lock);
/* Ends a hold that `has_more_to_do`. Gives the nanoseconds for which it has kept others waiting. */
u64 end_hold(struct thread *thread, struct hold *hold, u64 *now_ns);
/* Ends such a hold, leaves the library and unlocks. */
int release_slowly(struct thread *thread, struct hold *hold);
bool is_brief(clockid_t clock, const struct timespec *deadline);

INLINE int call_real(const struct request *request)
{
	const struct lock_functions *functions = request->functions;

	switch (request->wait_kind) {
	case TRY:
		return functions->try(request->lock);
	case FOREVER:
		return functions->wait(request->lock);
	case TIMED:
		return functions->timed(request->lock, request->deadline);
	default:
		return functions->clocked
			       ? functions->clocked(request->lock, request->clock, request->deadline)
			       : ENOSYS;
	}
}

/* Gives the lock a generation, if it has room for one and none yet. */
INLINE struct hold hold_of(struct thread *thread, void *lock, enum lock_type type, u32 flags,
			   enum wait_kind wait_kind, const struct frame *frame)
{
	struct stack *stack = stack_if_recent(&thread->recent, frame);

	if (UNLIKELY(!stack))
		stack = wait_kind == FOREVER ? note_taken_on_new_stack(thread, lock, type, flags, frame)
					     : stack_at(&thread->recent, frame);

	u64 *word = spare_word(lock, type);
	u64 generation = word ? LOAD(*word) : 0;

	if (UNLIKELY(word && (s64)generation < FIRST_GENERATION)) {
		bool is_first_use = generation < FIRST_GENERATION;

		generation = generation_of(thread, lock, type, stack);
		if (is_first_use && wait_kind == FOREVER)
			note_taken_first(thread, (struct hold){lock, generation, stack, type, flags});
	}
	if (UNLIKELY(!word) && type == LOCK_MUTEX && mutex_kind(lock) & MUTEX_ROBUST)
		flags |= HOLD_ROBUST;
	return (struct hold){lock, generation, stack, type, flags};
}

INLINE void add_hold(struct thread *thread, struct hold hold)
{
	if (UNLIKELY(thread->depth == MAX_HELD)) {
		channel_count_loss();
		return;
	}
	hold.flags &= ~LOCK_BRIEF;
	thread->held[thread->depth] = hold;
	STORE(thread->depth, thread->depth + 1);
}

/* The thread has just taken the lock. */
INLINE void begin_hold(struct thread *thread, struct hold hold, enum wait_kind wait_kind)
{
	u64 *digest = digest_word(hold.lock, hold.type);
	bool takes_over = wait_kind == TRY && thread->depth <= MAX_TAKEOVER_DEPTH && !thread->digests.unsaved;

	if (digest && (!thread->depth || takes_over)) {
		for (u32 i = 0; takes_over && i < thread->depth; i++)
			thread->held[i].flags &= ~HOLD_DIGESTED;
		begin_digested_hold(&thread->digests, hold.lock, digest);
		hold.flags |= HOLD_DIGESTED;
	}
	if (UNLIKELY(may_have_waiters(hold.lock, hold.type)))
		time_hold(thread, hold.lock);
	add_hold(thread, hold);
}

/* Whether a release must do more than drop its hold. */
INLINE bool has_more_to_do(struct thread *thread, void *lock, enum lock_type type)
{
	return may_have_waiters(lock, type) || thread->digests.unsaved;
}

INLINE int acquire(struct request request, const struct frame *frame)
{
	/* The lock's cache line is then on its way while the stack is compared. */
	__builtin_prefetch(request.lock);

	struct thread *thread = enter();

	if (UNLIKELY(!thread))
		return have_real() ? call_real(&request) : 0;

	struct hold hold =
		hold_of(thread, request.lock, request.type, request.flags, request.wait_kind, frame);
	bool has_deadline = request.wait_kind == TIMED || request.wait_kind == CLOCKED;

	/* Before the wait, which may never end. */
	if (thread->depth && request.wait_kind != TRY) {
		struct hold wanted = hold;

		if (has_deadline && is_brief(request.clock, request.deadline))
			wanted.flags |= LOCK_BRIEF;
		check_nested(thread, &wanted);
	}

	int result = has_deadline ? EBUSY : request.functions->try(request.lock);

	if (UNLIKELY(result == EBUSY) && request.wait_kind != TRY) {
		/* Copies, so that the fast path can keep the originals in registers. */
		struct request again = request;
		struct hold wanted = hold;

		result = wait_for(thread, &again, &wanted);
		if (UNLIKELY(!current))
			return result;
	}
	if (LIKELY(result == 0) || result == EOWNERDEAD)
		begin_hold(thread, hold, request.wait_kind);
	leave(thread);
	return result;
}

INLINE int release(void *lock, enum lock_type type, const struct frame *frame)
{
	struct thread *thread = enter();

	if (LIKELY(thread)) {
		struct hold *hold = find_hold(thread, lock);

		if (UNLIKELY(hold && has_more_to_do(thread, lock, type)))
			return release_slowly(thread, hold);
		if (LIKELY(hold))
			drop_hold(thread, hold);
		else
			check_stray_release(thread, lock, type, frame);
		leave_after_handover(thread);
	} else if (!have_real()) {
		return 0;
	}
	return real.unlock[type](lock);
}
