// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * What peers ask of Soft-RoCE's queue pairs: the reads that they serve, and the payload that they receive.
 * The owner posts none of it and need not even run, so it is counted from the request packets as they arrive.
 * Sequence numbers distinguish a retransmission from a new request.
 */
#include "qp_message.h"
#include "soft_roce_packet.h"
#include "target_cgroup.h"

#define IB_QP_RQ_PSN (1 << 12)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ib_qp_attr {
	u32 rq_psn;
};

struct sk_buff {
	char cb[48];
};

#pragma clang attribute pop

struct responder {
	u64 unfinished_bytes; /* of the message that is arriving */
	u32 next_psn;
	bool knows_psn;
	bool made_by_target;
	/* Where the last message was counted, which holds while its owner's cgroups are the same. */
	struct flow_key key;
	struct task_struct *owner;
	struct css_set *cgroups;
};

/* By the queue pair's address. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 131072);
	__type(key, u64);
	__type(value, struct responder);
} cordon_responders SEC(".maps");

static __always_inline struct responder *responder_at(u64 qp)
{
	struct responder *responder = bpf_map_lookup_elem(&cordon_responders, &qp);

	if (responder)
		return responder;
	bpf_map_update_elem(&cordon_responders, &qp, &(struct responder){}, BPF_NOEXIST);
	responder = bpf_map_lookup_elem(&cordon_responders, &qp);
	if (!responder)
		count_loss(LOSS_EVENTS, 1);
	return responder;
}

/* Whether this is the next packet of a reliable connection, which takes each one once and in order. */
static __always_inline bool is_next(struct responder *responder, struct rxe_qp *qp, u32 psn)
{
	if (!responder->knows_psn) {
		/* The connection is older than the probe. Counting starts with the first packet that is new
		 * to it. */
		responder->knows_psn = distance(BPF_CORE_READ(qp, resp.psn), psn) >= 0;
		return responder->knows_psn;
	}

	s32 ahead = distance(responder->next_psn, psn);

	if (ahead <= 0)
		return ahead == 0;
	/* Either the network lost a packet, which will come again, or the driver took one that this missed.
	 */
	if (distance(responder->next_psn, BPF_CORE_READ(qp, resp.psn)) <= 0)
		return false;
	count_loss(LOSS_EVENTS, ahead);
	return true;
}

static __always_inline bool owner_is_in_target(const struct responder *responder, struct task_struct *owner)
{
	if (target.kind == TARGET_ALL)
		return true;
	if (!owner)
		return false;
	if (target.kind == TARGET_CGROUP)
		return is_under_target_cgroup(owner);
	return responder->made_by_target || (target.kind == TARGET_PROCESS && is_in_named_family(owner));
}

static __always_inline bool count_as_before(const struct responder *responder, u32 direction, u64 bytes)
{
	struct task_struct *owner = responder->owner;
	struct flow_key key = responder->key;

	if (!owner || BPF_CORE_READ(owner, cgroups) != responder->cgroups)
		return false;
	key.opcode = direction;

	struct flow *flow = bpf_map_lookup_elem(&cordon_flows, &key);

	if (flow)
		add_to_flow(flow, bytes, 1);
	return flow;
}

static __always_inline void count_request(struct responder *responder, struct ib_qp *qp, u32 direction,
					  u64 bytes)
{
	if (!bytes || count_as_before(responder, direction, bytes))
		return;

	struct task_struct *owner = BPF_CORE_READ(qp, res.task, group_leader);

	if (!owner_is_in_target(responder, owner))
		return;

	struct queue_pair *known = queue_pair_at((u64)qp, 0);

	if (!known) {
		count_loss(LOSS_EVENTS, 1);
		return;
	}

	struct message message = message_on(qp, known);

	message.opcode = direction;
	message.owner = owner;
	message.peer_gid = PEER_GID_OF(qp);
	if (!owner && !(message.kernel_consumer = consumer_of(qp)))
		return;
	responder->owner = owner;
	responder->cgroups = BPF_CORE_READ(owner, cgroups);
	responder->key = flow_key_of(&message);
	count_messages(&message, bytes, 1);
}

SEC("kprobe/rxe_resp_queue_pkt")
int cordon_request(struct pt_regs *regs)
{
	void *qp = (void *)FUNCTION_ARG1(regs);
	void *skb = (void *)FUNCTION_ARG2(regs);
	struct responder *responder = responder_at((u64)qp);

	if (!responder)
		return 0;

	struct packet packet = read_packet(skb + bpf_core_field_offset(struct sk_buff, cb));

	if (TRANSPORT_OF(packet.opcode) == TRANSPORT_RC) {
		if (!is_next(responder, qp, packet.psn))
			return 0;
		responder->next_psn = psn_after(qp, &packet);
	}
	if (OPCODE_BIT(packet.opcode) & UNFINISHED) {
		responder->unfinished_bytes += packet.payload;
		return 0;
	}
	count_request(responder, qp,
		      OPCODE_BIT(packet.opcode) & READ_REQUEST ? REMOTE_SERVED : REMOTE_RECEIVED,
		      responder->unfinished_bytes + packet.payload);
	responder->unfinished_bytes = 0;
	return 0;
}

/* Every queue pair is changed before it can receive, and this runs in its owner's context. */
SEC("kprobe/rxe_modify_qp")
int cordon_qp_change(struct pt_regs *regs)
{
	struct responder *responder = responder_at(FUNCTION_ARG1(regs));
	struct ib_qp_attr *attributes = (void *)FUNCTION_ARG2(regs);

	if (!responder)
		return 0;
	if (FUNCTION_ARG3(regs) & IB_QP_RQ_PSN)
		*responder =
			(struct responder){.next_psn = BPF_CORE_READ(attributes, rq_psn), .knows_psn = true};
	responder->owner = NULL;
	responder->made_by_target = target_is_inherited() && sender_is_in_target(false);
	return 0;
}

SEC("kprobe/rxe_destroy_qp")
int cordon_qp_gone(struct pt_regs *regs)
{
	u64 qp = FUNCTION_ARG1(regs);

	bpf_map_delete_elem(&cordon_responders, &qp);
	bpf_map_delete_elem(&cordon_qps, &qp);
	return 0;
}
