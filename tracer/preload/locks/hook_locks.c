// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The hooks on mutexes, read-write locks and spinlocks. */
#include <threads.h>

#include "acquire.h"
#include "python_gil.h"
#include "tallies.h"

#define MUTEX(...) acquire((struct request){lock, &real.mutex, LOCK_MUTEX, 0, __VA_ARGS__}, THIS_FRAME)
#define READER(...)                                                                                          \
	acquire((struct request){lock, &real.reader, LOCK_RWLOCK, LOCK_SHARED, __VA_ARGS__}, THIS_FRAME)
#define WRITER(...) acquire((struct request){lock, &real.writer, LOCK_RWLOCK, 0, __VA_ARGS__}, THIS_FRAME)
#define SPIN(...) acquire((struct request){(void *)lock, &real.spin, LOCK_SPIN, 0, __VA_ARGS__}, THIS_FRAME)

/* The four ways to take a lock in one mode. */
#define ACQUIRE_HOOKS(TAKE, type, prefix, verb)                                                              \
	EXPORT HOT_CODE int prefix##verb(type *lock)                                                         \
	{                                                                                                    \
		return TAKE(FOREVER);                                                                        \
	}                                                                                                    \
	EXPORT HOT_CODE int prefix##try##verb(type *lock)                                                    \
	{                                                                                                    \
		return TAKE(TRY);                                                                            \
	}                                                                                                    \
	EXPORT int prefix##timed##verb(type *lock, const struct timespec *deadline)                          \
	{                                                                                                    \
		return TAKE(TIMED, CLOCK_REALTIME, deadline);                                                \
	}                                                                                                    \
	EXPORT int prefix##clock##verb(type *lock, clockid_t clock_id, const struct timespec *deadline)      \
	{                                                                                                    \
		return TAKE(CLOCKED, clock_id, deadline);                                                    \
	}

ACQUIRE_HOOKS(MUTEX, pthread_mutex_t, pthread_mutex_, lock)
ACQUIRE_HOOKS(READER, pthread_rwlock_t, pthread_rwlock_, rdlock)
ACQUIRE_HOOKS(WRITER, pthread_rwlock_t, pthread_rwlock_, wrlock)

EXPORT int pthread_spin_lock(pthread_spinlock_t *lock)
{
	return SPIN(FOREVER);
}

EXPORT int pthread_spin_trylock(pthread_spinlock_t *lock)
{
	return SPIN(TRY);
}

EXPORT HOT_CODE int pthread_mutex_unlock(pthread_mutex_t *lock)
{
	return release(lock, LOCK_MUTEX, THIS_FRAME);
}

EXPORT HOT_CODE int pthread_rwlock_unlock(pthread_rwlock_t *lock)
{
	return release(lock, LOCK_RWLOCK, THIS_FRAME);
}

EXPORT int pthread_spin_unlock(pthread_spinlock_t *lock)
{
	return release((void *)lock, LOCK_SPIN, THIS_FRAME);
}

/* Passes on the result of an initialiser. */
static int initialised(int result, void *lock, enum lock_type type, const struct frame *frame)
{
	if (result == 0) {
		note_origin(lock, type, frame);
		note_made(lock, sizeof(pthread_mutex_t));
	}
	return result;
}

EXPORT int pthread_mutex_init(pthread_mutex_t *lock, const pthread_mutexattr_t *attributes)
{
	check_reuse(lock, 1, THIS_FRAME);
	if (have_real())
		return initialised(real.mutex_init(lock, attributes), lock, LOCK_MUTEX, THIS_FRAME);
	memset(lock, 0, sizeof(*lock));
	return 0;
}

EXPORT int pthread_rwlock_init(pthread_rwlock_t *lock, const pthread_rwlockattr_t *attributes)
{
	check_reuse(lock, 1, THIS_FRAME);
	if (have_real())
		return initialised(real.rwlock_init(lock, attributes), lock, LOCK_RWLOCK, THIS_FRAME);
	memset(lock, 0, sizeof(*lock));
	return 0;
}

EXPORT int pthread_spin_init(pthread_spinlock_t *lock, int shared)
{
	check_reuse((void *)lock, 1, THIS_FRAME);
	if (have_real())
		return initialised(real.spin_init((void *)lock, shared), (void *)lock, LOCK_SPIN, THIS_FRAME);
	*lock = SPINLOCK_FREE;
	return 0;
}

static int destroy(void *lock, enum lock_type type, const struct frame *frame)
{
	struct thread *thread = enter();

	if (thread) {
		check_destroy(thread, lock, type, frame);
		leave(thread);
	}
	return have_real() ? real.destroy[type](lock) : 0;
}

EXPORT int pthread_mutex_destroy(pthread_mutex_t *lock)
{
	return destroy(lock, LOCK_MUTEX, THIS_FRAME);
}

