/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Works out how long a thread was asleep from what the scheduler counts anyway. A hook on context switches
 * would be simpler, but every process on the host would pay for it.
 *
 * The scheduler counts a thread's time on a CPU and its time waiting for one. It adds to the first only at
 * ticks and switches, so that count is up to a tick behind, which is far longer than most sleeps. But it also
 * notes when it last did so. That time, less the two counts, stands still while the thread runs or waits for
 * a CPU, and advances while it sleeps. This is the thread's sleep clock, and a call's blocked time is how far
 * it has moved, however often the call slept and worked in between.
 *
 * The noted time changes with every switch, so a call has only to compare it with the last reading.
 */
#pragma once

#include "thread.h"

/* At the lowest tick rate, 100 Hz. */
#define LONGEST_TICK_NS 10000000

static __always_inline bool kernel_counts_runnable(struct task_struct *task)
{
	return bpf_core_field_exists(task->sched_info.run_delay);
}

static __always_inline u64 runnable_ns(struct task_struct *task)
{
	return kernel_counts_runnable(task) ? task->sched_info.run_delay : 0;
}

/* A thread points to its run queue only on a kernel with CONFIG_FAIR_GROUP_SCHED. */
static __always_inline bool has_sleep_clock(struct task_struct *task)
{
	return bpf_core_field_exists(task->se.cfs_rq) && bpf_core_field_exists(struct cfs_rq, rq);
}

static __always_inline s64 clamp(s64 value, s64 most)
{
	if (value > most)
		value = most;
	return value > 0 ? value : 0;
}

/*
 * The noted time is on a clock that leaves out what interrupts and the hypervisor have taken from that CPU.
 * Adding this gives one that all CPUs share.
 */
static __always_inline u64 time_taken_from_cpu(struct task_struct *task)
{
	if (!has_sleep_clock(task))
		return 0;

	struct cfs_rq *queue = task->se.cfs_rq;
	struct rq *cpu = BPF_CORE_READ(queue, rq);

	return BPF_CORE_READ(cpu, clock) - BPF_CORE_READ(cpu, clock_task);
}

static __always_inline bool scheduler_has_run(const struct thread *thread, struct task_struct *task)
{
	return task->se.exec_start != thread->sched.updated_ns;
}

/* For the current thread. */
static __noinline void read_scheduler(struct thread *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct sched_reading *reading = &thread->sched;
	bool is_first = !reading->updated_ns;

	/* A tick may come between the two. */
	for (int attempt = 0; attempt < 2; attempt++) {
		reading->updated_ns = task->se.exec_start;
		memory_barrier();
		reading->cpu_ns = task->se.sum_exec_runtime;
		memory_barrier();
		if (!scheduler_has_run(thread, task))
			break;
	}
	reading->runnable_ns = runnable_ns(task);
	reading->sleep_clock_ns =
		reading->updated_ns + time_taken_from_cpu(task) - reading->cpu_ns - reading->runnable_ns;
	reading->sleeps = task->nvcsw;
	reading->preemptions = task->nivcsw;
	if (is_first)
		thread->first_sleep_clock_ns = reading->sleep_clock_ns;
}

/* Marks a call of the current thread that has just returned, and returns how long it was asleep. */
static __always_inline u64 measure_call(struct thread *thread, struct task_struct *task, struct call *call)
{
	const struct sched_reading before = thread->sched, *now = &thread->sched;

	read_scheduler(thread);
	if (now->sleeps == before.sleeps) {
		if (now->preemptions != before.preemptions)
			call->marks |= CALL_PREEMPTED;
		return 0;
	}
	call->marks |= CALL_SLEPT;

	/* The bound holds even on a machine whose CPUs' clocks disagree. */
	s64 most_ns = call->end_ns - call->start_ns - (now->runnable_ns - before.runnable_ns);

	return clamp(has_sleep_clock(task) ? now->sleep_clock_ns - before.sleep_clock_ns : most_ns, most_ns);
}

/* For any thread, from the counts alone. It may be short by up to a tick. */
static __always_inline u64 blocked_since(struct task_struct *task, s64 elapsed_ns, u64 cpu_before_ns,
					 u64 runnable_before_ns)
{
	u64 awake_ns = task->se.sum_exec_runtime - cpu_before_ns + runnable_ns(task) - runnable_before_ns;

	return clamp(elapsed_ns - awake_ns, elapsed_ns);
}

/* What has been counted since `base`. */
static __always_inline void read_counters(struct thread_counters *counters, struct task_struct *task,
					  const struct thread_counters *base)
{
	counters->cpu_ns = task->se.sum_exec_runtime - base->cpu_ns;
	counters->runnable_ns = runnable_ns(task) - base->runnable_ns;
	counters->user_ns = task->utime - base->user_ns;
	counters->system_ns = task->stime - base->system_ns;
	counters->minor_faults = task->min_flt - base->minor_faults;
	counters->major_faults = task->maj_flt - base->major_faults;
}

static __always_inline void start_counting(struct thread *thread, struct task_struct *task)
{
	const struct thread_counters zero = {};

	read_counters(&thread->base, task, &zero);
	thread->header.counted_from_ns = bpf_ktime_get_ns();
}

/*
 * Adds to the header of the current thread the CPU time that the scheduler has yet to count, which can be
 * all that a brief process has used. It is what sleeping and waiting leave of the thread's life.
 */
static __always_inline void add_uncounted_cpu(struct thread *thread, struct task_struct *task)
{
	struct batch *header = &thread->header;

	/* The sleep clock of an older thread was not read when its counting began. */
	if (thread->predates_run || !has_sleep_clock(task))
		return;
	read_scheduler(thread);

	u64 asleep_ns = thread->sched.sleep_clock_ns - thread->first_sleep_clock_ns;
	u64 known_ns = asleep_ns + header->counters.runnable_ns + header->counters.cpu_ns;

	header->counters.cpu_ns +=
		clamp(header->time_ns - header->counted_from_ns - known_ns, LONGEST_TICK_NS);
}
