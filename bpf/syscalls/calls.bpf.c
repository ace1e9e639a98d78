// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Every call, batched per thread. A thread flushes its batch to the ring buffer when it is full and when the
 * thread exits. The iterator cordon_sweep, which user space runs four times a second, collects from threads
 * that do neither.
 *
 * A sweep races with the thread's own flush, and one word per thread, `claim`, settles it. A sweep copies the
 * batch and then claims its calls by compare-and-swap, which fails if a flush began meanwhile. A flush swaps
 * the number of claimed calls out, and passes it on as `skip`. The hot path takes no lock.
 *
 * Removing duplicates in user space would be simpler. But if the ring buffer then dropped a batch, the calls
 * that a sweep had already delivered from it would also be counted as lost. With the claim, received plus
 * lost equals issued.
 */
#include "arguments.h"
#include "scheduler.h"
#include "thread.h"

#include "target.h"

#define PROT_EXEC 4
#define MMAP_PROTECTION_ARG 2
#define MMAP_FD_ARG 4

const volatile u64 wake_bytes = 0;
const volatile u16 mmap_id = 0;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} cordon_batches SEC(".maps");

/* A wake-up costs as much as a dozen calls, so the reader gets one only as the backlog passes a mark. */
static __always_inline u64 wake_flag(u64 backlog, u64 size)
{
	bool wake = backlog / wake_bytes != (backlog + size + BPF_RINGBUF_HDR_SZ) / wake_bytes;

	return wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

#include "call_sites.h"
#include "extras.h"
#include "lifecycle.h"
#include "open_sockets.h"
#include "sleepers.h"

static __always_inline bool has_shifted_clocks(struct task_struct *task)
{
	if (!bpf_core_field_exists(struct time_namespace, offsets))
		return false;

	struct time_namespace *clocks = BPF_CORE_READ(task, nsproxy, time_ns);

	return BPF_CORE_READ(clocks, offsets.monotonic.tv_sec) ||
	       BPF_CORE_READ(clocks, offsets.boottime.tv_sec);
}

/* Reads what may change at exec. */
static __always_inline void identify(struct thread *thread, struct task_struct *task)
{
	thread->header.pid = visible_id(leader_of(task));
	thread->header.tid = visible_id(task);
	thread->standing_flags = (has_shifted_clocks(task) ? BATCH_SHIFTED_CLOCKS : 0) |
				 (kernel_counts_runnable(task) ? BATCH_HAS_RUNNABLE : 0);
}

static __always_inline void begin_thread(struct thread *thread, struct task_struct *task)
{
	start_counting(thread, task);
	identify(thread, task);
	thread->header.thread = task_key(task);
	thread->header.process = process_key(task);
	thread->header.parent = process_key(BPF_CORE_READ(task, real_parent));
	thread->header.born_ns = task->start_time;
	thread->unswept = !thread->header.tid;
}

/* Reads what may change at any time. */
static __always_inline void describe(struct batch *header, struct thread *thread, struct task_struct *task)
{
	struct task_struct *leader = leader_of(task);

	header->time_ns = bpf_ktime_get_ns();
	header->flags = thread->standing_flags;
	read_counters(&header->counters, task, &thread->base);
	bpf_core_read(header->comm, COMM_LEN, &leader->comm);
	bpf_core_read(header->thread_name, COMM_LEN, &task->comm);
}

static __always_inline union fill with_open_call_closed(union fill fill)
{
	u16 open_calls = fill.open_bytes ? 1 : 0;

	return (union fill){.bytes = fill.bytes + fill.open_bytes, .calls = fill.calls + open_calls};
}

/* Publishes to sweeps what has been written to the batch. */
static __always_inline void set_fill(struct thread *thread, union fill fill)
{
	memory_barrier();
	WRITE_ONCE(thread->fill.word, fill.word);
}

static __noinline void flush(struct thread *thread, u16 flags)
{
	struct task_struct *task = bpf_get_current_task_btf();
	union fill fill = with_open_call_closed(thread->fill);
	struct batch *header = &thread->header;
	u64 claim = __sync_lock_test_and_set(&thread->claim, CLAIM_FLUSHING);
	u64 taken = claim & CLAIM_TAKEN, size = sizeof(*header) + fill.bytes;

	describe(header, thread, task);
	if (flags & BATCH_EXITED)
		add_uncounted_cpu(thread, task);
	header->bytes = fill.bytes;
	header->skip = taken;
	header->in_flight = SYSCALL_NONE;
	header->flags |= flags;
	header->delivered += taken;

	u64 wake = wake_flag(bpf_ringbuf_query(&cordon_batches, BPF_RB_AVAIL_DATA), size);

	barrier_var(size);
	if (size > sizeof(*header) + BATCH_BYTES || bpf_ringbuf_output(&cordon_batches, header, size, wake)) {
		header->lost += fill.calls - taken;
		count_loss(LOSS_EVENTS, fill.calls - taken);
		forget_links(thread);
	} else {
		header->delivered += fill.calls - taken;
	}
	thread->exited = flags & BATCH_EXITED;
	set_fill(thread, (union fill){});
	memory_barrier();
	WRITE_ONCE(thread->claim, (claim & ~CLAIM_TAKEN) + CLAIM_EPOCH);
}

SEC("tp_btf/sys_enter")
int cordon_enter(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (has_filter && is_left_out(task, context[1], LEFT_OUT_AT_ENTRY)) {
		/* A thread that comes into a place is taken on even so, for its signals and its exit. */
		if (!target_is_inherited())
			current_thread(task);
		return 0;
	}

	struct thread *thread = current_thread(task);

	if (!thread) {
		if (target.kind == TARGET_CGROUP && (thread = known_thread(task)))
			thread->was_outside = true;
		return 0;
	}

	u16 syscall = syscall_id(task, context[1]);
	const volatile struct signature *signature = signature_of(syscall);
	u32 pointee_bytes = signature->pointee_bytes, register_bytes = signature->register_bytes;
	u32 most_bytes = sizeof(struct call) + register_bytes + pointee_bytes + sizeof(struct sleep);
	union fill fill = with_open_call_closed(thread->fill);

	if (fill.bytes + most_bytes > BATCH_BYTES || thread->was_outside) {
		flush(thread, 0);
		fill.word = 0;
		/* User space reads any rise in `lost` as a gap; the loss total is kept apart. */
		if (thread->was_outside) {
			thread->header.lost++;
			forget_links(thread);
		}
		thread->was_outside = false;
	}

	struct call *call = call_at(thread, fill.bytes);
	u64 args[ARG_SLOTS] = {};

	if (!call)
		return 0;
	syscall_args((void *)context[0], syscall, args + 1);
	call->end_ns = 0;
	keep_numbers(call, syscall, signature, args);
	call->marks = 0;
	call->sample =
		sample_backlog_bytes && !only_failures ? sample_call(thread, (void *)context[0], syscall) : 0;
	call->pointee_size[0] = call->pointee_size[1] = 0;
	fill.open_bytes = call->size = sizeof(*call);
	fill.open_syscall = syscall;
	if (register_bytes)
		fill.open_bytes = keep_registers(thread, fill.bytes, args);
	if (pointee_bytes)
		fill.open_bytes = keep_pointees(thread, fill.bytes, signature, args);
	if (scheduler_has_run(thread, task)) {
		read_scheduler(thread);
		thread->in_earlier_call = false;
	}
	call->start_ns = bpf_ktime_get_ns();
	if (extras_backlog_bytes && signature->plan)
		gather_at_entry(thread, call, (void *)context[0]);
	set_fill(thread, fill);
	return 0;
}

/* Puts a `struct sleep` behind the call at `offset`, if it slept. Returns the size of its record. */
static __noinline u16 keep_sleep(struct thread *thread, u64 offset, const struct pt_regs *regs)
{
	struct call *call = call_at(thread, offset);

	if (!call)
		return 0;

	u64 blocked_ns = measure_call(thread, bpf_get_current_task_btf(), call);

	if (!(call->marks & CALL_SLEPT))
		return call->size;

	u64 sampled_ns = sample_sleep(thread, regs, call, blocked_ns);
	u64 end = offset + call->size;

	barrier_var(end);
	if (end > BATCH_BYTES - sizeof(struct sleep))
		return call->size;
	*(struct sleep *)(thread->calls + end) = (struct sleep){blocked_ns, sampled_ns};
	return call->size += sizeof(struct sleep);
}

/* Stacks need the mappings of code, even where a listing leaves mmap out. */
static __always_inline void notice_mapping(struct task_struct *task, const struct pt_regs *regs, s64 result)
{
	u64 args[CALL_ARGUMENTS];

	if (syscall_id(task, SYSCALL_NUMBER(regs)) != mmap_id)
		return;
	syscall_args(regs, mmap_id, args);
	if (args[MMAP_PROTECTION_ARG] & PROT_EXEC && (s32)args[MMAP_FD_ARG] >= 0 && result > 0)
		report_mapping(result, false);
}

SEC("tp_btf/sys_exit")
int cordon_return(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct pt_regs *regs = (void *)context[0];

	if (has_filter && is_left_out(task, SYSCALL_NUMBER(regs), LEFT_OUT_AT_RETURN))
		return 0;

	struct thread *thread = known_thread(task);

	if (!thread)
		return 0;
	/* No call is open in a clone's child, after attaching mid-call, or when seccomp denied it. */
	if (!thread->fill.open_bytes) {
		if (extras_backlog_bytes && thread->in_earlier_call)
			gather_after_earlier_call(thread, regs, context[1]);
		if (thread->in_earlier_call)
			report_earlier_call(thread, regs, context[1]);
		if (has_filter)
			notice_mapping(task, regs, context[1]);
		return 0;
	}

	union fill fill = thread->fill;
	struct call *call = call_at(thread, fill.bytes);

	if (!call)
		return 0;
	if (only_failures && !is_failure(context[1])) {
		notice_mapping(task, regs, context[1]);
		thread->copies_at_return = false;
		fill.open_bytes = 0;
		set_fill(thread, fill);
		return 0;
	}
	call->end_ns = bpf_ktime_get_ns();
	call->result = context[1];
	if (is_listing)
		count_rename(call);
	if (only_failures && sample_backlog_bytes)
		call->sample = sample_call(thread, regs, call->syscall);
	if (thread->copies_at_return)
		fill.open_bytes = keep_late_pointees(thread, call, fill.bytes);
	if (extras_backlog_bytes && call->marks & CALL_GATHERS_AT_RETURN)
		gather_at_return(thread, call, regs);
	if (scheduler_has_run(thread, task))
		fill.open_bytes = keep_sleep(thread, fill.bytes, regs);
	/* mmap's signature puts its protection in fd2. */
	if (call->syscall == mmap_id && call->fd2 & PROT_EXEC && call->fd >= 0 && call->result > 0)
		report_mapping(call->result, false);
	set_fill(thread, thread->role == ROLE_ARMED ? (union fill){} : with_open_call_closed(fill));
	if (thread->unswept)
		flush(thread, 0);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int cordon_exec(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = known_thread(task);
	struct linux_binprm *program = (void *)context[2];

	if (!thread)
		return 0;
	thread->role = ROLE_TRACED;
	thread->last_exec_ns = bpf_ktime_get_ns();
	report_command_line(thread, task);
	identify(thread, task);
	__builtin_memset(thread->sites, 0, sizeof(thread->sites));
	thread->python_state = 0;
	report_program(task);
	forget_links(thread);

	union fill fill = thread->fill;
	struct call *call = call_at(thread, fill.bytes);

	if (!call || !fill.open_bytes)
		return 0;
	if (extras_backlog_bytes && thread->pending_steps && !only_failures)
		gather_at_exec(thread, call, program);
	thread->pending_steps = 0;
	if (!thread->copies_at_return)
		return 0;

	/* The memory that held the path is gone, but the kernel has a copy. */
	u64 offset = fill.bytes + head_bytes(call);

	thread->copies_at_return = false;
	barrier_var(offset);
	if (offset > BATCH_BYTES - PATH_BYTES)
		return 0;

	long length = bpf_probe_read_kernel_str(thread->calls + offset, PATH_BYTES, program->filename);

	call->pointee_size[0] = length > 0 && length < PATH_BYTES ? length : 0;
	fill.open_bytes = call->size = padded(head_bytes(call) + call->pointee_size[0]);
	set_fill(thread, fill);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int cordon_exit(u64 *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = known_thread(task);

	if (!thread || thread->role != ROLE_TRACED)
		return 0;
	report_ending(thread, task);
	flush(thread, BATCH_EXITED);
	return 0;
}

#include "sweep.h"
