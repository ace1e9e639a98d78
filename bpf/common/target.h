/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Decides which threads belong to the target. Each object includes this after defining `struct thread`, its
 * per-thread state, with a `role` member, and then defines begin_thread(). The state is kept in task storage,
 * so it dies with its thread and a recycled tid inherits nothing.
 *
 * A command or a process is an inherited target: a thread is in it if it has state, which cordon_fork passes
 * on to every child. A command's first thread is cordon's own child, which is only armed until an execve
 * succeeds, so that the search of PATH is not counted. Running processes get their state from cordon_adopt.
 * Until it has reached them, cordon_fork knows them by their ancestry, so no child slips between the two.
 *
 * A cgroup is a place that threads enter and leave, so a thread is tested each time: it is in the target if
 * it is under the cgroup at that moment. The whole host is the same, with every thread in it but cordon's
 * own.
 */
#pragma once

#include "losses.h"
#include "task_ids.h"

enum role {
	ROLE_NONE,
	ROLE_ARMED, /* cordon's child, which becomes the command when an execve succeeds */
	ROLE_TRACED,
};

const volatile struct target_config target = {};

#include "named_processes.h"

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} cordon_threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} cordon_cgroup SEC(".maps");

static __always_inline void begin_thread(struct thread *thread, struct task_struct *task);

/* NULL unless the task has been followed. */
static __always_inline struct thread *known_thread(struct task_struct *task)
{
	return bpf_task_storage_get(&cordon_threads, task, 0, 0);
}

static __always_inline struct thread *follow(struct task_struct *task, enum role role)
{
	struct thread *thread =
		bpf_task_storage_get(&cordon_threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (thread && thread->role == ROLE_NONE) {
		begin_thread(thread, task);
		thread->role = role;
	}
	return thread;
}

/* Whether the target is a family of processes, rather than a place that threads enter and leave. */
static __always_inline bool target_is_inherited(void)
{
	return target.kind == TARGET_COMMAND || target.kind == TARGET_PROCESS;
}

static __always_inline bool current_is_in_place(struct task_struct *task)
{
	/* Tracing itself would feed cordon its own reads for ever. */
	if (task->tgid == own_tgid)
		return false;
	return target.kind == TARGET_ALL || bpf_current_task_under_cgroup(&cordon_cgroup, 0) == 1;
}

/* The state of the current task, if it is in the target. */
static __always_inline struct thread *current_thread(struct task_struct *task)
{
	if (target_is_inherited())
		return known_thread(task);
	if (!current_is_in_place(task))
		return NULL;

	struct thread *thread = follow(task, ROLE_TRACED);

	if (!thread)
		count_loss(LOSS_EVENTS, 1);
	return thread;
}

SEC("tp_btf/sched_process_fork")
int cordon_fork(u64 *args)
{
	struct task_struct *parent = (void *)args[0], *child = (void *)args[1];
	enum role role = ROLE_TRACED;

	if (parent->tgid == own_tgid) {
		if (target.kind != TARGET_COMMAND || child->tgid == own_tgid)
			return 0;
		role = ROLE_ARMED;
	} else if (!known_thread(parent)) {
		if (target.kind != TARGET_PROCESS || !is_in_named_family(parent->group_leader))
			return 0;
	}
	if (!follow(child, role))
		count_loss(LOSS_THREADS, 1);
	return 0;
}

/*
 * Runs before anything else is attached. For TARGET_PROCESS it runs again once cordon_fork is, and takes on
 * the threads that the target already has.
 */
SEC("iter/task")
int cordon_adopt(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	learn_own_ids();
	if (!task || target.kind != TARGET_PROCESS)
		return 0;
	learn_named_key(task->group_leader);
	if (is_in_named_family(task->group_leader) && !follow(task, ROLE_TRACED))
		count_loss(LOSS_THREADS, 1);
	return 0;
}

/* Writes the process id of each living thread of an inherited target. */
SEC("iter/task")
int cordon_census(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (!task || task->flags & PF_EXITING || !known_thread(task))
		return 0;

	u32 pid = visible_id(task->group_leader);

	bpf_seq_write(context->meta->seq, &pid, sizeof(pid));
	return 0;
}
