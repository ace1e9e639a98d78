// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "real.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>

#include "other_checkers.h"

/* Another C library must still be able to load this one, which then only passes calls on. */
#pragma weak dlvsym
#pragma weak gnu_get_libc_version

/* Minor versions of glibc 2. */
#define NEW_RWLOCKS_SINCE 25
#define C11_THREADS_SINCE 28
#define CLOCKED_WAITS_SINCE 30
#define FIND_OBJECT_SINCE 35

struct real real HOT_DATA;
/* By itself, for assembly code to name. */
__attribute__((used)) void *real_syscall;
bool is_resolved, is_glibc, has_old_rwlocks;

#define FIND(field, name) (real.field = dlsym(RTLD_NEXT, name))

/* An older dlsym gives a symbol's first version, rather than its default. */
static void *find_version(const char *name, const char *version)
{
	return (dlvsym ? dlvsym(RTLD_NEXT, name, version) : NULL) ?: dlsym(RTLD_NEXT, name);
}

bool is_in_same_file(const void *one, const void *other)
{
	/* Not that of a sanitizer in the program, which would then start, and call the hooks. */
	typeof(dladdr) *find_file = dlsym(RTLD_NEXT, "dladdr");
	Dl_info of_one, of_other;

	return find_file && find_file(one, &of_one) && find_file(other, &of_other) &&
	       of_one.dli_fbase == of_other.dli_fbase;
}

/* glibc's debugging allocator has no default versions, so dlsym passes over it and gives libc's. */
static void *find_allocator(const char *name, const char *version)
{
	void *plain = dlsym(RTLD_NEXT, name), *versioned = is_glibc ? find_version(name, version) : plain;

	if (versioned != plain && is_in_same_file(plain, dlsym(RTLD_NEXT, "gnu_get_libc_version")))
		return versioned;
	return plain;
}

static void find_locks(void)
{
	FIND(mutex.try, "pthread_mutex_trylock");
	FIND(mutex.wait, "pthread_mutex_lock");
	FIND(mutex.timed, "pthread_mutex_timedlock");
	FIND(reader.try, "pthread_rwlock_tryrdlock");
	FIND(reader.wait, "pthread_rwlock_rdlock");
	FIND(reader.timed, "pthread_rwlock_timedrdlock");
	FIND(writer.try, "pthread_rwlock_trywrlock");
	FIND(writer.wait, "pthread_rwlock_wrlock");
	FIND(writer.timed, "pthread_rwlock_timedwrlock");
	FIND(spin.try, "pthread_spin_trylock");
	FIND(spin.wait, "pthread_spin_lock");
	FIND(unlock[LOCK_MUTEX], "pthread_mutex_unlock");
	FIND(unlock[LOCK_RWLOCK], "pthread_rwlock_unlock");
	FIND(unlock[LOCK_SPIN], "pthread_spin_unlock");
	FIND(destroy[LOCK_MUTEX], "pthread_mutex_destroy");
	FIND(destroy[LOCK_RWLOCK], "pthread_rwlock_destroy");
	FIND(destroy[LOCK_SPIN], "pthread_spin_destroy");
	FIND(mutex_init, "pthread_mutex_init");
	FIND(rwlock_init, "pthread_rwlock_init");
	FIND(spin_init, "pthread_spin_init");
	FIND(thread_create, "pthread_create");
	FIND(thread_join, "pthread_join");
	FIND(sem_post, "sem_post");
	FIND(barrier_wait, "pthread_barrier_wait");
	real.cond_wait = find_version("pthread_cond_wait", "GLIBC_2.3.2");
	real.cond_timedwait = find_version("pthread_cond_timedwait", "GLIBC_2.3.2");
}

/* A failed dlsym allocates its message, so nothing is asked for that this glibc cannot have. */
static void find_newer(int minor_version)
{
	has_old_rwlocks = minor_version < NEW_RWLOCKS_SINCE;
	if (minor_version >= C11_THREADS_SINCE || !is_glibc) {
		FIND(mtx_init, "mtx_init");
		FIND(thrd_create, "thrd_create");
		FIND(thrd_join, "thrd_join");
	}
	if (minor_version >= CLOCKED_WAITS_SINCE) {
		FIND(mutex.clocked, "pthread_mutex_clocklock");
		FIND(reader.clocked, "pthread_rwlock_clockrdlock");
		FIND(writer.clocked, "pthread_rwlock_clockwrlock");
		FIND(cond_clockwait, "pthread_cond_clockwait");
	}
	if (minor_version >= FIND_OBJECT_SINCE)
		FIND(find_object, "_dl_find_object");
}

static void find_the_rest(void)
{
	real.usable_size = find_allocator("malloc_usable_size", "GLIBC_2.2.5");
	if (!is_in_same_file(real.free, real.usable_size))
		real.usable_size = NULL;
	FIND(munmap, "munmap");
	FIND(dlclose, "dlclose");
	FIND(finalize, "__cxa_finalize");
	FIND(mlockall, "mlockall");
	FIND(setrlimit, "setrlimit");
	FIND(prlimit, "prlimit");
	FIND(prctl, "prctl");
	FIND(clock_gettime, "clock_gettime");
	FIND(exit, "exit");
	real_syscall = dlsym(RTLD_NEXT, "syscall");
	FIND(execve, "execve");
	FIND(execvpe, "execvpe");
	FIND(fexecve, "fexecve");
	real.spawn = find_version("posix_spawn", "GLIBC_2.15");
	real.spawnp = find_version("posix_spawnp", "GLIBC_2.15");
}

/* Threads that race here find the same addresses. */
NOINLINE bool resolve(void)
{
	static __thread volatile bool is_resolving;
	int saved_errno = errno, minor_version = 0;

	if (is_resolving)
		return false;
	is_resolving = true;
	leave_if_in_the_way();
	is_glibc = gnu_get_libc_version;
	for (const char *digit = is_glibc ? gnu_get_libc_version() + strlen("2.") : ""; *digit >= '0';
	     digit++)
		minor_version = minor_version * 10 + *digit - '0';
	real.malloc = find_allocator("malloc", "GLIBC_2.2.5");
	real.calloc = find_allocator("calloc", "GLIBC_2.2.5");
	real.aligned_alloc = find_allocator("aligned_alloc", "GLIBC_2.16");
	real.free = find_allocator("free", "GLIBC_2.2.5");
	real.realloc = find_allocator("realloc", "GLIBC_2.2.5");
	find_locks();
	find_newer(minor_version);
	find_the_rest();
	STORE(is_resolved, true);
	is_resolving = false;
	errno = saved_errno;
	return true;
}
