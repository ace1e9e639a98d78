/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The two ways to name a task to user space. An id is the number that cordon's own PID namespace gives it,
 * as `ps` would show it there. A key joins the kernel's id to the start time, so no later task has the same.
 */
#pragma once

#include "kernel.h"

/* Set by learn_own_ids(). */
static int own_tgid;
static u32 own_pid_level;
static u64 own_pid_namespace;

static __always_inline struct upid *upid_at(struct pid *pid, u32 level)
{
	return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

/* The task's id as the PID namespace at this level numbers it, or 0 if it is outside. */
static __always_inline u32 id_in_namespace(struct task_struct *task, u32 level, u64 namespace)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *upid = upid_at(pid, level);

	if (BPF_CORE_READ(pid, level) < level || (u64)BPF_CORE_READ(upid, ns) != namespace)
		return 0;
	return BPF_CORE_READ(upid, nr);
}

/* The same, in cordon's own. */
static __always_inline u32 visible_id(struct task_struct *task)
{
	return id_in_namespace(task, own_pid_level, own_pid_namespace);
}

/* Only for an iterator, which runs in the context of the process that reads it: cordon. */
static __always_inline void learn_own_ids(void)
{
	if (own_tgid)
		return;

	struct task_struct *self = bpf_get_current_task_btf();
	struct pid *pid = BPF_CORE_READ(self, thread_pid);

	own_pid_level = BPF_CORE_READ(pid, level);
	struct upid *upid = upid_at(pid, own_pid_level);

	own_pid_namespace = (u64)BPF_CORE_READ(upid, ns);
	own_tgid = self->tgid;
}

static __always_inline u64 task_key(struct task_struct *task)
{
	return task->start_time << PID_BITS | task->pid;
}

/*
 * Pointers are followed with BPF_CORE_READ() wherever a call does not pay for it. For a plain `->`, the
 * verifier searches all the kernel's types several times on each path, which delays cordon's start.
 */
static __always_inline struct task_struct *leader_of(struct task_struct *task)
{
	return BPF_CORE_READ(task, group_leader);
}

static __always_inline u64 leader_key(struct task_struct *leader)
{
	return BPF_CORE_READ(leader, start_time) << PID_BITS | BPF_CORE_READ(leader, tgid);
}

static __always_inline u64 process_key(struct task_struct *task)
{
	return leader_key(leader_of(task));
}

static __always_inline void describe_owner(struct owner *owner, struct task_struct *task)
{
	struct task_struct *parent = BPF_CORE_READ(task, real_parent, group_leader);

	owner->process = process_key(task);
	owner->parent = leader_key(parent);
	owner->pid = visible_id(leader_of(task));
	owner->parent_pid = visible_id(parent);
}
