/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The system-call part of bpf_events.h. */
#pragma once

#include "common.h"
#include "python.h"

/* A syscall id is its ABI above SYSCALL_NR_BITS bits of number. */
#define SYSCALL_NR_BITS 12
#define SYSCALL_NR_INVALID ((1 << SYSCALL_NR_BITS) - 1)
#define SYSCALL_IDS (2 << SYSCALL_NR_BITS)
#define SYSCALL_NONE 0xffff

/* Two consecutive calls of one thread. */
struct edge {
	u16 from; /* SYSCALL_NONE for a thread's first call, and after a gap */
	u16 to;
};

/* For multiplicative hashing, which takes the top bits of the product. */
#define GOLDEN_RATIO_32 0x9e3779b1u

#define EDGE_SLOT_BITS 10

/* One CPU's counts of the edges that claimed a slot first. A slot is free while its count is 0. */
struct edge_slots {
	u64 counts[1 << EDGE_SLOT_BITS];
	struct edge edges[1 << EDGE_SLOT_BITS];
};

/* How much to copy from behind a pointer. "Next" is the argument after the pointer. */
enum pointee_kind {
	POINTEE_NONE,
	POINTEE_PATH,
	POINTEE_FIXED,		 /* `size` bytes */
	POINTEE_IF_ONE,		 /* the same, if the next is 1 */
	POINTEE_IF_SIZE,	 /* the same, if the next is `size` */
	POINTEE_IF_FUTEX_WAIT,	 /* the same, if the call is a futex operation that waits */
	POINTEE_SIZED,		 /* as many bytes as the next says, up to `size` */
	POINTEE_SIZED_BY_KERNEL, /* as many as the kernel writes to where the next points, up to `size` */
};

/* The most that is copied of anything but a path. */
#define POINTEE_BYTES 128

struct pointer_argument {
	u8 position;
	u8 kind;
	u8 size;
};

/* When to copy what a call's pointers point to. */
enum copy_time {
	COPY_AT_ENTRY,	    /* and again at the return, if a page was not resident */
	COPY_ONLY_AT_ENTRY, /* the kernel overwrites it */
	COPY_AT_SUCCESS,
};

/* Which argument, counted from 1, fills each field of a call; 0 for none. */
struct signature {
	u8 fd;
	u8 fd2;
	u8 len;
	u8 offset;
	u8 flags;
	u8 copy_time;
	struct pointer_argument pointers[2];
	u16 pointee_bytes;  /* the most that they can take in a batch; 0 for a call that has none */
	u16 plan;	    /* for its extras, or 0 */
	u16 register_bytes; /* 0 unless its record has all its arguments */
};

/* Which hooks pass over a call that a listing does not want. */
enum left_out {
	LEFT_OUT_AT_ENTRY = 1,
	LEFT_OUT_AT_RETURN = 2,
};

/* With the rest of a thread's state, this fits in one allocation of 4 KiB. */
#define BATCH_BYTES 3280

enum call_mark {
	CALL_SLEPT = 1,
	CALL_PREEMPTED = 2,
	CALL_NULL_POINTER = 4, /* for the first pointer; the next bit is for the second */
	CALL_HAS_REGISTERS = 16,
	CALL_HAS_EXTRAS = 32, /* they are in the ring buffer */
	CALL_LOST_EXTRAS = 64,
	CALL_GATHERS_AT_RETURN = 128,
};

/*
 * One call. Its six arguments follow it if it has CALL_HAS_REGISTERS. Then come its pointees and padding, and
 * last a `struct sleep` if it has CALL_SLEPT.
 */
struct call {
	u64 start_ns;
	u64 end_ns; /* 0 if it has not returned */
	s64 result;
	u64 len;
	s64 offset;
	u32 flags;
	u16 marks;
	u16 sample; /* the number of its stack sample, or 0 */
	s32 fd;
	s32 fd2;
	u16 syscall;
	u16 size;	     /* with all that follows it */
	u16 pointee_size[2]; /* 0 if unknown; a path's includes its NUL */
};

struct sleep {
	u64 blocked_ns;
	u64 sampled_ns; /* the blocked time that the call's stack sample stands for */
};

/* The first field of everything in the ring buffer. */
enum record_kind {
	RECORD_BATCH,
	RECORD_SAMPLE,
	RECORD_EARLIER_CALL,
	RECORD_PYTHON_FRAME,
	RECORD_EXTRAS,
};

enum batch_flag {
	BATCH_EXITED = 1,	  /* the thread's last batch */
	BATCH_RACED = 2,	  /* the thread flushed while it was being swept; only `thread` is valid */
	BATCH_SHIFTED_CLOCKS = 4, /* the thread is in a time namespace that has an offset */
	BATCH_HAS_RUNNABLE = 8,	  /* the kernel counts the time spent waiting for a CPU */
};

/* What the kernel counts for each thread. */
struct thread_counters {
	u64 cpu_ns;
	u64 runnable_ns;
	u64 user_ns;
	u64 system_ns;
	u64 minor_faults;
	u64 major_faults;
};

/* Heads `bytes` bytes of one thread's calls, in the ring buffer and in the sweep's output. */
struct batch {
	u64 kind;
	u64 thread;
	u64 process;
	u64 parent;
	u64 born_ns;
	u64 counted_from_ns;
	u64 time_ns;
	struct thread_counters counters; /* between those two times */
	u64 delivered;	 /* the thread's calls that reached user space before the first new one here */
	u64 lost;	 /* the thread's calls lost before this batch */
	u64 extras_sent; /* the thread's records of extras so far */
	u64 open_bytes;	 /* of a call in progress, which a sweep may put behind the others */
	u32 pid;
	u32 tid;
	u16 bytes;
	u16 skip;      /* leading calls that a sweep has already delivered */
	u16 in_flight; /* the syscall that the thread is inside, or SYSCALL_NONE */
	u16 flags;
	u8 comm[COMM_LEN];
	u8 thread_name[COMM_LEN];
};

#define STACK_PAGE_BYTES 4096
#define STACK_PAGES 5

/* Heads STACK_PAGES pages, from the one that `sp` is in. The first `pages` of them are valid. */
struct sample {
	u64 kind;
	u64 thread;
	struct owner owner;
	u64 ip;
	u64 sp;
	u64 bp;
	u64 thread_pointer;
	struct python_walk python;
	u32 pages;
	u16 number;
	u16 weight;
};

/* A call that is in no batch: it began before tracing did, or is still asleep as tracing ends. */
struct loose_call {
	u64 kind;
	u64 thread;
	u64 time_ns;
	u32 tid;
	u32 is_earlier; /* it began before tracing did */
	struct call call;
	struct sleep sleep;
};

/* What cordon_sleepers writes for each thread. The stack is for user space to copy. */
struct sleeper {
	struct loose_call wait;
	struct sample registers;
};

#define UNIX_PATH_BYTES 108

/* One end of a socket. */
struct endpoint {
	u16 port; /* in the host's byte order */
	u16 size;
	u8 address[UNIX_PATH_BYTES]; /* an IP address, or the name of a Unix socket */
};

/* What cordon_sockets writes for each descriptor of a socket. */
struct open_socket {
	u64 inode;
	u16 family;
	u8 is_tcp;
	u8 is_listening;
	u8 has_backlog; /* as a TCP listener has, and each connection that it accepted */
	u8 no_delay;
	u16 unused;
	struct endpoint local;
	struct endpoint peer;
};
