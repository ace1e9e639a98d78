/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The waits that cross an end of the run, which are often the ones that matter.
 *
 * A call that a thread is asleep in as tracing begins was never seen to enter, but the thread's saved
 * registers still say what it is. It is reported apart from the batches, so that it does not count. A call
 * that is asleep as tracing ends never returns, so an iterator says how long it has slept and where its stack
 * is.
 *
 * calls.bpf.c includes this after call_sites.h and extras.h.
 */
#pragma once

#include "arguments.h"
#include "scheduler.h"
#include "target_cgroup.h"

#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
#define TASK_STOPPED 4
#define TASK_TRACED 8

static __always_inline void *saved_registers(struct task_struct *task)
{
#ifdef MAPPINGS_FROM_PROC
	return BPF_CORE_READ(task, stack) + KERNEL_STACK_BYTES - sizeof(struct pt_regs);
#else
	return (void *)bpf_task_pt_regs(task);
#endif
}

/* If so, this gives the registers with which it made the call. */
static __always_inline bool is_in_call(struct task_struct *task, u32 states, struct pt_regs *regs)
{
	if (!bpf_core_field_exists(task->__state) || task->flags & (PF_KTHREAD | PF_EXITING) ||
	    !(task->__state & states))
		return false;
	bpf_probe_read_kernel(regs, sizeof(*regs), saved_registers(task));
	/* The kernel's workers for io_uring have a copy of their creator's registers, without these two. */
	return IS_FROM_USER_MODE(regs) && SYSCALL_NUMBER(regs) >= 0 && STACK_POINTER(regs) &&
	       INSTRUCTION_POINTER(regs);
}

static __always_inline bool is_asleep_in_call(struct task_struct *task, struct pt_regs *regs)
{
	return is_in_call(task, TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE, regs);
}

/* The signal that stopped it has already ended the call, which as a rule begins again when it goes on. */
static __always_inline bool is_stopped_in_call(struct task_struct *task, struct pt_regs *regs)
{
	return is_in_call(task, TASK_STOPPED | TASK_TRACED, regs) &&
	       time_of_return(FUNCTION_RESULT(regs)) == AT_INTERRUPTION;
}

/* A report on the whole host would be swamped by idle threads, so only a listing takes those on. */
static __always_inline bool is_in_target_place(struct task_struct *task)
{
	if (task->tgid == own_tgid)
		return false;
	if (target.kind == TARGET_ALL)
		return is_listing;
	return target.kind == TARGET_CGROUP && is_under_target_cgroup(task);
}

static __always_inline void write_found_call(struct seq_file *output, const struct thread *thread,
					     struct task_struct *task, const struct pt_regs *regs)
{
	struct found_call found = {
		.thread = thread->header.thread,
		.ip = INSTRUCTION_POINTER(regs),
		.sp = STACK_POINTER(regs),
		.tid = thread->header.tid,
		.syscall = syscall_id(task, SYSCALL_NUMBER(regs)),
	};

	syscall_args(regs, found.syscall, found.arguments);
	bpf_seq_write(output, &found, sizeof(found));
}

/* Runs once the hooks are attached, as the run begins. */
SEC("iter/task")
int cordon_begin(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct pt_regs regs = {};

	if (!task)
		return 0;

	bool is_asleep = is_asleep_in_call(task, &regs);
	bool is_inside = is_asleep || (extras_backlog_bytes && is_stopped_in_call(task, &regs));
	struct thread *thread = known_thread(task);

	if (!thread && is_inside && is_in_target_place(task))
		thread = follow(task, ROLE_TRACED);
	if (!thread)
		return 0;

	bool is_earlier = is_inside && !thread->fill.open_bytes &&
			  !is_left_out(task, SYSCALL_NUMBER(&regs), LEFT_OUT_AT_ENTRY);

	start_counting(thread, task);
	thread->predates_run = true;
	thread->in_earlier_call = is_earlier && is_asleep;
	if (is_earlier && extras_backlog_bytes)
		write_found_call(context->meta->seq, thread, task, &regs);
	return 0;
}

/* `wait` must be zeroed. */
static __always_inline void describe_earlier_call(struct loose_call *wait, struct thread *thread,
						  struct task_struct *task, const struct pt_regs *regs)
{
	u16 syscall = syscall_id(task, SYSCALL_NUMBER(regs));
	u64 args[ARG_SLOTS] = {};

	syscall_args(regs, syscall, args + 1);
	keep_numbers(&wait->call, syscall, signature_of(syscall), args);
	wait->kind = RECORD_EARLIER_CALL;
	wait->thread = thread->header.thread;
	wait->tid = thread->header.tid;
	wait->time_ns = bpf_ktime_get_ns();
	wait->is_earlier = true;
	wait->call.start_ns = thread->header.counted_from_ns;
	wait->sleep.blocked_ns = blocked_since(task, wait->time_ns - wait->call.start_ns, thread->base.cpu_ns,
					       thread->base.runnable_ns);
}

static __noinline void report_earlier_call(struct thread *thread, const struct pt_regs *regs, s64 result)
{
	struct loose_call wait = {};

	thread->in_earlier_call = false;
	describe_earlier_call(&wait, thread, bpf_get_current_task_btf(), regs);
	wait.call.end_ns = wait.time_ns;
	wait.call.result = result;
	wait.sleep.sampled_ns = sample_sleep(thread, regs, &wait.call, wait.sleep.blocked_ns);
	bpf_ringbuf_output(&cordon_batches, &wait, sizeof(wait), BPF_RB_NO_WAKEUP);
}

/* Too large for the stack. Only one iterator runs at a time. */
static struct sleeper sleeper;

/* Runs as the run ends, while the hooks are still attached. */
SEC("iter/task")
int cordon_sleepers(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread = task ? known_thread(task) : NULL;
	struct loose_call *wait = &sleeper.wait;
	struct pt_regs regs;

	if (!thread || thread->role != ROLE_TRACED || !is_asleep_in_call(task, &regs))
		return 0;

	union fill fill = {.word = READ_ONCE(thread->fill.word)};
	const struct call *call = call_at(thread, fill.bytes);

	__builtin_memset(&sleeper, 0, sizeof(sleeper));
	if (fill.open_bytes && call) {
		wait->thread = thread->header.thread;
		wait->tid = thread->header.tid;
		wait->time_ns = bpf_ktime_get_ns();
		wait->call.start_ns = call->start_ns;
		wait->sleep.blocked_ns = blocked_since(task, wait->time_ns - call->start_ns,
						       thread->sched.cpu_ns, thread->sched.runnable_ns);
	} else if (thread->in_earlier_call) {
		describe_earlier_call(wait, thread, task, &regs);
	} else {
		return 0;
	}
	describe_owner(&sleeper.registers.owner, task);
	sleeper.registers.ip = INSTRUCTION_POINTER(&regs);
	sleeper.registers.sp = STACK_POINTER(&regs);
	sleeper.registers.bp = FRAME_POINTER(&regs);
	sleeper.registers.thread_pointer = THREAD_POINTER(task);
	bpf_seq_write(context->meta->seq, &sleeper, sizeof(sleeper));
	return 0;
}
