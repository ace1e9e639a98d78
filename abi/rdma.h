/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The RDMA part of bpf_events.h. */
#pragma once

#define DEVICE_NAME_LEN 64
#define CGROUP_NAME_LEN 256
#define GID_LEN 16

/* Messages of one kind and size class that one process posted to one queue pair. */
struct flow_key {
	u64 qp_address;
	u64 qp_generation; /* distinguishes queue pairs that reuse an address */
	u64 process;	   /* 0 for a kernel consumer */
	u64 cgroup;
	u32 opcode;
	u32 size_class; /* bits needed to write the length */
};

/* In the responder's flows, this stands for the opcode. */
enum remote_direction {
	REMOTE_SERVED,
	REMOTE_RECEIVED,
};

/* A flow's totals, and what user space needs to describe it. */
struct flow {
	u64 bytes;
	u64 messages;
	u64 started_ns; /* of the process, since boot */
	u32 pid;
	u32 uid;
	u32 qp_number;
	u32 qp_type;
	u8 comm[COMM_LEN];
	u8 device[DEVICE_NAME_LEN];
	u8 peer_gid[GID_LEN]; /* zeros where the hook cannot tell, or the queue pair is not connected */
};

/* Logged to a ring buffer when a queue pair is created or destroyed. */
struct qp_change {
	u32 exists;
	u32 pid;
	u32 qp_number;
	u32 qp_type;
	u8 comm[COMM_LEN];
	u8 device[DEVICE_NAME_LEN];
};

/* What a uprobe sits on. Its cookie is this, with the opcode of a HOOK_REQUEST in the upper half. */
enum verb_hook {
	HOOK_POST_SEND,
	HOOK_START,
	HOOK_REQUEST,
	HOOK_SGE,
	HOOK_SGE_LIST,
	HOOK_INLINE,
	HOOK_INLINE_LIST,
	HOOK_COMPLETE,
};

/* What has left Soft-RoCE for one process and device, whether or not a doorbell announced it. */
struct wire_key {
	u64 process;
	u64 device;
};

struct wire_total {
	u64 bytes;
	u64 new_bytes; /* without retransmissions */
	u64 messages;
	u64 pid;
	u8 device[DEVICE_NAME_LEN];
};

/* What the programs remember of a queue pair, by its address. */
struct queue_pair {
	u64 generation; /* the time at which a program first met it */
	/* The rest is for a program's send queue on Soft-RoCE. */
	u64 cursor; /* the next slot to count */
	u64 ring;   /* 0 until the first doorbell, which notes what never changes */
	u64 device_name;
	u32 mask;
	u32 slot_shift;
	u32 number;
	u32 type;
};

/* Kept by the kernel side, because a short job's cgroup may be gone before user space looks. */
struct cgroup_name {
	u64 parent;
	u8 name[CGROUP_NAME_LEN];
};
