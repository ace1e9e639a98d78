// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "seccomp_filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>

/* For one call. A filter that needs more is taken to refuse it. */
#define MAX_STEPS (4 * BPF_MAXINSNS)
#define MAX_OPEN_BRANCHES 32

/* All that the library may call once it has started. A test compares this with the sources. */
static const u16 library_calls[] = {SYS_clock_gettime, SYS_close,      SYS_futex,	   SYS_getpid,
				    SYS_gettid,	       SYS_madvise,    SYS_mmap,	   SYS_mprotect,
				    SYS_msync,	       SYS_munlock,    SYS_munmap,	   SYS_newfstatat,
				    SYS_openat,	       SYS_poll,       SYS_prctl,	   SYS_prlimit64,
				    SYS_read,	       SYS_readlinkat, SYS_set_tid_address};

/* One way through the filter. */
struct filter_path {
	u32 position;
	u32 accumulator;
	bool is_known; /* the accumulator is */
};

static bool jumps(const struct sock_filter *step, u32 value)
{
	switch (BPF_OP(step->code)) {
	case BPF_JEQ:
		return value == step->k;
	case BPF_JGT:
		return value > step->k;
	case BPF_JGE:
		return value >= step->k;
	default:
		return value & step->k;
	}
}

/* Any step but a jump or a return. What is not followed exactly makes the accumulator unknown. */
static void compute(const struct sock_filter *step, u32 number, struct filter_path *path)
{
	bool loads = step->code == (BPF_LD | BPF_W | BPF_ABS);

	if (loads && step->k == offsetof(struct seccomp_data, nr))
		*path = (struct filter_path){path->position, number, true};
	else if (loads && step->k == offsetof(struct seccomp_data, arch))
		*path = (struct filter_path){path->position, AUDIT_ARCH_X86_64, true};
	else if (step->code == (BPF_ALU | BPF_AND | BPF_K))
		path->accumulator &= step->k;
	else
		path->is_known = false;
}

static bool returns_allow(const struct sock_filter *step)
{
	u32 action = step->k & SECCOMP_RET_ACTION_FULL;

	return BPF_RVAL(step->code) == BPF_K && (action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG);
}

static bool allows(const struct sock_fprog *filter, u32 number)
{
	struct filter_path path = {}, open[MAX_OPEN_BRANCHES];
	u32 open_count = 0;

	for (u32 steps = 0; steps < MAX_STEPS && path.position < filter->len; steps++) {
		const struct sock_filter *step = &filter->filter[path.position++];

		if (BPF_CLASS(step->code) == BPF_RET) {
			if (!returns_allow(step) || !open_count)
				return returns_allow(step);
			path = open[--open_count];
		} else if (BPF_CLASS(step->code) != BPF_JMP) {
			compute(step, number, &path);
		} else if (BPF_OP(step->code) == BPF_JA) {
			path.position += step->k;
		} else if (path.is_known && BPF_SRC(step->code) == BPF_K) {
			path.position += jumps(step, path.accumulator) ? step->jt : step->jf;
		} else if (open_count < LENGTH(open)) {
			open[open_count] = path;
			open[open_count++].position += step->jf;
			path.position += step->jt;
		} else {
			return false;
		}
	}
	return false;
}

bool filter_allows_library(const struct sock_fprog *filter)
{
	for (size_t i = 0; i < LENGTH(library_calls); i++)
		if (!allows(filter, library_calls[i]))
			return false;
	return true;
}
