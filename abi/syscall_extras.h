/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The part of bpf_events.h that is about the extras of calls: what to gather, and what was gathered. */
#pragma once

#include "common.h"

#define CALL_ARGUMENTS 6

/* What one step of a plan gathers. Most start from the argument at the step's position. */
enum step_kind {
	STEP_STRING,
	STEP_MISSING_PATH, /* the same, if the call's record in the batch lacks a path */
	STEP_STRINGS,
	STEP_STRING_COUNT,
	STEP_BYTES,
	STEP_MESSAGE,
	STEP_ADDRESSED_MESSAGE, /* the same, if it has an address */
	STEP_LINK_ARGUMENT,
	STEP_LINK_POLLED,
	STEP_LINK_SELECTED,
	STEP_LINK_RESULT,
	STEP_LINK_PAIR,
	STEP_LINK_DIRECTORY, /* the working directory */
	STEP_LINK_INHERITED, /* that, and the first descriptors of a new program */
};

/* Where a step finds how many units there are. */
enum step_count {
	COUNT_ONE,
	COUNT_IN_ARGUMENT,
	COUNT_BITS_IN_ARGUMENT,
	COUNT_BEHIND_ARGUMENT,
	COUNT_IN_RESULT,
};

/* When a step runs. */
enum step_time {
	AT_ENTRY = 1,
	AT_SUCCESS = 2,
	AT_INTERRUPTION = 4,
};

/* Positions count from 0. */
struct step {
	u8 kind;
	u8 times;
	u8 position;
	u8 count;
	u16 count_position;
	u16 unit_bytes;
	u16 most_bytes;
	u16 unused;
};

/* pselect6 needs the most: eight. */
#define MOST_STEPS 10
/* The two ABIs have about 900 between them. The first is never used, since 0 stands for none. */
#define MOST_PLANS 2048
/* ioctl has the most. */
#define MOST_FORMS 128

/* What to gather for a call. If that depends on a command, the plans of its forms follow this one. */
struct plan {
	struct step steps[MOST_STEPS];
	u8 step_count;
	u8 times; /* of all its steps */
	u8 form_count;
	u8 command_position;
	u32 command; /* in a form, its value; before the forms, the bits of the argument that count */
};

/* So much is kept of execve's arguments. */
#define MOST_STRINGS 256
#define MOST_STRINGS_BYTES 8192
/* The strings of an environment are counted up to this. */
#define MOST_COUNTED_STRINGS 4096
/* PATH_MAX, which also bounds what /proc gives of a link. */
#define MOST_STRING_BYTES 4096
/* Of a `struct msghdr`: the size of `struct sockaddr_storage`, and as many entries as strace shows. */
#define MOST_MESSAGE_NAME_BYTES 128
#define MOST_MESSAGE_VECTORS 32

/* One program may preempt another on a CPU, though never itself. So each has its own space to gather in. */
enum gatherer {
	GATHERER_ENTRY,
	GATHERER_RETURN,
	GATHERER_EXEC,
	GATHERERS,
};

enum item_kind {
	ITEM_POINTEE,
	ITEM_MESSAGE_NAME,	/* follows its message's pointee */
	ITEM_MESSAGE_VECTORS,	/* follows the name */
	ITEM_PROGRAM_ARGUMENTS, /* as a new program has them */
	ITEM_SCRIPT_ARGUMENTS,	/* as a script's interpreter has them */
	ITEM_PATH_LINK,		/* the parts of a path, the last first, each with a NUL */
	ITEM_PSEUDO_LINK,	/* a `struct pseudo_file`, and a name with a NUL */
	ITEM_NO_LINK,		/* the descriptor is not open, or its path is too long */
};

enum item_flag {
	ITEM_AT_RETURN = 1, /* a pointee that is an output, or a link that is new */
	ITEM_CUT = 2,
	ITEM_DELETED = 4,
};

/* Heads `size` bytes. */
struct item {
	u8 kind;
	u8 flags;
	u16 size;
	s32 subject; /* the position of an argument, or for a link the descriptor */
};

/* A file that has no path, such as a pipe. */
struct pseudo_file {
	u64 filesystem; /* its magic number */
	u64 inode;
};

/* Heads items of one call in the ring buffer. */
struct extras_header {
	u64 kind;
	u64 thread;
	u64 start_ns; /* of the call, or 0 if that began before tracing did */
	u64 tid;
};

/* What cordon_begin writes for each thread that is inside a call. */
struct found_call {
	u64 thread;
	u64 arguments[CALL_ARGUMENTS];
	u64 ip;
	u64 sp;
	u32 tid;
	u16 syscall;
	u16 unused;
};
