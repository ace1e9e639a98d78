/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The invariants' part of bpf_events.h: the lock events that the preload library and the BPF
 * programs both send, and the records in which the BPF programs wrap them.
 */
#pragma once

#include "common.h"

enum lock_type {
	LOCK_MUTEX,
	LOCK_RWLOCK,
	LOCK_SPIN,
};

enum lock_flag {
	LOCK_SHARED = 1, /* taken for reading */
	LOCK_BRIEF = 2,	 /* asked for with a short timeout */
	/* Only BPF sets the rest. */
	LOCK_INITIALISED = 4, /* cordon observed its initialisation */
	LOCK_GUARD_ONLY = 8,  /* it may guard other orders, but its own are not checked */
	LOCK_OF_MODULE = 16,  /* lies in a kernel module, or was taken by one */
	LOCK_TENTATIVE = 32,  /* the call that takes it may yet fail */
	LOCK_PARKED = 64,     /* given up for a condition wait, whose end has no probe */
	LOCK_ROBUST = 128,    /* made to be left held */
	/* Only the library sets this. */
	LOCK_UNSHARED = 1 << 15, /* the thread has made it, and has yet to share it */
};

/* What a thread does. `lock` and `value` are fields of the `struct lock_event`. */
enum lock_event_kind {
	LOCK_EVENT_ORDER,	 /* asks for `lock` in a new order; the held locks follow */
	LOCK_EVENT_STUCK,	 /* has waited a second for `lock`; the held locks follow */
	LOCK_EVENT_RESUMED,	 /* is no longer stuck */
	LOCK_EVENT_NOT_HELD,	 /* releases `lock`, which is free */
	LOCK_EVENT_NOT_OWNER,	 /* releases `lock`, which another holds; that hold follows if it is known */
	LOCK_EVENT_HELD_EARLIER, /* releases `lock`, which it took before the probes were attached */
	LOCK_EVENT_DESTROY_HELD, /* destroys or frees `lock`, which is held; that hold follows if it is known
				  */
	LOCK_EVENT_ABANDONED,	 /* leaves `lock` held; `value` is an `enum departure` */
	LOCK_EVENT_RETIRED,	 /* `lock` has been destroyed or freed */
	LOCK_EVENT_WAITED,	 /* waited `value` nanoseconds for `lock` */
	LOCK_EVENT_READ_AGAIN,	 /* asks again to read `lock`, which prefers writers; its hold follows */
	LOCK_EVENT_JOINED,  /* joined tid `value` under `lock`; its own hold follows, and that thread's */
	LOCK_EVENT_COUNTED, /* passed `lock.address` to a rule's hook; `value` has its `count_hook` bits */
	LOCK_EVENT_MODULE,  /* the same for the kernel module at `lock.address`, whose name follows */
	LOCK_EVENT_PROCESS, /* a process begins, by fork or by exec as `value` says */
	LOCK_EVENT_PROCESS_END, /* `value` is its status, as `wait` gives it */
	LOCK_EVENT_THREAD,	/* `value` is its tid; its name follows */
	LOCK_EVENT_THREAD_END,
	LOCK_EVENT_MAPS,	   /* lines of /proc/self/maps follow */
	LOCK_EVENT_STACK,	   /* the return addresses of stack number `value` follow */
	LOCK_EVENT_EXEC,	   /* process `value` is about to run the program whose path follows */
	LOCK_EVENT_EXEC_FAILED,	   /* or not */
	LOCK_EVENT_SPAWNED,	   /* process `value` has been started on the program whose path follows */
	LOCK_EVENT_STOOD_ASIDE,	   /* the library stops, for an `aside_reason`; the program's path follows */
	LOCK_EVENT_KEPT_WAITING,   /* held `lock` for `value` nanoseconds while others waited for it */
	LOCK_EVENT_WAITED_FOR_GIL, /* waited `value` nanoseconds for the lock of a Python interpreter */
};

/* How a thread went away from a lock that it held. */
enum departure {
	LEFT_BY_EXIT,
	LEFT_BY_FORK,
	LEFT_FOR_USER_SPACE,
	LEFT_GLOBAL_BY_EXIT, /* it is a global variable, or is shared between processes */
};

