// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Counts the signals that were sent to cordon and not to its command, which cordon must pass on.
 *
 * What a process receives does not say whether a signal was for it alone, or for its process group, its
 * cgroup or all that match a name. So this watches signals as they are sent. When one sender sends the same
 * signal to both within SIGNAL_PAIR_NS, in either order, the two are a pair and are not counted.
 */
#include "no_target.h"

/* What the kernel passes in place of a siginfo for a signal of its own, such as the terminal's Ctrl-C. */
#define SEND_SIG_PRIV 1
#define KERNEL_SENDER 0

/* A signal whose other half has not come. */
struct unpaired {
	u64 time_ns;
	u64 sender;
};

static struct unpaired to_cordon[SIGNAL_NUMBERS];
static struct unpaired to_command[SIGNAL_NUMBERS];

/* For each signal, how many were sent to cordon alone. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SIGNAL_NUMBERS);
	__type(key, u32);
	__type(value, u64);
} cordon_lone SEC(".maps");

static __always_inline bool is_cordon(struct task_struct *task)
{
	return BPF_CORE_READ(task, tgid) == own_tgid;
}

static __always_inline bool is_command(struct task_struct *task)
{
	return is_cordon(BPF_CORE_READ(task, real_parent));
}

/* Uses up the earlier signal, if this one is its other half. */
static __always_inline bool pair_up(struct unpaired *earlier, const struct unpaired *sent)
{
	if (earlier->sender != sent->sender || sent->time_ns - earlier->time_ns > SIGNAL_PAIR_NS)
		return false;
	earlier->time_ns = 0;
	return true;
}

SEC("raw_tp/signal_generate")
int cordon_sender(u64 *args)
{
	u64 signal = args[0];
	struct task_struct *receiver = (void *)args[2];
	bool is_for_cordon = is_cordon(receiver);

	if (signal >= SIGNAL_NUMBERS || (!is_for_cordon && !is_command(receiver)))
		return 0;

	struct unpaired sent = {.time_ns = bpf_ktime_get_ns(), .sender = KERNEL_SENDER};

	if (args[1] != SEND_SIG_PRIV) {
		struct task_struct *sender = (void *)bpf_get_current_task();

		/* What the command sends to its parent must not come back to it. */
		if (is_cordon(sender) || is_command(sender))
			return 0;
		sent.sender = BPF_CORE_READ(sender, tgid);
	}

	u32 key = signal;
	u64 *lone = bpf_map_lookup_elem(&cordon_lone, &key);

	if (!lone)
		return 0;
	if (!is_for_cordon) {
		if (pair_up(&to_cordon[signal], &sent))
			__sync_fetch_and_add(lone, -1);
		/* It may still have a later half: timeout(1) signals its child, and then the whole group. */
		to_command[signal] = sent;
	} else if (!pair_up(&to_command[signal], &sent)) {
		__sync_fetch_and_add(lone, 1);
		to_cordon[signal] = sent;
	}
	return 0;
}
