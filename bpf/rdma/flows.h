/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Counts posted messages, for every RDMA object; they differ only in where they hook. A hook fills in a
 * `struct message` and calls count_message(), which adds it to a flow: the total of one process's messages of
 * one opcode and size class on one queue pair. User space reads the flows in each round.
 *
 * All that describes a flow, its cgroup's name included, is noted when it begins, since a short job may be
 * gone before user space looks.
 */
#pragma once

#include "arch.h"

struct thread {
	u32 role;
};

#include "target.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 262144);
	__type(key, struct flow_key);
	__type(value, struct flow);
} cordon_flows SEC(".maps");

/* How many flows have begun. Listing their map walks every bucket, so user space does it only when this
 * changes. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} cordon_begun SEC(".maps");

/* By address. User space retires a flow once its queue pair has left this map and nothing can add to it. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 131072);
	__type(key, u64);
	__type(value, struct queue_pair);
} cordon_qps SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, u64);
	__type(value, struct cgroup_name);
} cordon_names SEC(".maps");

/* Too large for the stack, this is what a new name starts from. */
static const struct cgroup_name no_name;

/* One message, as a hook describes it. */
struct message {
	u64 qp_address;
	u64 qp_generation;
	const char *device;
	const char *kernel_consumer; /* NULL for a program's queue pair */
	struct task_struct *owner;   /* its process's leader, or NULL for the current process */
	const void *peer_gid;	     /* in the kernel's memory, or NULL */
	bool device_is_in_user_memory;
	u32 qp_number;
	u32 qp_type;
	u32 opcode;
	u32 length;
};

static __always_inline void begin_thread(struct thread *thread, struct task_struct *task)
{
}

static __always_inline bool sender_is_in_target(bool is_kernel_consumer)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (is_kernel_consumer)
		return target.kind == TARGET_ALL;
	return target_is_inherited() ? known_thread(task) != NULL : current_is_in_place(task);
}

/* Finds or adds it. `first_slot` is where counting starts in a new one's send queue. */
static __always_inline struct queue_pair *queue_pair_at(u64 address, u64 first_slot)
{
	struct queue_pair *known = bpf_map_lookup_elem(&cordon_qps, &address);

	if (known)
		return known;

	struct queue_pair new = {.generation = bpf_ktime_get_ns(), .cursor = first_slot};

	bpf_map_update_elem(&cordon_qps, &address, &new, BPF_NOEXIST);
	return bpf_map_lookup_elem(&cordon_qps, &address);
}

static __always_inline void name_cgroups(struct task_struct *task)
{
	struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	for (int level = 0; cgroup && level < MOST_CGROUP_LEVELS; level++) {
		struct cgroup *parent = BPF_CORE_READ(cgroup, self.parent, cgroup);
		u64 id = BPF_CORE_READ(cgroup, kn, id);

		bpf_map_update_elem(&cordon_names, &id, &no_name, BPF_NOEXIST);

		struct cgroup_name *entry = bpf_map_lookup_elem(&cordon_names, &id);

		if (entry && !entry->parent) {
			bpf_probe_read_kernel_str(entry->name, CGROUP_NAME_LEN,
						  BPF_CORE_READ(cgroup, kn, name));
			entry->parent = BPF_CORE_READ(parent, kn, id);
		}
		cgroup = parent;
	}
}

/* The size class of a length. */
static __always_inline u32 bits_needed(u32 value)
{
	u32 bits = 0;

	/* Without branches, which would multiply the paths that the verifier walks. */
	for (u32 step = 16; step; step /= 2) {
		/* `step` if the value has a bit above it, and else 0. */
		u32 shift = (-(u64)(value >> step) >> 63) * step;

		barrier_var(shift);
		value >>= shift;
		bits += shift;
	}
	return bits + value;
}

static __noinline struct flow *begin_flow(const struct flow_key *key, const struct message *message)
{
	struct flow flow = {.qp_number = message->qp_number, .qp_type = message->qp_type};

	if (message->device_is_in_user_memory)
		bpf_probe_read_user_str(flow.device, DEVICE_NAME_LEN, message->device);
	else
		bpf_probe_read_kernel_str(flow.device, DEVICE_NAME_LEN, message->device);
	if (message->peer_gid)
		bpf_probe_read_kernel(flow.peer_gid, GID_LEN, message->peer_gid);
	if (message->kernel_consumer) {
		bpf_probe_read_kernel_str(flow.comm, COMM_LEN, message->kernel_consumer);
	} else {
		struct task_struct *task = message->owner ?: (void *)bpf_get_current_task();
		struct task_struct *leader = BPF_CORE_READ(task, group_leader);

		flow.pid = visible_id(leader);
		flow.started_ns = BPF_CORE_READ(leader, start_boottime);
		flow.uid = BPF_CORE_READ(task, real_cred, uid.val);
		bpf_core_read(flow.comm, COMM_LEN, &leader->comm);
		name_cgroups(task);
	}
	bpf_map_update_elem(&cordon_flows, key, &flow, BPF_NOEXIST);

	u64 *begun = bpf_map_lookup_elem(&cordon_begun, &(u32){0});

	if (begun)
		__sync_fetch_and_add(begun, 1);
	return bpf_map_lookup_elem(&cordon_flows, key);
}

static __always_inline struct flow_key flow_key_of(const struct message *message)
{
	struct flow_key key = {
		.qp_address = message->qp_address,
		.qp_generation = message->qp_generation,
		.opcode = message->opcode,
		.size_class = bits_needed(message->length),
	};
	struct task_struct *owner = message->owner;

	if (owner) {
		key.process = leader_key(owner);
		key.cgroup = BPF_CORE_READ(owner, cgroups, dfl_cgrp, kn, id);
	} else if (!message->kernel_consumer) {
		key.process = process_key(bpf_get_current_task_btf());
		key.cgroup = bpf_get_current_cgroup_id();
	}
	return key;
}

static __always_inline void add_to_flow(struct flow *flow, u64 bytes, u64 messages)
{
	__sync_fetch_and_add(&flow->bytes, bytes);
	__sync_fetch_and_add(&flow->messages, messages);
}

/* For several messages of the size class of `message`, whose length is that of one of them. */
static __always_inline void count_messages(const struct message *message, u64 bytes, u64 messages)
{
	struct flow_key key = flow_key_of(message);
	struct flow *flow = bpf_map_lookup_elem(&cordon_flows, &key) ?: begin_flow(&key, message);

	if (flow)
		add_to_flow(flow, bytes, messages);
	else
		count_loss(LOSS_EVENTS, messages);
}

static __always_inline void count_message(const struct message *message)
{
	count_messages(message, message->length, 1);
}
