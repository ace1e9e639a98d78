/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What user space needs to name the code that makes a call: now and then a copy of the stack, and every
 * mapping of a file as code, since the process may be gone before anyone reads /proc.
 *
 * calls.bpf.c includes this after its ring buffer, `cordon_batches`, and wake_flag().
 */
#pragma once

#include "arch.h"

/* Past this backlog no stack is copied, so that samples never crowd out calls. 0 turns call sites off. */
const volatile u64 sample_backlog_bytes = 0;
/* A listing wants the stack of every call, and not of a sample. */
const volatile bool every_stack = false;

/* A call path is first sampled after so many calls, and its steps stop growing after so many. */
#define FIRST_SAMPLE 5
#define MOST_SITE_CALLS 8191
/* Sample numbers run from 1 to this, and then wrap. */
#define LAST_SAMPLE_NUMBER 0xffff
/* A prime, so that the calls from one stack pointer fall on different sites. */
#define SYSCALL_STRIDE 4099

#define MAPPINGS_RING cordon_batches
#define MAPPINGS_BACKLOG_BYTES (2 * sample_backlog_bytes)
#ifdef MAPPINGS_FROM_PROC
#include "mappings_changed.h"
#else
#include "mappings.h"
#endif
#include "python.h"

#define SAMPLE_BYTES (sizeof(struct sample) + STACK_PAGES * STACK_PAGE_BYTES)

/* Returns the sample's number, or 0 if none was taken. */
static __noinline u16 copy_native_stack(struct thread *thread, const struct pt_regs *regs, u16 weight,
					const struct python_walk *python)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 backlog = bpf_ringbuf_query(&cordon_batches, BPF_RB_AVAIL_DATA);

	/* Python's frames may have taken the room. */
	if (backlog + SAMPLE_BYTES > sample_backlog_bytes)
		return 0;

	struct sample *sample = bpf_ringbuf_reserve(&cordon_batches, SAMPLE_BYTES, 0);

	if (!sample)
		return 0;
	thread->samples = thread->samples % LAST_SAMPLE_NUMBER + 1;
	sample->kind = RECORD_SAMPLE;
	sample->thread = thread->header.thread;
	describe_owner(&sample->owner, task);
	sample->ip = INSTRUCTION_POINTER(regs);
	sample->sp = STACK_POINTER(regs);
	sample->bp = FRAME_POINTER(regs);
	sample->thread_pointer = THREAD_POINTER(task);
	sample->python = *python;
	sample->number = thread->samples;
	sample->weight = weight;
	sample->pages = 0;

	/* A page at a time, because a read that passes the top of the stack fails as a whole. */
	u8 *from = (u8 *)(sample->sp & -STACK_PAGE_BYTES), *to = (u8 *)(sample + 1);

#pragma unroll
	for (int page = 0; page < STACK_PAGES; page++) {
		if (bpf_probe_read_user(to + page * STACK_PAGE_BYTES, STACK_PAGE_BYTES,
					from + page * STACK_PAGE_BYTES))
			break;
		sample->pages = page + 1;
	}
	bpf_ringbuf_submit(sample, wake_flag(backlog, SAMPLE_BYTES));
	return thread->samples;
}

/*
 * Copies both kinds of frame, each in a function of its own: a chain of calls may use 512 bytes of stack in
 * all, and older kernels round each function's part up to 32.
 */
static __noinline u16 copy_stack(struct thread *thread, const struct pt_regs *regs, u16 weight)
{
	if (bpf_ringbuf_query(&cordon_batches, BPF_RB_AVAIL_DATA) + SAMPLE_BYTES > sample_backlog_bytes)
		return 0;

	struct task_struct *task = bpf_get_current_task_btf();
	struct python_walk python = copy_python_frames(thread, THREAD_POINTER(task));

	return copy_native_stack(thread, regs, weight, &python);
}

/*
 * In Python, many call paths share a stack pointer, and only the interpreter's frames tell them apart. Those
 * cost several reads. So a site's first calls are all looked at, and later ones at random, a few calls apart.
 * Each look goes to a `python_site`, which is again sampled ever more seldom as it is called more.
 */
/* Looks then add about a tenth to the cost of recording a call, and find a place that has 50 calls. */
#define MOST_CALLS_PER_LOOK 12
/* The step between looks grows by one with so many calls. */
#define CALLS_PER_LOOK_STEP 256
#define MOST_PYTHON_SITE_CALLS 16383
/* A site is sampled again within this fraction of the calls that it has had. */
#define PYTHON_STEP_FRACTION 4
#define PYTHON_SITE_BITS 14

/* The threads of a process share these without a lock: a lost update only moves a sample. */
static struct python_site {
	u16 calls;
	u16 unsampled; /* the calls since its last sample, which the next one stands for */
	u16 step;      /* how many of those to allow */
} python_sites[1 << PYTHON_SITE_BITS];

static __noinline u16 sample_python_call(struct thread *thread, const struct pt_regs *regs, u16 syscall,
					 struct site *native)
{
	u32 calls = at_most(native->calls / CALLS_PER_LOOK_STEP + 1, MOST_CALLS_PER_LOOK);
	u64 place = python_place(thread->python_state, thread->python_version);
	u64 index = (place + thread->header.process + syscall) * GOLDEN_RATIO_64 >> (64 - PYTHON_SITE_BITS);

	native->skip = bpf_get_prandom_u32() % (2 * calls - 1);
	barrier_var(index);

	struct python_site *site = &python_sites[index & ((1 << PYTHON_SITE_BITS) - 1)];
	u16 weight = site->unsampled + calls;

