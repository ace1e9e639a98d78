/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the uprobes on locks cost, and the switch that stops them when that is too much. */
#pragma once

/* The estimate starts low, so that one slow call at the start cannot exhaust the budget. */
#define LEAST_COST_NS 500
#define COST_STEP_DIVISOR 8

/* The calls of each lock function. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, HOOK_FUNCTIONS);
	__type(key, u32);
	__type(value, u64);
} cordon_hits SEC(".maps");

/* The nanoseconds that the probes add to a typical call. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} cordon_cost SEC(".maps");

/* Set before the first probe is removed. A hold whose release was missed would look like a bug. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u32);
} cordon_stopped SEC(".maps");

static __always_inline bool are_locks_watched(void)
{
	u32 *is_stopped = bpf_map_lookup_elem(&cordon_stopped, &(u32){0});

	return is_stopped && !READ_ONCE(*is_stopped);
}

/* Counts a call of a lock function, whoever made it, and gives its thread if that is to be checked. */
static __always_inline struct thread *locking_thread(u64 hook)
{
	u32 function = (hook >> HOOK_FUNCTION_SHIFT) % HOOK_FUNCTIONS;
	u64 *hits = bpf_map_lookup_elem(&cordon_hits, &function);

	if (hits)
		++*hits;
	return are_locks_watched() ? traced_thread() : NULL;
}

/*
 * The kernel does not time a trap. But when a lock is free, nearly all the time from the entry probe
 * to the return probe is the probes' own. A step towards each sample follows their median, which a
 * thread that is preempted or waits does not move far.
 */
static __always_inline void sample_cost(u64 sample_ns)
{
	u64 *cost = bpf_map_lookup_elem(&cordon_cost, &(u32){0});

	if (!cost)
		return;

	u64 estimate = *cost > LEAST_COST_NS ? *cost : LEAST_COST_NS, step = estimate / COST_STEP_DIVISOR;

	if (sample_ns > estimate + step)
		*cost = estimate + step;
	else if (sample_ns < estimate - step)
		*cost = estimate - step;
	else
		*cost = sample_ns;
}
