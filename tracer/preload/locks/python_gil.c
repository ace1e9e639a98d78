// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "python_gil.h"

#include "tallies.h"

#define MICROSECOND_NS 1000
#define MAX_INTERVAL_US (3600 * SECOND_NS / MICROSECOND_NS)
/* The thread may have lost the processor since it worked out its deadline. */
#define MAX_LATENESS_NS SECOND_NS

/* How far apart two of an interpreter's own variables can lie. */
#define MAX_VARIABLE_DISTANCE (256 << 10)

/* Null unless the program is linked with an interpreter that has them. */
#define OF_PYTHON __attribute__((weak, visibility("default")))
extern int Py_IsInitialized(void) OF_PYTHON;
extern unsigned long _PyEval_GetSwitchInterval(void) OF_PYTHON;
extern char _PyThreadState_Current[] OF_PYTHON; /* until 3.7 */

/* The part of the lock that has been laid out in this way since Python 3.7. */
struct gil {
	u64 interval_us;
	const void *last_holder;
	int is_locked;
	u64 switches;
	pthread_cond_t condition;
	pthread_mutex_t mutex;
};

INLINE const struct gil *gil_around(const void *condition)
{
	return condition - offsetof(struct gil, condition);
}

static bool is_due_within(const struct timespec *deadline, u64 now_ns, u64 interval_ns)
{
	s64 left_ns = (u64)deadline->tv_sec * SECOND_NS + deadline->tv_nsec - now_ns;

	return left_ns >= -MAX_LATENESS_NS && left_ns <= (s64)interval_ns;
}

static bool has_shape_of_gil(const void *condition, const void *mutex)
{
	const struct gil *gil = gil_around(condition);

	if (mutex != &gil->mutex)
		return false;
	/* Unless this is the GIL, the page before the condition's may not be there. */
	if ((u64)gil / PAGE_BYTES != (u64)condition / PAGE_BYTES && !(Py_IsInitialized && is_readable(gil)))
		return false;
	return gil->is_locked == 1 && (u64)gil->last_holder >= PAGE_BYTES && gil->interval_us &&
	       gil->interval_us <= MAX_INTERVAL_US;
}

INLINE bool is_old_python(void)
{
	return _PyThreadState_Current && _PyEval_GetSwitchInterval;
}

/* 0 if the condition cannot be an interpreter lock's. */
static u64 switch_interval_us(const void *condition, const void *mutex)
{
	if (!is_old_python())
		return has_shape_of_gil(condition, mutex) ? gil_around(condition)->interval_us : 0;

	u64 distance = __builtin_labs((long)condition - (long)_PyThreadState_Current);

	return distance <= MAX_VARIABLE_DISTANCE ? _PyEval_GetSwitchInterval() : 0;
}

bool gil_begin_wait(struct thread *thread, const void *condition, const void *mutex,
		    const struct timespec *deadline)
{
	u64 interval_ns = switch_interval_us(condition, mutex) * MICROSECOND_NS;

	if (!deadline || !interval_ns)
		return false;
	if (thread->timing.gil_wait_start_ns)
		return true;

	u64 now_ns = clock_ns(CLOCK_MONOTONIC);

	/* Which clock the condition uses depends on the version. */
	if (!is_due_within(deadline, now_ns, interval_ns) &&
	    !is_due_within(deadline, clock_ns(CLOCK_REALTIME), interval_ns))
		return false;
	thread->timing.gil_wait_start_ns = now_ns;
	return true;
}

void gil_end_wait(struct thread *thread, void *condition, struct stack *stack)
{
	bool goes_on = !is_old_python() && gil_around(condition)->is_locked == 1;

	if (goes_on || !thread->timing.gil_wait_start_ns)
		return;

	struct hold wanted = {.lock = condition, .stack = stack};
	u64 now_ns = clock_ns(CLOCK_MONOTONIC);

	tally(thread, LOCK_EVENT_WAITED_FOR_GIL, &wanted, now_ns - thread->timing.gil_wait_start_ns, now_ns);
	thread->timing.gil_wait_start_ns = 0;
}
