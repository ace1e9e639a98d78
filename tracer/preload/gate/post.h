/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What runs on every post. */
#pragma once

#include "gate.h"

#define DOUBLE_FRACTION_BITS 52
#define DOUBLE_EXPONENT_BIAS 1023

/*
 * Even the coarse clock costs as much as the rest of a post, so a busy thread reads it only every
 * few posts, and whenever cordon has written to the region's lease.
 */
static inline bool may_skip_check(struct thread *thread)
{
	return thread && --thread->posts_until_check >= 0 &&
	       thread->generation == pace_load(links_generation) &&
	       thread->last_lease_ns == pace_load(*thread->lease_ns);
}

/* NULL without memory. */
static inline struct thread *begin_post(void)
{
	struct thread *thread = this_thread;

	return LIKELY(may_skip_check(thread)) ? thread : check_thread();
}

static inline bool goes_on_the_wire(unsigned int opcode)
{
	return opcode != IBV_WR_LOCAL_INV && opcode != IBV_WR_BIND_MW;
}

static inline __u64 length_of(const struct ibv_sge *pieces, long count)
{
	__u64 length = 0;

	while (count-- > 0)
		length += pieces[count].length;
	return length;
}

/*
 * How many bits a length has, from the exponent of a double. The instruction that counts them is
 * slow on AMD.
 */
static inline __u64 size_class_of(__u64 length)
{
	union {
		double value;
		__u64 bits;
	} number = {(__s64)(2 * length + 1)};

	return (__u8)((number.bits >> DOUBLE_FRACTION_BITS) - DOUBLE_EXPONENT_BIAS);
}

/* The part of a key that distinguishes one QP's messages. */
static inline __u64 kind_of(unsigned int opcode, __u64 length)
{
	return size_class_of(length) << GATE_KEY_CLASS_SHIFT | (__u64)(__u8)opcode << GATE_KEY_OPCODE_SHIFT |
	       1ULL << GATE_KEY_USED_SHIFT;
}

static inline void add_to_cell(struct gate_cell *cell, __u64 bytes, __u64 messages)
{
	__atomic_store_n(&cell->bytes, cell->bytes + bytes, __ATOMIC_RELAXED);
	__atomic_store_n(&cell->messages, cell->messages + messages, __ATOMIC_RELEASE);
}

INLINE void count(struct thread *thread, unsigned int device, __u32 qp, __u64 kind, __u64 bytes,
		  __u64 messages)
{
	__u64 key = kind | (__u64)device << GATE_KEY_DEVICE_SHIFT | qp;
	/*
	 * Most posts are like the last, and the processor can then go ahead before the key is
	 * known.
	 */
	struct recent *recent = thread->last;

	if (UNLIKELY(recent->key != key)) {
		recent = thread->last = &thread->recent[scatter(key, RECENT_BITS)];
		if (UNLIKELY(recent->key != key))
			return count_slowly(thread, recent, key, bytes, messages);
	}
	if (recent->cells[DAEMON])
		add_to_cell(recent->cells[DAEMON], bytes, messages);
	if (UNLIKELY(recent->cells[RECORDER]))
		add_to_cell(recent->cells[RECORDER], bytes, messages);
}

static inline bool pay_from_credit(struct thread *thread, unsigned int device, __u64 bytes, __u64 messages)
{
	struct account *account = &thread->accounts[device];

	return pace_from_credit(account->pacer, &account->credit, bytes, messages);
}

/* Returns when this much may be sent. */
static inline void pay(struct thread *thread, unsigned int device, __u64 bytes, __u64 messages)
{
	if (UNLIKELY(!pay_from_credit(thread, device, bytes, messages)))
		wait_for_turn(thread, device, bytes, messages);
}

/* For what was paid for and then refused. */
static inline void refund(struct thread *thread, unsigned int device, __u64 bytes, __u64 messages)
{
	pace_refund(&thread->accounts[device].credit, bytes, messages);
}