	site->calls = at_most(site->calls + calls, MOST_PYTHON_SITE_CALLS);
	site->unsampled = weight;
	if (site->calls <= FIRST_SAMPLE || weight <= site->step)
		return 0;
	site->unsampled = 0;
	site->step = bpf_get_prandom_u32() % (site->calls / PYTHON_STEP_FRACTION + 1);
	return copy_stack(thread, regs, weight);
}

/*
 * Decides whether to sample this call, and returns the sample's number or 0.
 *
 * Most call paths differ in their stack pointer, which costs nothing to read. So each pair of a stack pointer
 * and a syscall has a `site`, which is sampled ever more seldom as it is called more: a rare path is sampled
 * although another is hot. The number of calls to skip is random, to keep out of rhythm with loops, and a
 * sample's weight is the average number of calls that it stands for.
 */
static __always_inline u16 sample_call(struct thread *thread, const struct pt_regs *regs, u16 syscall)
{
	if (every_stack)
		return thread->role == ROLE_TRACED ? copy_stack(thread, regs, 1) : 0;

	u64 index = ((u32)STACK_POINTER(regs) / 8 + syscall * SYSCALL_STRIDE) * GOLDEN_RATIO_32 >>
		    (32 - SITE_BITS);

	barrier_var(index);

	struct site *site = &thread->sites[index & ((1 << SITE_BITS) - 1)];
	u16 calls = site->calls;

	if (calls < MOST_SITE_CALLS)
		site->calls = calls + 1;
	if (site->skip) {
		site->skip--;
		return 0;
	}
	if (calls < FIRST_SAMPLE || thread->role != ROLE_TRACED)
		return 0;
	if (thread->python_state)
		return sample_python_call(thread, regs, syscall, site);
	site->skip = bpf_get_prandom_u32() % (calls / 2);
	return copy_stack(thread, regs, calls / 4 + 1);
}

/*
 * Sampling by time. A sleep at least as long as a threshold is always sampled, and stands for itself. A
 * shorter one is sampled with a chance in proportion to its length, and stands for the threshold. So the
 * samples of each site add up, on average, to its blocked time, however the threshold moves.
 *
 * The threshold keeps the cost down. Each sample puts its place in debt by some time, which is paid off as
 * time passes, and the threshold doubles with every few samples owed. A place that sleeps all the time is
 * thus sampled at a steady rate, while a quiet one keeps the lowest threshold. The whole target has a debt of
 * the same kind. Threads update these without a lock: a lost update only lets one more sample through.
 */
#define LOWEST_THRESHOLD_NS 250000ull
/* The threshold is then over four minutes. */
#define MOST_DOUBLINGS 20
/* A hundred samples a second, which keeps the threshold of one thread's place well below 50 ms. */
#define PLACE_NS_PER_SAMPLE 10000000
#define PLACE_SAMPLES_PER_DOUBLING 8
/* Five hundred a second, which take about 1% of a CPU to copy and unwind. */
#define TARGET_NS_PER_SAMPLE 2000000
#define TARGET_SAMPLES_PER_DOUBLING 64
#define PLACE_BITS 10

/* When each debt will have been paid off. */
static u64 place_paid_ns[1 << PLACE_BITS];
static u64 target_paid_ns;

static __always_inline u64 debt_ns(u64 paid_ns, u64 now_ns)
{
	return paid_ns > now_ns ? paid_ns - now_ns : 0;
}

/* The threads of a pool have different stacks, but sleep at the same depth within a page of them. */
static __always_inline u64 *place_of(const struct pt_regs *regs, u16 syscall)
{
	u32 depth = STACK_POINTER(regs) % STACK_PAGE_BYTES / 8;
	u32 key = (u32)INSTRUCTION_POINTER(regs) * GOLDEN_RATIO_32 + depth + syscall * SYSCALL_STRIDE;
	u64 index = key * GOLDEN_RATIO_32 >> (32 - PLACE_BITS);

	barrier_var(index);
	return &place_paid_ns[index & ((1 << PLACE_BITS) - 1)];
}

/* Decides whether to sample a call that has just returned. Returns the time that it stands for, or 0. */
static __noinline u64 sample_sleep(struct thread *thread, const struct pt_regs *regs, struct call *call,
				   u64 blocked_ns)
{
	/* After an execve, the stack that made the call is gone. */
	if (!sample_backlog_bytes || thread->role != ROLE_TRACED || thread->last_exec_ns >= call->start_ns)
		return 0;

	u64 *place = place_of(regs, call->syscall);
	u64 now_ns = call->end_ns;
	u64 place_debt_ns = debt_ns(*place, now_ns), target_debt_ns = debt_ns(target_paid_ns, now_ns);
	u64 doublings = place_debt_ns / (PLACE_NS_PER_SAMPLE * PLACE_SAMPLES_PER_DOUBLING);
	u64 target_doublings = target_debt_ns / (TARGET_NS_PER_SAMPLE * TARGET_SAMPLES_PER_DOUBLING);

	if (doublings < target_doublings)
		doublings = target_doublings;
	if (doublings > MOST_DOUBLINGS)
		doublings = MOST_DOUBLINGS;

	u64 threshold_ns = LOWEST_THRESHOLD_NS << doublings;
	u64 draw_ns = (LOWEST_THRESHOLD_NS * bpf_get_prandom_u32()) >> (32 - doublings);

	if (blocked_ns <= draw_ns)
		return 0;
	*place = now_ns + place_debt_ns + PLACE_NS_PER_SAMPLE;
	target_paid_ns = now_ns + target_debt_ns + TARGET_NS_PER_SAMPLE;
	if (!call->sample)
		call->sample = copy_stack(thread, regs, 0);
	return blocked_ns > threshold_ns ? blocked_ns : threshold_ns;
}
