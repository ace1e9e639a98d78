/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The locks library checks a program's pthread locks from inside it.
 *
 * The hook_*.c files stand in front of the C library. On each lock and unlock they update a list of
 * what the thread holds (acquire.h, thread.h), with the call stack of each hold (stacks.h). A
 * thread that asks for one lock while it holds others makes an order. Only an order that is not in
 * the order cache, and any misuse (misuse.h), is reported (report.h) to cordon (channel.h), which
 * keeps the graph of all orders and looks for cycles in it.
 *
 * The library may be entered from an allocator, a signal handler or the loader. So it never calls
 * malloc, and a thread that is already inside it passes straight through. It refers to no versioned
 * symbol, so any glibc loads it. Where it would harm the program, it stands aside (aside.h).
 */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#include "arch.h"
#include "compiler.h"
#include "lock_channel.h"
#include "own_memory.h"
#include "system.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))

/* These keep the fast path's code on one page, and what it reads on another. */
#define HOT_CODE __attribute__((hot))
#define HOT_DATA __attribute__((section(".data")))

/* Leaves no frame of the hook in the stacks that a sanitizer or a heap profiler takes. */
#if __has_attribute(optimize)
#define TAIL_CALLS __attribute__((optimize("optimize-sibling-calls")))
#else
#define TAIL_CALLS
#endif

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_add_fetch(&(place), amount, __ATOMIC_SEQ_CST)
#define SWAP_IF(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)

/* Adds a value to a hash. */
INLINE u64 mix(u64 hash, u64 value)
{
	unsigned __int128 product = (unsigned __int128)(hash ^ value) * GOLDEN_RATIO;

	return (u64)product ^ (u64)(product >> 64);
}
