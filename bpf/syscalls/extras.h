/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Gathers what a listing shows of a call, beyond its record in the batch: strings, structures, and the names
 * of descriptors.
 *
 * User space gives each call a plan, which is a list of steps such as "copy the string at argument 1 on
 * entry". A call with no plan costs nothing here. What the steps gather may be far larger than a batch, and
 * most calls yield nothing. So it goes to the ring buffer at once, with the call's start time, by which user
 * space joins it to the call.
 *
 * BPF cannot wait for a page to be brought in. A step that could not read its memory on entry is run again at
 * the return, when the kernel has read that memory itself.
 *
 * calls.bpf.c includes this after its ring buffer, `cordon_batches`, and wake_flag().
 */
#pragma once

#include "arguments.h"

/* Past this backlog extras are dropped, so that they do not crowd out calls. 0 turns them off. */
const volatile u64 extras_backlog_bytes = 0;
/* In a listing, descriptors are named as they are used, and not only as they are made. */
const volatile bool is_listing = false;
/* A call is kept only if it fails. Nothing is gathered for it until then. */
const volatile bool only_failures = false;
const volatile struct plan plans[MOST_PLANS] = {};

#include "links.h"

#define ALL_STEPS ((1 << MOST_STEPS) - 1)

/* A moment lasts for 2^20 ns. */
#define MOMENT_BITS 20

#define MAX_ERRNO 4095
#define EINTR 4
/* The codes with which a call that a signal has interrupted asks to be restarted. */
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516

static __always_inline bool is_failure(s64 result)
{
	return result < 0 && result >= -MAX_ERRNO;
}

static __always_inline u8 time_of_return(s64 result)
{
	if (!is_failure(result))
		return AT_SUCCESS;
	if (result == -EINTR || (result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK))
		return AT_INTERRUPTION;
	return 0;
}

static __always_inline const volatile struct plan *plan_at(u64 index)
{
	barrier_var(index);
	return &plans[index & (MOST_PLANS - 1)];
}

/* Returns the index of the plan for the call's command. */
__noinline int choose_form(struct gathering *gathering, u32 index)
{
	const volatile struct plan *general = plan_at(index);

	if (!gathering)
		return 0;

	u32 command = argument_at(gathering, general->command_position) & general->command;
	u32 form_count = general->form_count;

	for (u32 form = 1; form <= MOST_FORMS && form <= form_count; form++) {
		if (plan_at(index + form)->command == command)
			return index + form;
	}
	return index;
}

/* A count in an argument is an `int`. One that is negative gives 0. */
static __always_inline u32 count_of(const struct gathering *gathering, const volatile struct step *step)
{
	u64 argument = argument_at(gathering, step->count_position);
	s32 count = 1;

	if (step->count == COUNT_IN_ARGUMENT || step->count == COUNT_BITS_IN_ARGUMENT)
		count = argument;
	else if (step->count == COUNT_IN_RESULT)
		count = gathering->result;
	else if (step->count == COUNT_BEHIND_ARGUMENT)
		bpf_probe_read_user(&count, sizeof(count), (void *)argument);
	return count > 0 ? count : 0;
}

static __always_inline u64 bytes_of(const struct gathering *gathering, const volatile struct step *step)
{
	u64 count = count_of(gathering, step);

	return step->count == COUNT_BITS_IN_ARGUMENT ? (count + 7) / 8 : count * step->unit_bytes;
}

