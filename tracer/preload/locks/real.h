/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The functions that the hooks stand in front of. */
#pragma once

#include <semaphore.h>
#include <spawn.h>

#include "common.h"

/* The ways to take one type of lock in one mode. */
struct lock_functions {
	int (*try)(void *);
	int (*wait)(void *);
	int (*timed)(void *, const struct timespec *);
	int (*clocked)(void *, clockid_t, const struct timespec *);
};

struct real {
	struct lock_functions mutex, reader, writer, spin;
	int (*unlock[3])(void *);
	int (*destroy[3])(void *);
	int (*mutex_init)(void *, const void *);
	int (*rwlock_init)(void *, const void *);
	int (*spin_init)(void *, int);
	int (*mtx_init)(void *, int);
	int (*cond_wait)(void *, void *);
	int (*cond_timedwait)(void *, void *, const struct timespec *);
	int (*cond_clockwait)(void *, void *, clockid_t, const struct timespec *);
	int (*thread_create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
	int (*thread_join)(pthread_t, void **);
	int (*thrd_create)(void *, int (*)(void *), void *);
	int (*thrd_join)(pthread_t, int *);
	int (*sem_post)(sem_t *);
	int (*barrier_wait)(pthread_barrier_t *);
	void *(*malloc)(size_t);
	void *(*calloc)(size_t, size_t);
	void *(*aligned_alloc)(size_t, size_t);
	void (*free)(void *);
	void *(*realloc)(void *, size_t);
	size_t (*usable_size)(void *); /* NULL unless it belongs to the same allocator as `free` */
	int (*munmap)(void *, size_t);
	int (*dlclose)(void *);
	void (*finalize)(void *);
	int (*mlockall)(int);
	int (*setrlimit)(int, const void *);
	int (*prlimit)(pid_t, int, const void *, void *);
	int (*prctl)(int, ...);
	int (*clock_gettime)(clockid_t, struct timespec *);
	void (*exit)(int);
	int (*find_object)(void *, void *);
	int (*execve)(const char *, char *const *, char *const *);
	int (*execvpe)(const char *, char *const *, char *const *);
	int (*fexecve)(int, char *const *, char *const *);
	typeof(posix_spawn) *spawn, *spawnp;
};

extern struct real real;
extern bool is_resolved, is_glibc;

bool resolve(void);
/* Whether two addresses belong to one program or library. It takes the loader's lock. */
bool is_in_same_file(const void *one, const void *other);

/*
 * False only for a call that the search for these functions has itself caused, through the
 * allocator.
 */
INLINE bool have_real(void)
{
	return LIKELY(LOAD(is_resolved)) || resolve();
}
