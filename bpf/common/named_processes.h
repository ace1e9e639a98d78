/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The running processes that the user named, for TARGET_PROCESS. target.h includes this.
 *
 * User space knows them by their ids. The first pass of cordon_adopt adds each one's key, so that a later
 * process with the same id is not taken for it.
 */
#pragma once

#include "task_ids.h"

/* How far a walk from a process towards init goes. A real tree is a dozen deep. */
#define MOST_GENERATIONS 128

/* From a process's id to its key, which is 0 until it has been seen. User space sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} cordon_named SEC(".maps");

static __always_inline u64 *named_key(struct task_struct *leader)
{
	u32 pid = visible_id(leader);

	return bpf_map_lookup_elem(&cordon_named, &pid);
}

static __always_inline void learn_named_key(struct task_struct *leader)
{
	u64 *key = named_key(leader);

	if (key && !*key)
		*key = leader_key(leader);
}

/* Whether the process was named or, under --children, descends from one that was. */
static __always_inline bool is_in_named_family(struct task_struct *leader)
{
	for (int generation = 0; generation < MOST_GENERATIONS; generation++) {
		int tgid = BPF_CORE_READ(leader, tgid);

		/* cordon may itself descend from a named process, such as the user's shell. */
		if (tgid == 0 || tgid == own_tgid)
			return false;

		u64 *key = named_key(leader);

		if (key && *key == leader_key(leader))
			return true;
		if (!target.with_children)
			return false;
		leader = BPF_CORE_READ(leader, real_parent, group_leader);
	}
	return false;
}
