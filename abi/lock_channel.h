/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The channel from the locks library to cordon: one ring of `struct lock_event`s in shared memory,
 * which all the processes of a command write to.
 *
 * A program finds it through CHANNEL_VARIABLE, which holds three random tokens: the name of an
 * abstract socket, a password and a proof. The program connects and sends the password. cordon
 * answers with a `struct channel_reply` and the memory's descriptor. So each side shows the other
 * that it knows the command's environment, which no other user can read.
 *
 * The processes may run as different users, and any of them can write anything here. So the memory
 * holds no pointer, and every position in it is taken modulo the size of the ring.
 */
#pragma once

#include "common.h"

#define CHANNEL_VARIABLE "CORDON_LOCKS"
/* How many seccomp filters cordon itself runs under, if any. */
#define FILTERS_VARIABLE "CORDON_LOCKS_FILTERS"
#define CHANNEL_TOKEN_BYTES 32

/* The value of the variable. */
struct channel_tokens {
	u8 socket_name[CHANNEL_TOKEN_BYTES];
	u8 password[CHANNEL_TOKEN_BYTES];
	u8 proof[CHANNEL_TOKEN_BYTES];
};

struct channel_reply {
	u8 proof[CHANNEL_TOKEN_BYTES];
	u32 visible_pid; /* the program's, as cordon's PID namespace numbers it */
};

/* A `struct lock_channel` comes first in the memory, and the ring at this offset. */
#define CHANNEL_RING_OFFSET 4096
#define CHANNEL_RING_BYTES (1 << 20)
#define CHANNEL_BYTES (CHANNEL_RING_OFFSET + CHANNEL_RING_BYTES)
/* Each event starts at a multiple of this. */
#define CHANNEL_ALIGNMENT 8
#define CHANNEL_PAYLOAD_BYTES 8192
/* How many stacks one process can number. */
#define CHANNEL_STACKS (1 << 15)

/*
 * A lock's origin is the number of the stack on which it was first taken, or with ORIGIN_IS_INIT, on
 * which it was initialised; or 0. It is sent in the high half of a `struct lock_info`'s flags.
 */
#define ORIGIN_BITS 16
#define ORIGIN_FLAGS_SHIFT 16
#define ORIGIN_IS_INIT CHANNEL_STACKS

/* tracer/preload/locks/futex_lock.h says how it works. */
struct futex_lock {
	u32 owner;
	u32 has_waiters;
};

/* `head` and `tail` count bytes from the start of the run, and never wrap. */
struct lock_channel {
	/* Written by the programs. */
	struct futex_lock writer_lock;
	u64 head;
	u64 lost;
	u64 stalled_at; /* one more than the tail at which a writer gave up waiting for room */
	u32 processes;	/* the last number that a process has taken */
	u32 forks_under_way;
	u64 padding[3];
	/* Written by cordon, on a cache line of their own. */
	u64 tail;	    /* its low half is the futex on which a writer waits for room */
	u32 read_requested; /* a writer sets this futex to wake cordon, which clears it */
	u32 closed;
};
