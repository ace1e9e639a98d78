/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What calls.bpf.c keeps for each thread. */
#pragma once

#include "arch.h"

/* What a batch holds. One word, so that a sweep reads it whole. */
union fill {
	u64 word;
	struct {
		u16 bytes; /* of finished calls */
		u16 calls;
		u16 open_bytes; /* of the call in flight, which lies after them */
		u16 open_syscall;
	};
};

/* The parts of `claim`. */
#define CLAIM_TAKEN 0xffffull /* how many of the batch's calls sweeps have delivered */
#define CLAIM_FLUSHING 0x10000ull
#define CLAIM_EPOCH 0x20000ull /* added by each flush, so that a sweep of the batch before it fails */

#define SITE_BITS 6

/* When to sample the calls of one call path. */
struct site {
	u16 calls;
	u16 skip; /* how many more to leave unsampled */
};

/* Something that an argument of the call in flight points to. */
struct pointee {
	u64 address;	  /* 0 if there is nothing to copy */
	u64 size_address; /* for POINTEE_SIZED_BY_KERNEL */
	u32 kind;
	u32 size;
};

/* What the scheduler had counted for a thread when the thread last looked. See scheduler.h. */
struct sched_reading {
	u64 updated_ns; /* when the scheduler counted it, on the CPU's own clock */
	u64 cpu_ns;
	u64 runnable_ns;
	u64 sleep_clock_ns;
	u32 sleeps;
	u32 preemptions;
};

struct thread {
	u16 role;
	bool exited;
	bool unswept;	       /* outside cordon's PID namespace, where the sweep cannot reach */
	bool copies_at_return; /* the call in flight has pointees that are yet to be copied */
	bool was_outside;      /* it made calls outside the target cgroup */
	bool predates_run;     /* it was already there when tracing began */
	bool in_earlier_call;  /* and has been asleep in a call since */
	u16 samples;	       /* the number of its last stack sample */
	u16 standing_flags;    /* for each of its batches */
	u16 python_version;
	u64 python_state;  /* as its last stack sample found it, or 0 */
	u16 plan;	   /* for the extras of the call in flight */
	u16 pending_steps; /* a bit for each of its steps that has yet to read an input */
	u32 link_epoch;	   /* part of each hash of a link that it has sent */
	u64 announced_ns;  /* the start of its last call that a sweep reported as in progress */
	u64 last_exec_ns;  /* when it last became another program */
	union fill fill;
	u64 claim;
	struct sched_reading sched;
	u64 first_sleep_clock_ns;
	struct pointee pointees[2];
	struct thread_counters base; /* at header.counted_from_ns */
	struct site sites[1 << SITE_BITS];
	struct batch header;
	u8 calls[BATCH_BYTES];
};

static __always_inline struct call *call_at(struct thread *thread, u64 offset)
{
	barrier_var(offset);
	return offset <= BATCH_BYTES - sizeof(struct call) ? (void *)thread->calls + offset : NULL;
}

#define REGISTER_BYTES (CALL_ARGUMENTS * sizeof(u64))

/* The size of a call's record before its pointees. */
static __always_inline u64 head_bytes(const struct call *call)
{
	return sizeof(*call) + (call->marks & CALL_HAS_REGISTERS ? REGISTER_BYTES : 0);
}

/* Records start on 8-byte boundaries. */
static __always_inline u16 padded(u64 size)
{
	return (size + 7) & ~7;
}
