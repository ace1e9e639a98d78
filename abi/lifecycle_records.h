/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What bpf/syscalls/lifecycle.h writes to the ring buffer: signals, exits and command lines. */
#pragma once

#include "common.h"

/* Apart from those of `record_kind` and `mapping_record`. */
enum lifecycle_kind {
	RECORD_SIGNAL = 0x40,
	RECORD_ENDING,
	RECORD_COMMAND_LINE,
};

/* Begins each of these records. */
struct lifecycle_header {
	u64 kind;
	u64 thread;
	u64 process;
	u64 time_ns;
	u32 tid;
	u32 is_in_call; /* one that is being recorded, and has yet to return */
};

/* The kernel's `struct kernel_siginfo`, which is the start of the 64-bit `siginfo_t`. */
struct signal_info {
	s32 number;
	s32 error;
	s32 code;
	u32 unused;
	u64 fields[4];
};

struct signal_record {
	struct lifecycle_header header;
	struct signal_info info;
	u64 stops_process;
};

struct ending_record {
	struct lifecycle_header header;
	s32 wait_status;
	u32 superseded_by; /* for a main thread: the thread whose execve ends it, or 0 */
};

#define COMMAND_LINE_BYTES 1024

/* The header has the id that the thread had before its execve. */
struct command_record {
	struct lifecycle_header header;
	u32 size;
	u32 is_cut;
	u8 text[COMMAND_LINE_BYTES]; /* each word with a NUL */
};
