/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Where the locks library keeps each thread's holds, so that cordon can read them from a hung
 * program's memory. The library exports one constant of this type. Its members are offsets in the
 * library's own structs, which are therefore free to change.
 */
#pragma once

#include "common.h"

/* A change to the struct takes a new name, since the library may be another release's. */
#define HOLDS_LAYOUT_SYMBOL "cordon_holds_layout_1"

struct holds_layout {
	u64 thread_list; /* the address of the pointer to the first thread */
	u32 thread_next;
	u32 thread_tid;
	u32 thread_state;
	u32 running_state;	/* the state of a thread that is alive in this process */
	u32 thread_is_busy;	/* a byte, set while it may be changing its holds */
	u32 thread_has_revoked; /* a byte, set while it lists holds that are over */
	u32 thread_depth;
	u32 thread_holds; /* an array */
	u32 hold_bytes;
	u32 hold_lock;
	u32 hold_flags;
	u32 hold_stack; /* a pointer */
	u32 stack_depth;
	u32 stack_addresses;
};
