/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* All that the library assumes of the processor and of glibc's layout on it: x86-64. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "invariants.h"

#define DWARF_BP 6
#define DWARF_SP 7
#define DWARF_RETURN_ADDRESS 16

/* What a hook's frame pointer points at. The caller's stack begins just above. */
struct frame {
	u64 bp;
	u64 return_address;
};

#define THIS_FRAME ((const struct frame *)__builtin_frame_address(0))

#define PAGE_BYTES 4096
#define CACHE_LINE_BYTES 64

/* Where glibc keeps this thread's own state. */
static inline void *thread_pointer(void)
{
	void *pointer;

	__asm__("mov %%fs:0, %0" : "=r"(pointer));
	return pointer;
}

#define relax() __builtin_ia32_pause()

#define MUTEX_TYPE_MASK 3
#define MUTEX_ROBUST 16
#define MUTEX_PROCESS_SHARED 128
#define RWLOCK_WRITE_LOCKED 2
#define RWLOCK_READER_SHIFT 3
/* Which of its 32-bit words hold an rwlock's state: since glibc 2.25, and before. */
#define RWLOCK_STATE_WORD 0
#define OLD_RWLOCK_READERS_WORD 1
#define OLD_RWLOCK_WRITER_WORD 6
#define SPINLOCK_FREE 1

static inline int mutex_kind(const void *lock)
{
	return ((const pthread_mutex_t *)lock)->__data.__kind;
}

static inline u32 mutex_owner(const void *lock)
{
	return ((const volatile pthread_mutex_t *)lock)->__data.__owner;
}

static inline bool is_locked(const void *lock, enum lock_type type)
{
	if (type == LOCK_MUTEX)
		return mutex_owner(lock) != 0;
	if (type == LOCK_SPIN)
		return *(const volatile int *)lock != SPINLOCK_FREE;

	extern bool has_old_rwlocks;
	const volatile unsigned *words = lock;

	if (has_old_rwlocks)
		return words[OLD_RWLOCK_READERS_WORD] || words[OLD_RWLOCK_WRITER_WORD];

	unsigned state = words[RWLOCK_STATE_WORD];

	return state & RWLOCK_WRITE_LOCKED || state >> RWLOCK_READER_SHIFT;
}

/* A spinlock does not say. */
static inline bool is_process_shared(const void *lock, enum lock_type type)
{
	/* glibc gives every robust mutex this flag too. */
	if (type == LOCK_MUTEX)
		return mutex_kind(lock) & MUTEX_PROCESS_SHARED;
	return type == LOCK_RWLOCK && ((const pthread_rwlock_t *)lock)->__data.__shared;
}

/* Whether a writer that waits keeps new readers out. PTHREAD_RWLOCK_PREFER_WRITER_NP does not. */
static inline bool prefers_writers(const pthread_rwlock_t *lock)
{
	extern bool has_old_rwlocks;
	unsigned kind = lock->__data.__flags;

	return has_old_rwlocks ? (u8)kind != 0 : kind == PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP;
}

/*
 * A word of the lock that glibc never reads and every initialiser zeroes, if it has one to itself.
 */
static inline u64 *spare_word(void *lock, enum lock_type type)
{
	pthread_mutex_t *mutex = lock;
	pthread_rwlock_t *rwlock = lock;

	if (type == LOCK_MUTEX && !(mutex_kind(lock) & (MUTEX_ROBUST | MUTEX_PROCESS_SHARED)))
		return (u64 *)&mutex->__data.__list.__next;
	if (type == LOCK_RWLOCK && !rwlock->__data.__shared)
		return (u64 *)&rwlock->__data.__pad2;
	return NULL;
}

/* A second such word, which only a mutex has. */
static inline u64 *digest_word(void *lock, enum lock_type type)
{
	return type == LOCK_MUTEX && spare_word(lock, type)
		       ? (u64 *)&((pthread_mutex_t *)lock)->__data.__list.__prev
		       : NULL;
}