/* Runs a step if it has one of `times`. Returns UNREAD or 0. */
__noinline int run_step(struct gathering *gathering, u32 plan, u64 index, u32 times)
{
	if (!gathering || index >= MOST_STEPS)
		return 0;

	const volatile struct step *step = &plan_at(plan)->steps[index];
	u32 position = step->position, kind = step->kind;
	u64 argument = argument_at(gathering, position);

	if (!(step->times & times))
		return 0;
	gathering->flags = times == AT_ENTRY ? 0 : ITEM_AT_RETURN;
	switch (kind) {
	case STEP_LINK_ARGUMENT:
		return add_link(gathering, argument);
	case STEP_LINK_RESULT:
		return add_link(gathering, gathering->result);
	case STEP_LINK_DIRECTORY:
		return add_link(gathering, AT_FDCWD);
	case STEP_LINK_INHERITED:
		return link_inherited(gathering);
	}
	if (!argument)
		return 0;
	switch (kind) {
	case STEP_MISSING_PATH:
		return gathering->lacks_path ? copy_string(gathering, position, step->most_bytes) : 0;
	case STEP_STRING:
		return copy_string(gathering, position, step->most_bytes);
	case STEP_STRINGS:
		return copy_strings(gathering, position);
	case STEP_STRING_COUNT:
		return count_strings(gathering, position);
	case STEP_BYTES:
		return copy_bytes(gathering, position, bytes_of(gathering, step), step->most_bytes);
	case STEP_MESSAGE:
	case STEP_ADDRESSED_MESSAGE:
		return copy_message(gathering, position, kind == STEP_ADDRESSED_MESSAGE);
	case STEP_LINK_POLLED:
		return link_array(gathering, argument, count_of(gathering, step), POLLFD_BYTES);
	case STEP_LINK_SELECTED:
		return link_set(gathering, argument, count_of(gathering, step));
	case STEP_LINK_PAIR:
		return link_array(gathering, argument, 2, sizeof(s32));
	}
	return 0;
}

/* `steps` has a bit for each step to run. Returns those that could not read their memory. */
__noinline int run_steps(struct gathering *gathering, u32 plan, u32 times, u32 steps)
{
	u32 step_count = plan_at(plan)->step_count;
	int unread = 0;

	if (!(plan_at(plan)->times & times))
		return 0;
	for (u32 index = 0; index < MOST_STEPS && index < step_count; index++) {
		if (steps >> index & 1)
			unread |= run_step(gathering, plan, index, times) << index;
	}
	return unread;
}

/* How many calls that take two paths have returned, as a rename does. */
static u64 renames;

static __always_inline void count_rename(const struct call *call)
{
	if (signature_of(call->syscall)->pointers[1].kind == POINTEE_PATH)
		__sync_fetch_and_add(&renames, 1);
}

static __always_inline bool lacks_path(const struct call *call)
{
	const volatile struct signature *signature = signature_of(call->syscall);

	return !call->pointee_size[0] ||
	       (signature->pointers[1].kind == POINTEE_PATH && !call->pointee_size[1]);
}

static __always_inline struct gathering *begin_gathering(u32 gatherer, const struct thread *thread)
{
	struct gathering *gathering = bpf_map_lookup_elem(&cordon_gathering, &gatherer);

	if (!gathering)
		return NULL;
	gathering->size = 0;
	gathering->flags = 0;
	gathering->moment = 0;
	gathering->has_overflowed = false;
	gathering->link_epoch = thread->link_epoch;
	return gathering;
}

/* The registers still have the arguments as a call returns, unless it is a successful execve. */
static __always_inline void note_call(struct gathering *gathering, u16 syscall, const struct pt_regs *regs,
				      s64 result)
{
	syscall_args(regs, syscall, gathering->arguments);
	gathering->result = result;
	gathering->pointer_bytes = syscall >> SYSCALL_NR_BITS == ABI_I386 ? sizeof(u32) : sizeof(u64);
}

/* Makes the thread send each link again, since user space may have missed some. */
static __always_inline void forget_links(struct thread *thread)
{
	thread->link_epoch++;
}

/* Returns the marks for the call. */
static __noinline u16 send_extras(struct thread *thread, struct gathering *gathering, u64 start_ns)
{
	u64 size = sizeof(gathering->header) + gathering->size;

	if (!gathering->size)
		return 0;

	u64 backlog = bpf_ringbuf_query(&cordon_batches, BPF_RB_AVAIL_DATA);
	u64 wake = wake_flag(backlog, size);

	gathering->header =
		(struct extras_header){RECORD_EXTRAS, thread->header.thread, start_ns, thread->header.tid};
	barrier_var(size);
	if (backlog > extras_backlog_bytes || size > sizeof(gathering->header) + sizeof(gathering->items) ||
	    bpf_ringbuf_output(&cordon_batches, &gathering->header, size, wake)) {
		forget_links(thread);
		return CALL_LOST_EXTRAS;
	}
	thread->header.extras_sent++;
	if (gathering->has_overflowed)
		forget_links(thread);
	return CALL_HAS_EXTRAS;
}

