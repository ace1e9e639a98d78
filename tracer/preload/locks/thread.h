/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What each thread holds, and the way into and out of the library. */
#pragma once

#include "latent.h"
#include "order_digest.h"
#include "recent_stacks.h"
#include "unshared.h"

#define MAX_HELD 2048
#define MAX_REVOKED 16
#define HOLD_START_BITS 4
#define TALLY_BITS 5

enum hold_flag {
	HOLD_ROBUST = 1 << 8,	 /* made to be left held */
	HOLD_INHERITED = 1 << 9, /* taken before a fork */
	HOLD_DIGESTED = 1 << 10, /* the one hold, at most, whose digest the thread has read */
};

struct hold {
	void *lock;
	u64 generation; /* 0 until it is needed, for a lock that does not carry its own */
	struct stack *stack;
	u32 type;
	u32 flags; /* `lock_flag` and `hold_flag` */
};

/* For contention.h, tallies.h and python_gil.h. The fast path touches none of it. */
struct thread_timing {
	struct waited_lock *waits_in; /* the entry that counts it as a waiter */
	bool is_wait_unmarked;	      /* it is among the `unmarked_waiters` too */
	u64 gil_wait_start_ns;	      /* 0 unless it is waiting for Python's lock */
	/* When it took the locks that had waiters at the time. */
	struct hold_start {
		const void *lock;
		u64 time_ns;
	} starts[1 << HOLD_START_BITS];
	struct tally {
		enum lock_event_kind kind;
		struct hold hold;
		u64 sent_at_ns;
		u64 total_ns;
		struct lock_tally unsent;
	} tallies[1 << TALLY_BITS];
};

enum thread_state {
	THREAD_FREE,
	THREAD_RUNNING,
	THREAD_LEFT_BEHIND, /* it belongs to the parent of a fork */
};

/* What the fast path touches lies together: from the end of `recent` to the start of `held`. */
struct thread {
	struct recent_stacks recent;
	struct order_digests digests;
	union {
		struct {
			volatile bool is_busy; /* it is inside the library */
			bool has_made_memory; /* or may have, since it last released a lock: see unshared.h */
		};
		volatile u16 both_flags;
	};
	bool has_revoked;
	u8 exit_rounds;
	u32 depth;  /* how many locks it holds */
	u32 serial; /* never reused, unlike a tid */
	u32 tid;
	u32 reported_in; /* the process that has reported it */
	u32 state;
	u64 new_locks;		    /* how many it has been the first to take */
	void *parked_on;	    /* the mutex that a condition wait has given up for now */
	void *revoked[MAX_REVOKED]; /* its locks that other threads have released */
	struct thread *next;
	struct hold held[MAX_HELD];
	struct thread_timing timing;
	u32 taken_count; /* only the last ones are kept: see latent.h */
	struct hold taken[MAX_TAKEN_LOCKS];
};

extern __thread struct thread *current;
extern bool is_forked;

struct thread *thread_begin(void);
/* False if the library has stood aside, which revokes everything. The thread has then left. */
bool thread_drop_revoked(struct thread *thread);

/* For stand_aside(). After the first, each thread lets go of its state when it next enters. */
void threads_dismiss(void);
bool is_another_thread_busy(void);
/* Each thread that runs keeps its fields from `is_busy` up to `state`, which it reads on the way in. */
void threads_forget(void);

/* NULL if the call must pass straight through. */
INLINE struct thread *enter(void)
{
	struct thread *thread = LIKELY(current) ? current : thread_begin();

	if (UNLIKELY(!thread || thread->is_busy))
		return NULL;
	thread->is_busy = true;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (UNLIKELY(LOAD(thread->has_revoked)) && !thread_drop_revoked(thread))
		return NULL;
	return thread;
}

INLINE void leave(struct thread *thread)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	thread->is_busy = false;
}

/* A release may hand objects to other threads. One store says so and leaves, which costs no more. */
INLINE void leave_after_handover(struct thread *thread)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	thread->both_flags = 0;
}

INLINE struct hold *find_hold(struct thread *thread, const void *lock)
{
	for (u32 i = LOAD(thread->depth); i--;)
		if (thread->held[i].lock == lock)
			return &thread->held[i];
	return NULL;
}

/* Holds only move down, so another thread that searches from the top misses none. */
INLINE void drop_hold(struct thread *thread, struct hold *hold)
{
	for (struct hold *last = &thread->held[thread->depth - 1]; hold < last; hold++) {
		hold[0] = hold[1];
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
	}
	STORE(thread->depth, thread->depth - 1);
}

/* The other thread that holds this lock, with a copy of its hold. */
struct thread *find_holder(const void *lock, enum lock_type type, struct hold *copy);
/* Has the holder drop its hold when it next enters the library. */
void revoke_hold(struct thread *holder, void *lock);
