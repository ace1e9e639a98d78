// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Programs' sends on Soft-RoCE, by kprobes. A program writes its work requests straight into the send queue
 * and then rings rxe_post_send() with no list, so the lengths come from walking that queue. Only accepted
 * requests are ever in it.
 */
#include "qp_message.h"
#include "soft_roce_route.h"

#define IB_QPS_RTS 3
#define CURSOR_RETRIES 4

/* Gates report what was posted before the probe, so no request from then may be counted here. */
const volatile bool skips_outstanding = false;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

enum ib_qp_state {
	IB_QPS_RESET
};

struct ib_qp_attr {
	enum ib_qp_state qp_state;
};

struct rxe_queue_buf {
	u32 producer_index;
	u32 consumer_index;
	u8 data[];
};

struct rxe_queue {
	struct rxe_queue_buf *buf;
	unsigned int log2_elem_size;
	u32 index_mask;
};

struct rxe_sq {
	struct rxe_queue *queue;
};

struct rxe_qp {
	struct ib_qp ibqp;
	struct ib_qp_attr attr;
	struct rxe_sq sq;
	struct rxe_av pri_av;
};

struct rxe_send_wr {
	u32 opcode;
};

struct rxe_dma_info {
	u32 length;
};

struct rxe_send_wqe {
	struct rxe_send_wr wr;
	struct rxe_dma_info dma;
};

#pragma clang attribute pop

struct walk {
	struct message message;
	void *slots;
	u32 first;
	u32 mask;
	u32 slot_shift;
};

static __always_inline struct rxe_qp *rxe_qp_of(u64 ib_qp)
{
	return (void *)ib_qp - bpf_core_field_offset(struct rxe_qp, ibqp);
}

static long count_slot(u32 index, struct walk *walk)
{
	struct rxe_send_wqe *request =
		walk->slots + ((u64)((walk->first + index) & walk->mask) << walk->slot_shift);

	walk->message.opcode = BPF_CORE_READ(request, wr.opcode);
	walk->message.length = BPF_CORE_READ(request, dma.length);
	count_message(&walk->message);
	return 0;
}

/* Each read of the driver's memory is a helper call, so a doorbell repeats none that it need not. */
static __noinline struct queue_pair *learn_send_queue(u64 ib_qp)
{
	struct rxe_qp *qp = rxe_qp_of(ib_qp);

	if (!BPF_CORE_READ(qp, ibqp.uobject))
		return NULL;

	struct rxe_queue *queue = BPF_CORE_READ(qp, sq.queue);
	struct rxe_queue_buf *ring = BPF_CORE_READ(queue, buf);
	/* For a queue pair older than the probe, counting starts with what is still outstanding. */
	u32 first = BPF_CORE_READ(ring, consumer_index), end = BPF_CORE_READ(ring, producer_index);

	/* Only the last request is sure to be this doorbell's. */
	if (skips_outstanding && first != end)
		first = end - 1;

	struct queue_pair *known = queue_pair_at(ib_qp, first);

	if (!known) {
		count_loss(LOSS_EVENTS, 1);
		return NULL;
	}

	struct message message = message_on((void *)ib_qp, known);

	known->device_name = (u64)message.device;
	known->number = message.qp_number;
	known->type = message.qp_type;
	known->mask = BPF_CORE_READ(queue, index_mask);
	known->slot_shift = BPF_CORE_READ(queue, log2_elem_size);
	/* Last, for a thread that rings at the same time. */
	__sync_lock_test_and_set(&known->ring, (u64)ring);
	return known;
}

/* Counts the requests added since the last doorbell, or passes over them for a sender outside the target. */
static __always_inline void walk_send_queue(u64 ib_qp, struct queue_pair *known)
{
	struct rxe_queue_buf *ring = (void *)known->ring;
	u64 first = 0, end = 0;

	/* Threads may ring together; the swap gives each slot to one of them. */
	for (int tries = 0;; tries++) {
		if (tries == CURSOR_RETRIES)
			return;
		first = READ_ONCE(known->cursor);
		end = BPF_CORE_READ(ring, producer_index);
		if (__sync_val_compare_and_swap(&known->cursor, first, end) == first)
			break;
	}
	if (!sender_is_in_target(false))
		return;

	struct walk walk = {
		.message = {.qp_address = ib_qp,
			    .qp_generation = known->generation,
			    .device = (void *)known->device_name,
			    .peer_gid = PEER_GID_OF(rxe_qp_of(ib_qp)),
			    .qp_number = known->number,
			    .qp_type = known->type},
		.slots = (void *)ring + bpf_core_field_offset(struct rxe_queue_buf, data),
		.first = first,
		.mask = known->mask,
		.slot_shift = known->slot_shift,
	};

	bpf_loop((end - first) & walk.mask, count_slot, &walk, 0);
}

SEC("kprobe/rxe_post_send")
int cordon_doorbell(struct pt_regs *regs)
{
	u64 ib_qp = FUNCTION_ARG1(regs);
	struct rxe_qp *qp = rxe_qp_of(ib_qp);

	/* The driver refuses an early doorbell, and leaves the requests for a later one. */
	if (BPF_CORE_READ(qp, attr.qp_state) < IB_QPS_RTS)
		return 0;

	struct queue_pair *known = bpf_map_lookup_elem(&cordon_qps, &ib_qp);

	if (!known || !READ_ONCE(known->ring))
		known = learn_send_queue(ib_qp);
	if (known)
		walk_send_queue(ib_qp, known);
	return 0;
}

SEC("kprobe/rxe_create_qp")
int cordon_qp_new(struct pt_regs *regs)
{
	u64 ib_qp = FUNCTION_ARG1(regs);

	bpf_map_delete_elem(&cordon_qps, &ib_qp);
	queue_pair_at(ib_qp, 0);
	return 0;
}

SEC("kprobe/rxe_destroy_qp")
int cordon_qp_gone(struct pt_regs *regs)
{
	u64 ib_qp = FUNCTION_ARG1(regs);

	bpf_map_delete_elem(&cordon_qps, &ib_qp);
	return 0;
}
