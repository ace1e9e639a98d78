// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The hooks on making objects, and on handing them to other threads. unshared.h says what for. */
#include <semaphore.h>
#include <stdlib.h>
#include <threads.h>

#include "aside.h"
#include "real.h"
#include "thread_exit.h"
#include "unshared.h"

void __lsan_do_leak_check(void) __attribute__((weak));

/* A leak checker judges a block by who asked for it, so no frame of this library may come between. */
INLINE bool may_see_result(void)
{
	return LIKELY(LOAD(is_resolved) && !__lsan_do_leak_check && !LOAD(is_aside));
}

INLINE void *made(void *block, size_t size)
{
	note_made(block, size);
	return block;
}

/* The search for the real functions may itself allocate, so it finds these first. */

EXPORT TAIL_CALLS void *malloc(size_t size)
{
	if (may_see_result())
		return made(real.malloc(size), size);
	if (!have_real() && !real.malloc)
		return NULL;
	return real.malloc(size);
}

EXPORT TAIL_CALLS void *calloc(size_t count, size_t size)
{
	if (may_see_result())
		return made(real.calloc(count, size), count * size);
	if (!have_real() && !real.calloc)
		return NULL;
	return real.calloc(count, size);
}

/* C++ makes an object with this if its mutex is aligned to a cache line. */
EXPORT TAIL_CALLS void *aligned_alloc(size_t alignment, size_t size)
{
	if (may_see_result())
		return made(real.aligned_alloc(alignment, size), size);
	if (!have_real())
		return NULL;
	return real.aligned_alloc(alignment, size);
}

EXPORT TAIL_CALLS int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
				     void *(*function)(void *), void *argument)
{
	if (!have_real())
		return EAGAIN;
	before_new_thread();
	note_handover();
	return real.thread_create(thread, attributes, function, argument);
}

EXPORT int thrd_create(thrd_t *thread, thrd_start_t function, void *argument)
{
	before_new_thread();
	note_handover();
	return have_real() && real.thrd_create ? real.thrd_create(thread, function, argument) : thrd_error;
}

EXPORT TAIL_CALLS int sem_post(sem_t *semaphore)
{
	if (!have_real())
		return -1;
	note_handover();
	return real.sem_post(semaphore);
}

EXPORT TAIL_CALLS int pthread_barrier_wait(pthread_barrier_t *barrier)
{
	if (!have_real())
		return EINVAL;
	note_handover();
	return real.barrier_wait(barrier);
}
