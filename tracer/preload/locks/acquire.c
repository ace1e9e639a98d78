// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "acquire.h"

#include "tallies.h"

#define STUCK_SECONDS 1
/* A timeout shorter than this is a way to back off, as trylock is. */
#define BRIEF_NS (SECOND_NS / 2)
#define SPINS_PER_CLOCK_READ 1024

bool is_brief(clockid_t clock, const struct timespec *deadline)
{
	if (!deadline || (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC))
		return false;

	s64 limit = clock_ns(clock) + BRIEF_NS;

	return deadline->tv_sec < limit / SECOND_NS ||
	       (deadline->tv_sec == limit / SECOND_NS && deadline->tv_nsec < limit % SECOND_NS);
}

HOT_CODE void check_nested(struct thread *thread, struct hold *wanted)
{
	const struct hold *own = find_hold(thread, wanted->lock);

	if (LIKELY(!own)) {
		report_order_if_new(thread, wanted);
		return;
	}

	bool is_recursive = wanted->type == LOCK_MUTEX &&
			    (mutex_kind(wanted->lock) & MUTEX_TYPE_MASK) == PTHREAD_MUTEX_RECURSIVE;

	/* A lock that was made anew over a held one is another lock. */
	if (own->generation && wanted->generation && own->generation != wanted->generation)
		drop_hold(thread, (struct hold *)own);
	else if (own->flags & wanted->flags & LOCK_SHARED)
		check_second_read(thread, own, wanted);
	else if (!is_recursive)
		report_with_holds(thread, LOCK_EVENT_ORDER, wanted);
}

static int spin_until_stuck(const struct request *request)
{
	u64 deadline_ns = clock_ns(CLOCK_MONOTONIC) + STUCK_SECONDS * SECOND_NS;

	while (clock_ns(CLOCK_MONOTONIC) < deadline_ns) {
		for (int spin = 0; spin < SPINS_PER_CLOCK_READ; spin++) {
			if (!is_locked(request->lock, LOCK_SPIN) && !request->functions->try(request->lock))
				return 0;
			relax();
		}
	}
	return ETIMEDOUT;
}

/* The first part of an endless wait. It gives ETIMEDOUT once the thread counts as stuck. */
static int wait_until_stuck(const struct request *request)
{
	struct timespec deadline = {};

	if (request->type == LOCK_SPIN)
		return spin_until_stuck(request);
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += STUCK_SECONDS;
	return request->functions->timed(request->lock, &deadline);
}

NOINLINE int wait_for(struct thread *thread, const struct request *request, struct hold *wanted)
{
	bool is_contended = request->wait_kind == FOREVER || is_locked(request->lock, request->type);
	s64 start = is_contended ? clock_ns(CLOCK_MONOTONIC) : 0;

	if (is_contended)
		contention_begin_wait(thread, request->lock, request->type, start);
	leave(thread);
	int result = request->wait_kind == FOREVER ? wait_until_stuck(request) : call_real(request);
	bool is_stuck = result == ETIMEDOUT && request->wait_kind == FOREVER;

	if (!enter())
		return is_stuck ? call_real(request) : result;
	if (is_stuck) {
		check_stuck(thread, wanted);
		leave(thread);
		result = call_real(request);
		if (!enter())
			return result;
		report(thread, LOCK_EVENT_RESUMED, 0, wanted, NULL, NULL);
	}
	contention_end_wait(thread);
	if (is_contended && (result == 0 || result == ETIMEDOUT)) {
		u64 now_ns = clock_ns(CLOCK_MONOTONIC);

		tally(thread, LOCK_EVENT_WAITED, wanted, now_ns - start, now_ns);
	}
	return result;
}

NOINLINE void time_hold(struct thread *thread, const void *lock)
{
	/* A recursive mutex is held from the first time that it is taken. */
	if (!find_hold(thread, lock))
		contention_begin_hold(thread, lock, clock_ns(CLOCK_MONOTONIC));
}

static void save_digest(struct thread *thread, const struct hold *hold)
{
	u64 *word = digest_word(hold->lock, hold->type);

	/* The lock may have been made anew while it was held. */
	if (word && (LOAD(*spare_word(hold->lock, hold->type)) & ~WAITED_FOR) == hold->generation)
		ADD(*word, thread->digests.unsaved);
	thread->digests.unsaved = 0;
}

u64 end_hold(struct thread *thread, struct hold *hold, u64 *now_ns)
{
	struct hold ended = *hold;

	drop_hold(thread, hold);
	if (ended.flags & HOLD_DIGESTED && thread->digests.unsaved)
		save_digest(thread, &ended);
	if (!may_have_waiters(ended.lock, ended.type) || find_hold(thread, ended.lock))
		return 0;
	*now_ns = clock_ns(CLOCK_MONOTONIC);
	return contention_end_hold(thread, &ended, *now_ns);
}

/* The event is written after the unlock, so that the waiters do not wait for that too. */
NOINLINE int release_slowly(struct thread *thread, struct hold *hold)
{
	struct hold ended = *hold;
	u64 now_ns = 0, held_ns = end_hold(thread, hold, &now_ns);

	leave_after_handover(thread);
	int result = real.unlock[ended.type](ended.lock);

	if (held_ns && enter()) {
		tally(thread, LOCK_EVENT_KEPT_WAITING, &ended, held_ns, now_ns);
		leave(thread);
	}
	return result;
}
