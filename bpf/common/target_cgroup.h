/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Whether a task is in the target cgroup. The kernel's own helper answers only for the current task. */
#pragma once

#include "kernel.h"

const volatile u64 target_cgroup_id = 0;

static __always_inline bool is_under_target_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	for (int level = 0; cgroup && level < MOST_CGROUP_LEVELS; level++) {
		if (BPF_CORE_READ(cgroup, kn, id) == target_cgroup_id)
			return true;
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	}
	return false;
}
