// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Checks programs by uprobes: their pthread locks, and the functions that rules name. */
#include "state.h"

struct thread {
	u64 key;
	u32 role;
	u32 tid;
	u32 slots_in_use;
	u64 entered_at_ns; /* of its last call that takes a lock */
	u64 asked_at_ns;   /* 0 unless it would wait for ever for the lock that it last asked for */
	u64 wait_start_ns; /* 0 unless the lock that it asks for was held */
	struct holds holds;
	struct open_calls calls;
};

#include "target.h"
#include "counts.h"
#include "user_locks.h"

#define PROT_EXEC 4

const volatile u16 mmap_id = 0;

static __always_inline void begin_thread(struct thread *thread, struct task_struct *task)
{
	thread->key = task_key(task);
	thread->tid = visible_id(task) ?: task->pid;
	renumber(&thread->holds);
}

static __always_inline int count(struct pt_regs *regs)
{
	struct thread *thread = traced_thread();
	u64 hook = bpf_get_attach_cookie(regs);
	struct lock_info object = {.address = counted_object(regs, hook)};

	/*
	 * The kernel runs every process's return probes on a function, whichever process returns.
	 */
	if (!thread || (hook >> COUNT_PID_SHIFT &&
			hook >> COUNT_PID_SHIFT != visible_id(bpf_get_current_task_btf()->group_leader)))
		return 0;
	hook = with_nesting(&thread->calls, hook, regs->sp, object.address);
	if (hook & COUNT_ENTRY_ONLY)
		return 0;
	object.stack = copy_stack(thread, SLOT_NOW, regs);
	send_event(thread, LOCK_EVENT_COUNTED, hook, &object, NULL);
	return 0;
}

SEC("uprobe")
int cordon_count(struct pt_regs *regs)
{
	return count(regs);
}

SEC("uretprobe")
int cordon_counted(struct pt_regs *regs)
{
	return count(regs);
}

SEC("tp_btf/sys_exit")
int cordon_mapped(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct pt_regs *regs = (void *)context[0];

	if (syscall_id(task, regs->orig_ax) == mmap_id && FUNCTION_ARG3(regs) & PROT_EXEC &&
	    (s64)context[1] > 0 && traced_thread())
		report_mapping(context[1], false);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int cordon_exec(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = current_thread(task);

	if (!thread)
		return 0;
	leave_holds(thread, false);
	begin_thread(thread, task);
	thread->role = ROLE_TRACED;
	thread->calls.depth = thread->calls.constructor_sp = 0;
	send_plain(LOCK_EVENT_PROCESS, STARTED_BY_EXEC);
	report_program(task);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int cordon_exit(u64 *context)
{
	struct signal_struct *group = bpf_get_current_task_btf()->signal;
	struct thread *thread = traced_thread();
	bool is_last = !group->live.counter;

	if (!thread)
		return 0;
	leave_holds(thread, !is_last && !(group->flags & SIGNAL_GROUP_EXIT) &&
				    !BPF_CORE_READ(group, group_exec_task));
	send_plain(is_last ? LOCK_EVENT_PROCESS_END : LOCK_EVENT_THREAD_END, group->group_exit_code);
	return 0;
}

/* Writes an event, the holds and the stacks of each thread that has waited a second for a lock. */
SEC("iter/task")
int cordon_stuck(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct thread *thread = task && are_locks_watched() ? known_thread(task) : NULL;
	struct lock_info *wanted = thread ? innermost_hold(&thread->holds) : NULL;
	struct probe_event head = {};

	if (!wanted || !(wanted->flags & LOCK_TENTATIVE) || !thread->asked_at_ns ||
	    bpf_ktime_get_ns() - thread->asked_at_ns < SECOND_NS)
		return 0;

	u64 size = (READ_ONCE(thread->holds.depth) - 1ULL) % MAX_HELD * sizeof(*wanted);

	fill_event(&head, task, LOCK_EVENT_STUCK, 0, wanted, size);
	bpf_seq_write(context->meta->seq, &head, sizeof(head));
	bpf_seq_write(context->meta->seq, thread->holds.held, size);
	for (int slot = 0; slot < STACK_SLOTS; slot++)
		bpf_seq_write(context->meta->seq, copy_at(thread, slot) ?: &blank_copy, sizeof(blank_copy));
	return 0;
}
