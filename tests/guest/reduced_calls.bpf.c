// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The programs that `record` uses on Linux 5.15, made fit to pass through the verifier of 5.10, since Debian
 * has no kernel in between. Only what 5.15 has and 5.10 lacks is replaced. They are loaded and never run.
 */
#include "kernel.h"

/* Stands for the current task. fit-for-5.10 makes the changes that go with it. */
u64 current_task[2048];
#define bpf_get_current_task_btf() ((struct task_struct *)current_task)

/* A hash map also needs a size. This expands inside `int (*type)[...]`. */
#define BPF_MAP_TYPE_TASK_STORAGE BPF_MAP_TYPE_HASH], (*max_entries)[1
#define bpf_task_storage_get(map, task, value, flags) bpf_map_lookup_elem(map, &(int){(task)->pid})

static __always_inline u64 swap(u64 *place, u64 value)
{
	u64 old = READ_ONCE(*place);

	WRITE_ONCE(*place, value);
	return old;
}

#define __sync_lock_test_and_set(place, value) swap(place, value)
#define __sync_val_compare_and_swap(place, expected, value) swap(place, value)

/* With the settings unknown, the verifier walks every branch that any of them could take. */
#define const
#include "calls_reduced.bpf.c"
