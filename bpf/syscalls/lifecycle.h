/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What happens to a thread between its calls: a signal, a new program, and its end. Each goes straight to the
 * ring buffer, and user space puts it in its place among the calls.
 *
 * strace sees every signal as a thread takes it, because the kernel takes no short cuts for a process under
 * ptrace. For any other process it takes two, and neither passes the tracepoint signal_deliver. It discards a
 * signal that would be ignored. And if a signal would kill the process without a core dump, it wakes every
 * thread with SIGKILL instead. Both are therefore reported from signal_generate, which runs in the sender, or
 * in an interrupt.
 *
 * calls.bpf.c includes this after call_sites.h.
 */
#pragma once

#define SIGKILL 9
#define SIGCHLD 17
#define SIGCONT 18
#define SIGSTOP 19
#define SIGTSTP 20
#define SIGTTIN 21
#define SIGTTOU 22
#define SIGURG 23
#define SIGWINCH 28
#define SIGNAL_COUNT 64

#define SIGNAL_BIT(number) (1ull << ((number) - 1))
#define STOP_BY_DEFAULT                                                                                      \
	(SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))
#define IGNORED_BY_DEFAULT                                                                                   \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))

#define SIG_DFL NULL
#define SI_KERNEL 0x80
/* What the kernel passes in place of a siginfo, for a signal from the current task and for its own. */
#define SEND_SIG_NOINFO 0
#define SEND_SIG_PRIV 1
/* What became of a signal that was generated. */
#define TRACE_SIGNAL_DELIVERED 0
#define TRACE_SIGNAL_IGNORED 1

/*
 * Signals of one number are reported at most this often, on average, so that a storm of one hides no other.
 * 0 sets no limit.
 */
const volatile u64 signal_interval_ns = 0;
/* So many may come at once, which is more than most programs get in their life. */
#define SIGNAL_BURST 10000

/* When each signal's reports will have been paid for. A lost update only lets one more through. */
static u64 signal_paid_ns[SIGNAL_COUNT];

static __always_inline void fill_header(struct lifecycle_header *header, u64 kind, struct thread *thread)
{
	header->kind = kind;
	header->thread = thread->header.thread;
	header->process = thread->header.process;
	header->time_ns = bpf_ktime_get_ns();
	header->tid = thread->header.tid;
	header->is_in_call = thread->fill.open_bytes || thread->in_earlier_call;
}

static __always_inline u64 ring_backlog(void)
{
	return bpf_ringbuf_query(&cordon_batches, BPF_RB_AVAIL_DATA);
}

/* Half of the ring buffer is kept for calls, and for what says how a process died. */
static __always_inline bool ring_is_crowded(void)
{
	return ring_backlog() > bpf_ringbuf_query(&cordon_batches, BPF_RB_RING_SIZE) / 2;
}

static __always_inline bool signal_is_within_rate(u32 number, u64 now_ns)
{
	u64 index = number - 1;

	barrier_var(index);

	u64 *paid_ns = &signal_paid_ns[index & (SIGNAL_COUNT - 1)];
	u64 owed_ns = debt_ns(*paid_ns, now_ns);

	if (owed_ns > signal_interval_ns * SIGNAL_BURST)
		return false;
	*paid_ns = now_ns + owed_ns + signal_interval_ns;
	return true;
}

/* The sender's pid as the receiver numbers it, and its uid, which is how a siginfo's union begins. */
static __always_inline u64 sender_ids(struct task_struct *receiver)
{
	struct task_struct *sender = bpf_get_current_task_btf();
	struct pid *pid = BPF_CORE_READ(receiver, thread_pid);
	u32 level = BPF_CORE_READ(pid, level);
	struct upid *upid = upid_at(pid, level);
	u64 uid = BPF_CORE_READ(sender, real_cred, uid.val);

	return uid << 32 | id_in_namespace(sender->group_leader, level, (u64)BPF_CORE_READ(upid, ns));
}

enum signal_effect {
	EFFECT_NONE,
	EFFECT_STOP,
	EFFECT_DEATH,
};

static __always_inline struct thread *traced_thread(struct task_struct *task)
{
	struct thread *thread = known_thread(task);

	return thread && thread->role == ROLE_TRACED && !thread->was_outside ? thread : NULL;
}

/* The record has its header. `info` is the address of the tracepoint's argument. */
static __always_inline void report_signal(struct signal_record *record, struct task_struct *receiver,
					  u32 number, const u64 *info, enum signal_effect effect)
{
	u64 address = 0;

	if (effect != EFFECT_DEATH &&
	    (ring_is_crowded() || !signal_is_within_rate(number, record->header.time_ns))) {
		count_loss(LOSS_SIGNALS, 1);
		return;
	}
	/* As a number, since the verifier would take a pointer for valid and drop the comparisons. */
	bpf_probe_read_kernel(&address, sizeof(address), info);
	if (address == SEND_SIG_NOINFO)
		record->info.fields[0] = sender_ids(receiver);
	else if (address == SEND_SIG_PRIV)
		record->info.code = SI_KERNEL;
	else
		bpf_probe_read_kernel(&record->info, sizeof(record->info), (void *)address);
	record->info.number = number;
	record->stops_process = effect == EFFECT_STOP;
	if (bpf_ringbuf_output(&cordon_batches, record, sizeof(*record),
			       wake_flag(ring_backlog(), sizeof(*record))))
		count_loss(LOSS_SIGNALS, 1);
}

