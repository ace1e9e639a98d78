// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "hook_limits.h"

#include <sys/resource.h>

#include "aside.h"
#include "channel.h"
#include "proc_self.h"
#include "real.h"

/* The library's few mebibytes are well under a hundredth of this. */
#define AMPLE_BYTES (1ULL << 30)
#define KIB 1024

static u64 limit_of(int resource)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	SYSTEM_CALL(SYS_prlimit64, 0, resource, NULL, &limit);
	return limit.rlim_cur;
}

bool is_address_space_tight(void)
{
	return limit_of(RLIMIT_AS) < AMPLE_BYTES || limit_of(RLIMIT_DATA) < AMPLE_BYTES;
}

INLINE bool is_watching(void)
{
	return channel && !LOAD(is_aside) && !is_aside_until_exec;
}

static int after_new_limit(int resource, int result)
{
	bool bears_on_memory = resource == RLIMIT_AS || resource == RLIMIT_DATA;

	/* The limit of a child of vfork is not its parent's. The program that it starts will see it. */
	if (!result && bears_on_memory && is_watching() && is_address_space_tight() && !is_vfork_child())
		stand_aside(ASIDE_FOR_MEMORY_LIMIT);
	return result;
}

#define LIMIT_HOOKS(suffix)                                                                                  \
	EXPORT int setrlimit##suffix(__rlimit_resource_t resource, const struct rlimit##suffix *limit)       \
	{                                                                                                    \
		have_real();                                                                                 \
		return after_new_limit(resource, real.setrlimit(resource, limit));                           \
	}                                                                                                    \
	EXPORT int prlimit##suffix(pid_t pid, enum __rlimit_resource resource,                               \
				   const struct rlimit##suffix *limit, struct rlimit##suffix *old)           \
	{                                                                                                    \
		have_real();                                                                                 \
		int result = real.prlimit(pid, resource, limit, old);                                        \
		return limit ? after_new_limit(resource, result) : result;                                   \
	}

LIMIT_HOOKS()
LIMIT_HOOKS(64)

/* The kernel compares the limit with the size of all the mappings, used or not. */
static bool could_lock_all_alone(void)
{
	if (!pin())
		return false;

	u64 own_bytes = memory_reserved_bytes() + CHANNEL_BYTES;

	unpin();
	return status_number("VmSize:") * KIB <= limit_of(RLIMIT_MEMLOCK) + own_bytes;
}

EXPORT int mlockall(int flags)
{
	int saved_errno = errno, result = have_real() ? real.mlockall(flags) : -1;

	if (result && errno == ENOMEM && is_watching() && could_lock_all_alone()) {
		stand_aside(ASIDE_FOR_MLOCKALL);
		errno = saved_errno;
		result = real.mlockall(flags);
	}
	/* All of the allowance is left to the program. */
	if (!result && is_watching() && pin()) {
		memory_unlock();
		SYSTEM_CALL(SYS_munlock, channel, CHANNEL_BYTES);
		unpin();
	}
	return result;
}
