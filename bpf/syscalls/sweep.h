/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The iterators that collect the calls of threads that have not flushed. calls.bpf.c explains how they share
 * a batch with its thread, and includes this last.
 */
#pragma once

/* A listing shows a call as unfinished once it has taken this long, which a person begins to notice. */
#define LONG_CALL_NS 30000000

/* Only one sweep runs at a time. */
static struct {
	struct batch header;
	u8 calls[BATCH_BYTES];
} copy;

/* The start of the thread's call in progress, if a listing should now be told of it; or else 0. */
static __always_inline u64 long_call_start_ns(struct thread *thread, union fill fill)
{
	const struct call *call = call_at(thread, fill.bytes);

	if (!is_listing || only_failures || !fill.open_bytes || !call)
		return 0;

	u64 start_ns = READ_ONCE(call->start_ns);

	if (READ_ONCE(call->end_ns) || start_ns == thread->announced_ns ||
	    start_ns + LONG_CALL_NS > bpf_ktime_get_ns())
		return 0;
	return start_ns;
}

static __always_inline int sweep(struct bpf_iter__task *context, bool take_open_call)
{
	struct seq_file *output = context->meta->seq;
	struct task_struct *task = context->task;
	struct thread *thread = task ? known_thread(task) : NULL;

	if (!thread || thread->role != ROLE_TRACED)
		return 0;
	/* Claim nothing that will not fit: the overflow makes the kernel offer this task again. */
	if (output->size - output->count <= sizeof(copy)) {
		bpf_seq_write(output, &copy, sizeof(copy));
		return 0;
	}

	u64 claim = READ_ONCE(thread->claim), taken = claim & CLAIM_TAKEN;

	memory_barrier();
	if (thread->exited)
		return 0;

	union fill fill = {.word = READ_ONCE(thread->fill.word)};

	memory_barrier();
	if (take_open_call)
		fill = with_open_call_closed(fill);

	u64 long_start_ns = long_call_start_ns(thread, fill);
	u64 open_bytes = long_start_ns ? fill.open_bytes : 0;
	u64 bytes = (fill.calls > taken || open_bytes ? fill.bytes : 0) + open_bytes;

	barrier_var(bytes);
	if (bytes > BATCH_BYTES)
		return 0;
	bpf_probe_read_kernel(&copy, sizeof(copy.header) + bytes, &thread->header);
	describe(&copy.header, thread, task);
	copy.header.bytes = bytes - open_bytes;
	copy.header.open_bytes = open_bytes;
	copy.header.skip = taken;
	copy.header.delivered += taken;
	copy.header.in_flight = fill.open_bytes ? fill.open_syscall : SYSCALL_NONE;

	u64 new_claim = bytes ? claim - taken + fill.calls : claim;

	/* A call that returned while it was being copied may have changed. */
	if (claim & CLAIM_FLUSHING || (open_bytes && long_call_start_ns(thread, fill) != long_start_ns) ||
	    __sync_val_compare_and_swap(&thread->claim, claim, new_claim) != claim) {
		copy.header.flags = BATCH_RACED;
		copy.header.bytes = copy.header.open_bytes = bytes = 0;
	} else if (open_bytes) {
		thread->announced_ns = long_start_ns;
	}
	bpf_seq_write(output, &copy, sizeof(copy.header) + bytes);
	return 0;
}

SEC("iter/task")
int cordon_sweep(struct bpf_iter__task *context)
{
	return sweep(context, false);
}

/* Runs once the syscall hooks are detached, when a call still in flight will never have its return recorded.
 */
SEC("iter/task")
int cordon_last(struct bpf_iter__task *context)
{
	return sweep(context, true);
}