/* For a call that has a plan, once it has its start time. */
static __noinline void gather_at_entry(struct thread *thread, struct call *call, const struct pt_regs *regs)
{
	struct gathering *gathering = begin_gathering(GATHERER_ENTRY, thread);

	if (!gathering)
		return;
	note_call(gathering, call->syscall, regs, 0);
	/* A filter may leave the renames out. */
	if (!has_filter)
		gathering->moment = mixed(call->start_ns >> MOMENT_BITS, renames);
	gathering->lacks_path = lacks_path(call);

	u32 plan = choose_form(gathering, signature_of(call->syscall)->plan);

	thread->pending_steps = only_failures ? ALL_STEPS : run_steps(gathering, plan, AT_ENTRY, ALL_STEPS);
	if (thread->pending_steps || plan_at(plan)->times & ~AT_ENTRY) {
		thread->plan = plan;
		call->marks |= CALL_GATHERS_AT_RETURN;
	}
	call->marks |= send_extras(thread, gathering, call->start_ns);
}

/* For a call that is marked CALL_GATHERS_AT_RETURN, once it has its result. */
static __noinline void gather_at_return(struct thread *thread, struct call *call, const struct pt_regs *regs)
{
	struct gathering *gathering = begin_gathering(GATHERER_RETURN, thread);

	if (!gathering)
		return;
	note_call(gathering, call->syscall, regs, call->result);
	gathering->lacks_path = lacks_path(call);
	if (thread->pending_steps)
		run_steps(gathering, thread->plan, AT_ENTRY, thread->pending_steps);
	run_steps(gathering, thread->plan, time_of_return(call->result), ALL_STEPS);
	call->marks |= send_extras(thread, gathering, call->start_ns);
}

/* As a call that began before tracing did returns. User space has read its inputs. */
static __noinline void gather_after_earlier_call(struct thread *thread, const struct pt_regs *regs,
						 s64 result)
{
	struct gathering *gathering = begin_gathering(GATHERER_RETURN, thread);
	u16 syscall = syscall_id(bpf_get_current_task_btf(), SYSCALL_NUMBER(regs));
	u32 plan = signature_of(syscall)->plan;

	if (!gathering || !plan)
		return;
	note_call(gathering, syscall, regs, result);
	run_steps(gathering, choose_form(gathering, plan), time_of_return(result), ALL_STEPS);
	send_extras(thread, gathering, 0);
}

/*
 * As an execve succeeds. If its arguments could not be read on entry, their memory is gone by now, but the
 * new program has a copy on its stack.
 */
static __noinline void gather_at_exec(struct thread *thread, struct call *call,
				      const struct linux_binprm *program)
{
	struct gathering *gathering = begin_gathering(GATHERER_EXEC, thread);
	struct task_struct *task = bpf_get_current_task_btf();
	struct item *item = gathering ? next_item(gathering) : NULL;

	if (!item)
		return;

	u64 start = BPF_CORE_READ(task, mm, arg_start), size = BPF_CORE_READ(task, mm, arg_end) - start;
	bool is_script = BPF_CORE_READ(program, interp) != BPF_CORE_READ(program, filename);
	struct item header = {.kind = is_script ? ITEM_SCRIPT_ARGUMENTS : ITEM_PROGRAM_ARGUMENTS};

	if (size > MOST_STRINGS_BYTES) {
		size = MOST_STRINGS_BYTES;
		header.flags = ITEM_CUT;
	}
	header.size = size;
	barrier_var(size);
	if (size > MOST_STRINGS_BYTES || bpf_probe_read_user(contents(item), size, (void *)start))
		return;
	finish_item(gathering, item, header);
	call->marks |= send_extras(thread, gathering, call->start_ns);
}