enum process_start {
	STARTED_BY_FORK,
	STARTED_BY_EXEC,
	STARTED_UNCHECKED, /* by exec, and the library stands aside at once */
};

enum aside_reason {
	ASIDE_FOR_TSAN,
	ASIDE_FOR_MSAN,
	ASIDE_FOR_ASAN,
	ASIDE_FOR_VALGRIND,
	ASIDE_FOR_SECCOMP,
	ASIDE_FOR_MLOCKALL,
	ASIDE_FOR_MEMORY_LIMIT,
	ASIDE_FOR_CHILD_SECCOMP, /* only in a child of vfork */
};

/* A lock, as one thread holds it or asks for it. */
struct lock_info {
	u64 address;
	u64 generation; /* distinguishes the locks that have been at this address */
	u64 caller;	/* BPF: the return address of the call that took it */
	u32 stack;
	u32 thread;
	u32 type;
	u32 flags;
};

/* Followed by `size` bytes, and then padding to a multiple of eight. */
struct lock_event {
	u16 kind;
	u16 size;
	u32 process;
	u64 value;
	struct lock_info lock; /* with the thread that acts, and its stack */
};

/* Follows an event whose `value` is the sum of several waits or holds. */
struct lock_tally {
	u64 times;
	u64 longest_ns;
};

/* Follows LOCK_EVENT_PROCESS. */
struct process_info {
	u32 pid;
	u32 visible_pid; /* as cordon's PID namespace numbers it, or 0 */
	u8 comm[COMM_LEN];
};

/* What the BPF programs send, besides mappings. */

enum probe_record {
	RECORD_LOCK_EVENT = 0x100,
	RECORD_STACK_COPY,
	RECORD_SYMBOL,
};

/*
 * In the kernel's ring, KERNEL_STACK_DEPTH return addresses come between this and the event's
 * payload.
 */
struct probe_event {
	u64 record;
	struct owner owner;
	u64 thread;
	u8 comm[COMM_LEN];
	struct lock_event event; /* its `thread`s are tids */
};

#define KERNEL_STACK_DEPTH 20
#define STACK_COPY_BYTES 2048
/* A thread keeps a copy for each of its first holds. The last slot is for whatever it does now. */
#define STACK_SLOTS 7
#define NO_STACK STACK_SLOTS

/* Sent before an event whose `stack` is this slot, and cut to the bytes that could be read. */
struct stack_copy {
	u64 record;
	struct owner owner;
	u64 thread;
	u64 ip;
	u64 sp;
	u64 bp;
	u32 slot;
	u32 size;
	u8 bytes[STACK_COPY_BYTES];
};

/*
 * Sent before the first event with this address, as the kernel prints it: `name+0x1/0x20 [module]`.
 */
struct kernel_symbol {
	u64 record;
	u64 address;
	u8 text[176];
};

/* The cookie of a hook on a lock function is a `lock_type` and these. */
enum lock_hook {
	HOOK_TYPE_MASK = 3,
	HOOK_SHARED = 4,
	HOOK_TRY = 8,
	HOOK_MAY_FAIL = 16,
	HOOK_TIMED = 32,
	HOOK_CLOCKED = 64,
	HOOK_DESTROY = 128,
	HOOK_DOWNGRADE = 256,
	HOOK_FUNCTION_SHIFT = 16, /* uprobes: the function's number, under which its calls are counted */
	HOOK_FUNCTIONS = 32,
};

/* The cookie of a hook on a rule's function. */
enum count_hook {
	COUNT_ARGUMENT_MASK = 7, /* from 1; 0 is the result */
	COUNT_PUT = 8,
	COUNT_CREATE = 16,
	COUNT_EVENT = 32,      /* not at the entry of a function */
	COUNT_ENTRY_ONLY = 64, /* a constructor begins, and counts nothing yet */
	COUNT_NESTED = 128,    /* this and the next are added by the program */
	COUNT_BYSTANDER = 256,
	COUNT_RULE_SHIFT = 16,
	COUNT_PID_SHIFT = 32, /* the one process that a uprobe is for, if any */
};
