/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What a Soft-RoCE packet carries, by the InfiniBand specification. */
#pragma once

#include "rdma_core.h"
#include "soft_roce_route.h"

#define BASE_HEADER 12
#define CHECKSUM 4
#define DATAGRAM_HEADER 8
#define REMOTE_ADDRESS_HEADER 16
#define IMMEDIATE 4

/* The high three bits of a packet's opcode. */
#define TRANSPORT_OF(opcode) ((opcode) >> 5)
#define TRANSPORT_RC 0
#define TRANSPORT_UD 3

/* The low five bits say what a packet is. These are sets of them, one bit for each. */
#define OPCODE_BIT(opcode) (1U << ((opcode) & 0x1f))
#define READ_REQUEST OPCODE_BIT(0x0c)
#define FLUSH OPCODE_BIT(0x1c)
#define RESPONSES                                                                                            \
	(OPCODE_BIT(0x0d) | OPCODE_BIT(0x0e) | OPCODE_BIT(0x0f) | OPCODE_BIT(0x10) | OPCODE_BIT(0x11) |      \
	 OPCODE_BIT(0x12))
#define ATOMICS (OPCODE_BIT(0x13) | OPCODE_BIT(0x14) | OPCODE_BIT(0x1d))
/* The first and middle packets of a message. */
#define UNFINISHED (OPCODE_BIT(0x00) | OPCODE_BIT(0x01) | OPCODE_BIT(0x06) | OPCODE_BIT(0x07))
#define WITH_ADDRESS (OPCODE_BIT(0x06) | OPCODE_BIT(0x0a) | OPCODE_BIT(0x0b))
#define WITH_IMMEDIATE                                                                                       \
	(OPCODE_BIT(0x03) | OPCODE_BIT(0x05) | OPCODE_BIT(0x09) | OPCODE_BIT(0x0b) | OPCODE_BIT(0x16) |      \
	 OPCODE_BIT(0x17))

#define PSN_BITS 24

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct rxe_pkt_info {
	u8 *hdr;
	u16 paylen;
};

struct rxe_resp_info {
	u32 psn;
};

/* It begins with the core's QP. */
struct rxe_qp {
	unsigned int mtu;
	struct rxe_resp_info resp;
	struct rxe_av pri_av;
};

#pragma clang attribute pop

struct packet {
	u8 opcode;
	u32 psn;
	u32 payload; /* for a read request, what it asks for */
};

struct base_header {
	u8 opcode;
	u8 flags;
	u8 destination[6];
	u32 psn;
};

/* Each read of the driver's memory is a helper call, so most packets take only three. */
static __always_inline struct packet read_packet(struct rxe_pkt_info *info)
{
	u8 *headers = BPF_CORE_READ(info, hdr);
	struct base_header base = {};

	bpf_probe_read_kernel(&base, sizeof(base), headers);

	struct packet packet = {base.opcode, __builtin_bswap32(base.psn) & ((1 << PSN_BITS) - 1)};
	u32 kind = OPCODE_BIT(base.opcode), padding = base.flags >> 4 & 3;

	if (kind & ATOMICS) {
		packet.payload = sizeof(u64);
	} else if (kind & READ_REQUEST) {
		u32 length = 0;

		bpf_probe_read_kernel(&length, sizeof(length),
				      headers + BASE_HEADER + REMOTE_ADDRESS_HEADER - sizeof(length));
		packet.payload = __builtin_bswap32(length);
	} else if (!(kind & FLUSH)) {
		s32 payload = BPF_CORE_READ(info, paylen) - BASE_HEADER - CHECKSUM - padding -
			      (TRANSPORT_OF(base.opcode) == TRANSPORT_UD ? DATAGRAM_HEADER : 0) -
			      (kind & WITH_ADDRESS ? REMOTE_ADDRESS_HEADER : 0) -
			      (kind & WITH_IMMEDIATE ? IMMEDIATE : 0);

		packet.payload = payload > 0 ? payload : 0;
	}
	return packet;
}

/* Packet sequence numbers wrap. */
static __always_inline s32 distance(u32 from, u32 to)
{
	return (s32)((to - from) << (32 - PSN_BITS)) >> (32 - PSN_BITS);
}

/* A read uses up a sequence number for each packet of its answer. */
static __always_inline u32 psn_after(struct rxe_qp *qp, const struct packet *packet)
{
	if (!(OPCODE_BIT(packet->opcode) & READ_REQUEST) || !packet->payload)
		return packet->psn + 1;
	return packet->psn + (packet->payload - 1) / (BPF_CORE_READ(qp, mtu) ?: 1) + 1;
}
