/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Keeps the arguments that a call's signature names. Numbers go into the call's fields. What a pointer points
 * to, its pointee, is copied behind the call as it is, and user space decodes it: a path, a timeout, a socket
 * address and the like, but never a buffer of data.
 */
#pragma once

#include <linux/futex.h>

#include "thread.h"

/* A call's arguments lie at 1 to 6 of so many slots. Slot 0 stays 0, for the fields that it lacks. */
#define ARG_SLOTS 8
/* The mask is for the verifier. */
#define ARG(args, position) ((args)[(position) & (ARG_SLOTS - 1)])

#define FUTEX_OPERATION_ARG 2
/* FUTEX_LOCK_PI2, which older headers lack. */
#define FUTEX_LOCK_PI_BY_CLOCK 13

const volatile struct signature signatures[SYSCALL_IDS] = {};

/* A listing may want only some calls. Each entry has the bits of `enum left_out`. */
const volatile bool has_filter = false;
const volatile u8 left_out[SYSCALL_IDS] = {};

static __always_inline bool is_left_out(struct task_struct *task, long number, enum left_out hook)
{
	u64 syscall = syscall_id(task, number);

	barrier_var(syscall);
	return left_out[syscall & (SYSCALL_IDS - 1)] & hook;
}

static __always_inline const volatile struct signature *signature_of(u64 syscall)
{
	barrier_var(syscall);
	return &signatures[syscall & (SYSCALL_IDS - 1)];
}

static __always_inline void keep_numbers(struct call *call, u16 syscall,
					 const volatile struct signature *signature, const u64 *args)
{
	call->syscall = syscall;
	call->fd = ARG(args, signature->fd);
	call->fd2 = ARG(args, signature->fd2);
	call->len = ARG(args, signature->len);
	call->offset = ARG(args, signature->offset);
	call->flags = ARG(args, signature->flags);
}

/* Puts all the arguments behind the call at `offset`. Returns the size of its record. */
static __noinline u16 keep_registers(struct thread *thread, u64 offset, const u64 *args)
{
	barrier_var(offset);
	if (offset > BATCH_BYTES - sizeof(struct call) - REGISTER_BYTES)
		return sizeof(struct call);

	struct call *call = (void *)thread->calls + offset;

	__builtin_memcpy((u64 *)(call + 1), args + 1, REGISTER_BYTES);
	call->marks |= CALL_HAS_REGISTERS;
	return call->size = sizeof(*call) + REGISTER_BYTES;
}

/* The other operations leave a number in the place of the timeout, or nothing at all. */
static __always_inline bool futex_waits(u32 operation)
{
	u32 command = operation & FUTEX_CMD_MASK;

	return command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET || command == FUTEX_LOCK_PI ||
	       command == FUTEX_WAIT_REQUEUE_PI || command == FUTEX_LOCK_PI_BY_CLOCK;
}

/* Returns how many bytes to copy, where that is known before the call runs. */
static __noinline u32 pointee_size(u32 kind, u32 most, u64 next_arg, u32 futex_operation)
{
	u32 size = next_arg;

	if (kind == POINTEE_IF_ONE)
		return size == 1 ? most : 0;
	if (kind == POINTEE_IF_SIZE)
		return size == most ? most : 0;
	if (kind == POINTEE_IF_FUTEX_WAIT)
		return futex_waits(futex_operation) ? most : 0;
	if (kind == POINTEE_SIZED_BY_KERNEL)
		bpf_probe_read_user(&size, sizeof(size), (void *)next_arg);
	else if (kind != POINTEE_SIZED)
		return most;
	return size < most ? size : most;
}

/* Returns how many bytes it copied, or a negative number if they could not be read. */
static __noinline long copy_pointee(struct thread *thread, const struct pointee *pointee, u64 offset)
{
	const void *from = (void *)pointee->address;
	u64 size = pointee->size;

	barrier_var(offset);
	if (pointee->kind == POINTEE_PATH) {
		if (offset > BATCH_BYTES - PATH_BYTES)
			return 0;

		long length = bpf_probe_read_user_str(thread->calls + offset, PATH_BYTES, from);

		/* A path that may have been cut is unknown, rather than mistaken for another. */
		return length == PATH_BYTES ? 0 : length;
	}
	if (pointee->kind == POINTEE_SIZED_BY_KERNEL) {
		u32 written = 0;

		bpf_probe_read_user(&written, sizeof(written), (void *)pointee->size_address);
		/* The kernel gives the whole size even of an address that it had to cut. */
		size = written <= size ? written : 0;
	}
	if (!size)
		return 0;
	barrier_var(offset);
	barrier_var(size);
	if (offset > BATCH_BYTES - POINTEE_BYTES || size > POINTEE_BYTES)
		return 0;
	return bpf_probe_read_user(thread->calls + offset, size, from) ?: size;
}

/* Copies the pointees of the call that starts at `offset`, and returns the size of the whole record. */
static __noinline u16 copy_pointees(struct thread *thread, u64 offset)
{
	struct call *call = call_at(thread, offset);

	if (!call)
		return 0;

	u64 size = head_bytes(call);

#pragma unroll
	for (int i = 0; i < 2; i++) {
		const struct pointee *pointee = &thread->pointees[i];
		long length = pointee->address ? copy_pointee(thread, pointee, offset + size) : 0;

		if (length < 0) {
			thread->copies_at_return = true;
			length = 0;
		}
		call->pointee_size[i] = length;
		size += length;
	}
	return call->size = padded(size);
}

/* As the call at `offset` is entered. Returns the size of its record. */
static __noinline u16 keep_pointees(struct thread *thread, u64 offset,
				    const volatile struct signature *signature, const u64 *args)
{
	struct call *call = call_at(thread, offset);

	if (!call)
		return 0;
#pragma unroll
	for (int i = 0; i < 2; i++) {
		const volatile struct pointer_argument *pointer = &signature->pointers[i];
		struct pointee *pointee = &thread->pointees[i];

		pointee->kind = pointer->kind;
		pointee->address = ARG(args, pointer->position);
		if (!pointee->address) {
			call->marks |= CALL_NULL_POINTER << i;
			continue;
		}
		pointee->size_address = ARG(args, pointer->position + 1);
		pointee->size = pointee_size(pointer->kind, pointer->size, pointee->size_address,
					     args[FUTEX_OPERATION_ARG]);
	}
	thread->copies_at_return = signature->copy_time == COPY_AT_SUCCESS;
	return thread->copies_at_return ? call->size : copy_pointees(thread, offset);
}

/* As the call at `offset` returns, if `copies_at_return`. Returns the size of its record. */
static __always_inline u16 keep_late_pointees(struct thread *thread, const struct call *call, u64 offset)
{
	u8 copy_time = signature_of(call->syscall)->copy_time;
	bool is_due = copy_time == COPY_AT_ENTRY || (copy_time == COPY_AT_SUCCESS && call->result >= 0);
	u16 size = is_due ? copy_pointees(thread, offset) : call->size;

	thread->copies_at_return = false;
	return size;
}
