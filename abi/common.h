/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the BPF programs of every job share with user space: whom to trace, losses, and mappings. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

#define COMM_LEN 16
/* Every pid fits in this many bits. A task's key is its start time above them, and its pid in them. */
#define PID_BITS 22

/* Whom to trace */

enum target_kind {
	TARGET_COMMAND,
	TARGET_PROCESS,
	TARGET_CGROUP,
	TARGET_ALL,
};

struct target_config {
	u32 kind;
	u32 with_children; /* for TARGET_PROCESS: the descendants that are already running count too */
};

/* Indexes into the map cordon_losses. */
enum loss {
	LOSS_EVENTS,
	LOSS_THREADS, /* threads that could not be followed, for want of kernel memory */
	LOSS_SIGNALS,
	LOSS_COMMAND_LINES,
	LOSS_ENDINGS,
	LOSS_KINDS,
};

/* Signals that cordon may have to pass on to its command */

/* One more than the highest signal. */
#define SIGNAL_NUMBERS 65
/* One kill of many processes reaches them all within this time, which is too short for a person to notice. */
#define SIGNAL_PAIR_NS 50000000

/* Mappings of code, which every job that takes stacks needs in order to name their addresses */

/* The first field of these records. A job numbers its own kinds of record apart from them. */
enum mapping_record {
	RECORD_MAPPING = 0x80,
	RECORD_MAPPINGS_CHANGED,
};

/* Whose memory a sample or a mapping is about. */
struct owner {
	u64 process;
	u64 parent;
	u32 pid;
	u32 parent_pid;
};

#define PATH_BYTES 1024
#define NAME_BYTES 256

/* A file was mapped as code. */
struct mapping {
	u64 kind;
	struct owner owner;
	u64 start;
	u64 end;
	u64 offset;
	u64 inode;
	u32 is_program; /* an exec has replaced all earlier mappings */
	u32 names_size;
	u8 names[PATH_BYTES + NAME_BYTES]; /* the parts of its path, the last first, each with a NUL */
};

/* Some file was mapped as code, on a kernel where the program cannot find out which. */
struct mappings_changed {
	u64 kind;
	struct owner owner;
	u64 is_program;
};
