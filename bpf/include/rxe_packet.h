/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What a Soft-RoCE packet carries, by the InfiniBand specification. */
#pragma once

#include "rdma_core.h"

#define BASE_HEADER 12
#define CHECKSUM 4
#define DATAGRAM_HEADER 8
#define REMOTE_ADDRESS_HEADER 16
#define IMMEDIATE 4

/* The high three bits of a packet's opcode. */
#define TRANSPORT_OF(opcode) ((opcode) >> 5)
#define TRANSPORT_RC 0
#define TRANSPORT_UD 3

/* The low five bits, as sets. */
#define OF(opcode) (1U << ((opcode) & 0x1f))
#define READ_REQUEST OF(0x0c)
#define FLUSH OF(0x1c)
#define RESPONSES (OF(0x0d) | OF(0x0e) | OF(0x0f) | OF(0x10) | OF(0x11) | OF(0x12))
#define ATOMICS (OF(0x13) | OF(0x14) | OF(0x1d))
#define UNFINISHED (OF(0x00) | OF(0x01) | OF(0x06) | OF(0x07))
#define WITH_ADDRESS (OF(0x06) | OF(0x0a) | OF(0x0b))
#define WITH_IMMEDIATE (OF(0x03) | OF(0x05) | OF(0x09) | OF(0x0b) | OF(0x16) | OF(0x17))

#define PSN_BITS 24

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct rxe_pkt_info {
	u8 *hdr;
	u32 psn;
	u16 paylen;
	u8 opcode;
};

struct rxe_resp_info {
	u32 psn;
};

/* It begins with the core's QP. */
struct rxe_qp {
	unsigned int mtu;
	struct rxe_resp_info resp;
};

#pragma clang attribute pop

/* The bytes that fill a message's last packet up to a whole word. */
static __always_inline u32 padding_of(struct rxe_pkt_info *packet)
{
	u8 flags = 0;

	bpf_probe_read_kernel(&flags, sizeof(flags), BPF_CORE_READ(packet, hdr) + 1);
	return flags >> 4 & 3;
}

/* For a read request, this is what it asks for. */
static __always_inline u32 payload_of(struct rxe_pkt_info *packet, u8 opcode)
{
	u32 kind = OF(opcode), read_length = 0;

	if (kind & ATOMICS)
		return sizeof(u64);
	if (kind & FLUSH)
		return 0;
	if (kind & READ_REQUEST) {
		bpf_probe_read_kernel(&read_length, sizeof(read_length),
				      BPF_CORE_READ(packet, hdr) + BASE_HEADER + REMOTE_ADDRESS_HEADER -
					      sizeof(u32));
		return __builtin_bswap32(read_length);
	}

	s32 payload = BPF_CORE_READ(packet, paylen) - BASE_HEADER - CHECKSUM -
		      (TRANSPORT_OF(opcode) == TRANSPORT_UD ? DATAGRAM_HEADER : 0) -
		      (kind & WITH_ADDRESS ? REMOTE_ADDRESS_HEADER : 0) -
		      (kind & WITH_IMMEDIATE ? IMMEDIATE : 0) - (kind & UNFINISHED ? 0 : padding_of(packet));

	return payload > 0 ? payload : 0;
}

/* Packet sequence numbers wrap. */
static __always_inline s32 distance(u32 from, u32 to)
{
	return (s32)((to - from) << (32 - PSN_BITS)) >> (32 - PSN_BITS);
}

/* A read uses up a sequence number for each packet of its answer. */
static __always_inline u32 numbers_used(struct rxe_qp *qp, u8 opcode, u32 payload)
{
	if (!(OF(opcode) & READ_REQUEST) || !payload)
		return 1;
	return (payload - 1) / (BPF_CORE_READ(qp, mtu) ?: 1) + 1;
}