EXPORT int pthread_rwlock_destroy(pthread_rwlock_t *lock)
{
	return destroy(lock, LOCK_RWLOCK, THIS_FRAME);
}

EXPORT int pthread_spin_destroy(pthread_spinlock_t *lock)
{
	return destroy((void *)lock, LOCK_SPIN, THIS_FRAME);
}

INLINE int call_real_wait(void *condition, void *mutex, enum wait_kind wait_kind, clockid_t clock,
			  const struct timespec *deadline)
{
	if (!have_real())
		return ENOSYS;
	if (wait_kind == FOREVER)
		return real.cond_wait(condition, mutex);
	if (wait_kind == TIMED)
		return real.cond_timedwait(condition, mutex, deadline);
	return real.cond_clockwait ? real.cond_clockwait(condition, mutex, clock, deadline) : ENOSYS;
}

static void give_up_for_wait(struct thread *thread, struct hold *hold)
{
	struct hold ended = *hold;
	u64 now_ns = 0, held_ns = end_hold(thread, hold, &now_ns);

	if (held_ns)
		tally(thread, LOCK_EVENT_KEPT_WAITING, &ended, held_ns, now_ns);
}

/* A wait gives the mutex up and takes it again, under whatever else the thread holds. */
static int await(void *condition, void *mutex, enum wait_kind wait_kind, clockid_t clock,
		 const struct timespec *deadline, const struct frame *frame)
{
	struct thread *thread = enter();
	struct hold again, *hold = NULL;
	bool is_for_gil = false;

	if (thread) {
		again = hold_of(thread, mutex, LOCK_MUTEX, 0, FOREVER, frame);
		note_handover();
		hold = find_hold(thread, mutex);
		if (hold)
			give_up_for_wait(thread, hold);
		else
			check_stray_release(thread, mutex, LOCK_MUTEX, frame);
		if (thread->depth)
			check_nested(thread, &again);
		/*
		 * Already, because a cancelled wait never returns but its clean-up holds the mutex.
		 */
		if (hold)
			add_hold(thread, again);
		thread->parked_on = mutex;
		is_for_gil = hold && wait_kind == TIMED && gil_begin_wait(thread, condition, mutex, deadline);
		leave(thread);
	}

	int result = call_real_wait(condition, mutex, wait_kind, clock, deadline);

	if (thread && enter()) {
		thread->parked_on = NULL;
		if (!hold && mutex_owner(mutex) == thread->tid)
			add_hold(thread, again);
		if (may_have_waiters(mutex, LOCK_MUTEX))
			contention_begin_hold(thread, mutex, clock_ns(CLOCK_MONOTONIC));
		if (is_for_gil)
			gil_end_wait(thread, condition, again.stack);
		leave(thread);
	}
	return result;
}

EXPORT int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
	return await(condition, mutex, FOREVER, 0, NULL, THIS_FRAME);
}

EXPORT int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
				  const struct timespec *deadline)
{
	return await(condition, mutex, TIMED, 0, deadline, THIS_FRAME);
}

EXPORT int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
				  const struct timespec *deadline)
{
	return await(condition, mutex, CLOCKED, clock, deadline, THIS_FRAME);
}

/* C11's locks are pthread's, but glibc reaches those by inner calls that no hook sees. */

static int c11(int error)
{
	switch (error) {
	case 0:
		return thrd_success;
	case EBUSY:
		return thrd_busy;
	case ETIMEDOUT:
		return thrd_timedout;
	default:
		return thrd_error;
	}
}

EXPORT int mtx_init(mtx_t *lock, int type)
{
	check_reuse(lock, 1, THIS_FRAME);
	if (!have_real() || !real.mtx_init)
		return thrd_error;
	return initialised(real.mtx_init(lock, type), lock, LOCK_MUTEX, THIS_FRAME);
}

EXPORT int mtx_lock(mtx_t *lock)
{
	return c11(MUTEX(FOREVER));
}

EXPORT int mtx_trylock(mtx_t *lock)
{
	return c11(MUTEX(TRY));
}

EXPORT int mtx_timedlock(mtx_t *lock, const struct timespec *deadline)
{
	return c11(MUTEX(TIMED, CLOCK_REALTIME, deadline));
}

EXPORT int mtx_unlock(mtx_t *lock)
{
	return c11(release(lock, LOCK_MUTEX, THIS_FRAME));
}

EXPORT void mtx_destroy(mtx_t *lock)
{
	destroy(lock, LOCK_MUTEX, THIS_FRAME);
}

EXPORT int cnd_wait(cnd_t *condition, mtx_t *mutex)
{
	return c11(await(condition, mutex, FOREVER, 0, NULL, THIS_FRAME));
}

EXPORT int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline)
{
	return c11(await(condition, mutex, TIMED, 0, deadline, THIS_FRAME));
}
