// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Reports the libraries that were loaded after the start, so that cordon can name the runtimes among
 * them. A hook on dlopen would change whose search path it uses. But each library calls
 * __cxa_finalize as it is unloaded or the program exits, and the return address shows which.
 */
#include "channel.h"
#include "maps.h"
#include "real.h"
#include "thread.h"

/* A program that loads and unloads in a loop must not read its mappings each time. */
#define MOST_REPORTS 16

static void report_library(u64 address)
{
	static u32 reports;
	struct thread *thread = LOAD(reports) < MOST_REPORTS ? enter() : NULL;
	int saved_errno = errno;

	if (!thread)
		return;
	if (!maps_have(address) && channel_lock()) {
		ADD(reports, 1);
		maps_expect(address);
		maps_report();
		channel_unlock();
	}
	errno = saved_errno;
	leave(thread);
}

EXPORT void __cxa_finalize(void *library)
{
	if (!have_real())
		return;
	report_library((u64)__builtin_return_address(0));
	if (real.finalize)
		real.finalize(library);
}