/* No thread takes SIGKILL as strace sees it: there is only its end. */
SEC("tp_btf/signal_deliver")
int cordon_deliver(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = traced_thread(task);
	u32 number = context[0];
	struct k_sigaction *action = (void *)context[2];
	enum signal_effect effect = EFFECT_NONE;
	struct signal_record record = {};

	if (!thread || number == SIGKILL)
		return 0;
	if (action->sa.sa_handler == SIG_DFL && !(SIGNAL_BIT(number) & IGNORED_BY_DEFAULT))
		effect = SIGNAL_BIT(number) & STOP_BY_DEFAULT ? EFFECT_STOP : EFFECT_DEATH;
	fill_header(&record.header, RECORD_SIGNAL, thread);
	report_signal(&record, task, number, &context[1], effect);
	return 0;
}

/* The verifier does not vouch for this task, so its state is out of reach. */
static __always_inline void redirect(struct lifecycle_header *header, struct task_struct *task)
{
	header->thread = BPF_CORE_READ(task, start_time) << PID_BITS | BPF_CORE_READ(task, pid);
	header->tid = visible_id(task);
	header->is_in_call = true;
}

SEC("tp_btf/signal_generate")
int cordon_generate(u64 *context)
{
	struct task_struct *task = (void *)context[2];
	struct thread *thread = traced_thread(task);
	u32 number = context[0], result = context[4];
	struct signal_record record = {};

	if (!thread || number == SIGKILL)
		return 0;

	struct signal_struct *group = task->signal;
	bool is_dying = group->flags & SIGNAL_GROUP_EXIT;
	bool is_ignored = !is_dying && result == TRACE_SIGNAL_IGNORED && !(task->flags & PF_EXITING);
	bool is_fatal = is_dying && result == TRACE_SIGNAL_DELIVERED && group->group_exit_code == number;

	if (!is_ignored && !is_fatal)
		return 0;
	fill_header(&record.header, RECORD_SIGNAL, thread);
	/* If the thread that was named cannot take the signal, the kernel has chosen another. */
	if (is_fatal && (task->flags & PF_EXITING || task->blocked.sig[0] & SIGNAL_BIT(number)))
		redirect(&record.header, BPF_CORE_READ(group, curr_target));
	report_signal(&record, task, number, &context[1], is_fatal ? EFFECT_DEATH : EFFECT_NONE);
	return 0;
}

/* The kernel has just written the arguments to the new stack, so they are in memory. */
static __always_inline void report_command_line(struct thread *thread, struct task_struct *task)
{
	u64 start = BPF_CORE_READ(task, mm, arg_start), size = BPF_CORE_READ(task, mm, arg_end) - start;
	struct command_record *record = NULL;

	if (thread->was_outside)
		return;
	if (!ring_is_crowded())
		record = bpf_ringbuf_reserve(&cordon_batches, sizeof(*record), 0);
	if (!record) {
		count_loss(LOSS_COMMAND_LINES, 1);
		return;
	}
	fill_header(&record->header, RECORD_COMMAND_LINE, thread);
	record->is_cut = size > COMMAND_LINE_BYTES;
	barrier_var(size);
	if (size > COMMAND_LINE_BYTES)
		size = COMMAND_LINE_BYTES;
	record->size = bpf_probe_read_user(record->text, size, (void *)start) ? 0 : size;
	bpf_ringbuf_submit(record, wake_flag(ring_backlog() - sizeof(*record), sizeof(*record)));
}

/*
 * The time is read before the status. So the thread that ends last has seen any exit_group or fatal signal,
 * and its status is the process's.
 */
static __always_inline void report_ending(struct thread *thread, struct task_struct *task)
{
	struct signal_struct *group = task->signal;
	struct ending_record record = {};

	fill_header(&record.header, RECORD_ENDING, thread);
	if (group->flags & SIGNAL_GROUP_EXIT) {
		record.wait_status = group->group_exit_code;
	} else {
		record.wait_status = task->exit_code;
		if (task->pid == task->tgid && bpf_core_field_exists(group->group_exec_task)) {
			struct task_struct *successor = BPF_CORE_READ(group, group_exec_task);

			record.superseded_by = successor ? visible_id(successor) : 0;
		}
	}
	if (bpf_ringbuf_output(&cordon_batches, &record, sizeof(record),
			       wake_flag(ring_backlog(), sizeof(record))))
		count_loss(LOSS_ENDINGS, 1);
}
