// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Starts the library, and follows threads and forks. */
#include "thread.h"

#include <limits.h>

#include "aside.h"
#include "channel.h"
#include "contention.h"
#include "hook_limits.h"
#include "lock_holds.h"
#include "maps.h"
#include "misuse.h"
#include "real.h"
#include "order_cache.h"
#include "other_checkers.h"
#include "thread_exit.h"
#include "tallies.h"

/* pthread_atfork is a static stub over this. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));

enum phase {
	NOT_STARTED,
	STARTING,
	WATCHING,
	OFF
};

__thread struct thread *current;
bool is_forked;

static __thread volatile bool is_outside; /* while it is being set up, and once it has ended */
static __thread bool is_fork_counted;
static struct thread *threads;
static pthread_key_t exit_key;
static u32 phase, last_serial;

/* What it has reported and measured belongs to another thread, or to another process. */
static void forget_history(struct thread *thread)
{
	memset(&thread->timing, 0, sizeof(thread->timing));
	memset(thread->digests.known_pairs, 0, sizeof(thread->digests.known_pairs));
}

EXPORT const struct holds_layout holds_layout __asm__(HOLDS_LAYOUT_SYMBOL) = {
	.thread_list = (u64)&threads,
	.thread_next = offsetof(struct thread, next),
	.thread_tid = offsetof(struct thread, tid),
	.thread_state = offsetof(struct thread, state),
	.running_state = THREAD_RUNNING,
	.thread_is_busy = offsetof(struct thread, is_busy),
	.thread_has_revoked = offsetof(struct thread, has_revoked),
	.thread_depth = offsetof(struct thread, depth),
	.thread_holds = offsetof(struct thread, held),
	.hold_bytes = sizeof(struct hold),
	.hold_lock = offsetof(struct hold, lock),
	.hold_flags = offsetof(struct hold, flags),
	.hold_stack = offsetof(struct hold, stack),
	.stack_depth = offsetof(struct stack, depth),
	.stack_addresses = offsetof(struct stack, addresses),
};

static void retire_thread(struct thread *thread)
{
	/* It was cancelled inside the library, or a signal handler has ended it there. */
	if (!enter()) {
		channel_abandon_lock();
		return;
	}

	contention_end_wait(thread);
	tallies_send(thread);
	check_thread_exit(thread);
	keep_taken_locks(thread);
	if (thread->reported_in == channel_process())
		channel_send(
			(struct lock_event){.kind = LOCK_EVENT_THREAD_END, .lock.thread = thread->serial},
			NULL, 0);
	is_outside = true;
	current = NULL;
	thread->depth = 0;
	STORE(thread->state, THREAD_FREE);
}

static void thread_end(void *value)
{
	struct thread *thread = value;

	if (!pin())
		return;
	/* The program's own destructors may yet release locks, so this waits for the last round. */
	if (++thread->exit_rounds >= PTHREAD_DESTRUCTOR_ITERATIONS || pthread_setspecific(exit_key, thread))
		retire_thread(thread);
	unpin();
}

/* Keeps cordon waiting for a child whose parent exits at once. */
static void before_fork(void)
{
	is_fork_counted = !LOAD(is_aside);
	if (is_fork_counted)
		ADD(channel->forks_under_way, 1);
}

/* The child's locks are copies, so their orders start afresh. */
static void in_child(void)
{
	bool was_outside = is_outside, was_busy = current && current->is_busy;

	if (is_aside) {
		if (is_fork_counted)
			ADD(channel->forks_under_way, -1);
		current = NULL;
		return;
	}
	is_forked = is_outside = true;
	channel_reset_lock();
	for (struct thread *thread = threads; thread; thread = thread->next)
		if (thread != current && thread->state == THREAD_RUNNING)
			thread->state = thread->depth ? THREAD_LEFT_BEHIND : THREAD_FREE;
	if (current) {
		current->is_busy = true;
		current->tid = SYSTEM_CALL(SYS_gettid);
		for (u32 i = 0; i < current->depth; i++)
			current->held[i].flags |= HOLD_INHERITED;
	}
	/* A fork from a signal handler may have interrupted a use of the tables. */
	if (!was_busy) {
		pins_reset();
		lock_ids_reset();
		order_cache_reset();
		contention_reset();
		if (current)
			forget_history(current);
		channel_register_process(STARTED_BY_FORK);
	}
	ADD(channel->forks_under_way, -1);
	if (current)
		current->is_busy = was_busy;
	is_outside = was_outside;
}

static bool set_up(char **variables)
{
	enum aside_reason reason = ASIDE_FOR_MEMORY_LIMIT;

	if (!is_glibc || !channel_open(variables))
		return false;
	if (find_other_checker(&reason) || is_address_space_tight() || !stacks_init() || !maps_init()) {
		channel_register_aside(reason);
		return false;
	}
	if (pthread_key_create(&exit_key, thread_end) || __register_atfork(before_fork, NULL, in_child, NULL))
		return false;

	channel_register_process(STARTED_BY_EXEC);
	maps_read();
	if (channel_lock()) {
		maps_report();
		channel_unlock();
	}
	return true;
}

/* Whether the library is watching. The first thread to come sets it up. */
static bool start(void)
{
	extern char **environ;

	/* The loader may call an allocator before there is an environment. */
	if (environ && SWAP_IF(phase, NOT_STARTED, STARTING))
		STORE(phase, set_up(environ) ? WATCHING : OFF);
	return LOAD(phase) == WATCHING;
}

/* The state of a thread that has ended, or else a new one. */
static struct thread *claim(void)
{
	struct thread *thread;

	for (thread = LOAD(threads); thread; thread = thread->next)
		if (LOAD(thread->state) == THREAD_FREE && SWAP_IF(thread->state, THREAD_FREE, THREAD_RUNNING))
			return thread;

	thread = reserve(sizeof(*thread));
	if (!thread) {
		channel_count_loss();
		return NULL;
	}
	thread->state = THREAD_RUNNING;
	do
		thread->next = LOAD(threads);
	while (!SWAP_IF(threads, thread->next, thread));
	return thread;
}

NOINLINE struct thread *thread_begin(void)
{
	if (is_outside || LOAD(phase) == OFF || LOAD(is_aside) || !have_real() || !pin())
		return NULL;

	int saved_errno = errno;

	is_outside = true;
	struct thread *thread = start() ? claim() : NULL;

	if (thread) {
		thread->is_busy = thread->has_revoked = false;
		thread->exit_rounds = thread->reported_in = 0;
		thread->parked_on = NULL;
		memset(thread->revoked, 0, sizeof(thread->revoked));
		thread->serial = ADD(last_serial, 1);
		forget_history(thread);
		thread->tid = SYSTEM_CALL(SYS_gettid);
		thread->has_made_memory = true;
		thread->taken_count = 0;
		/* Each thread must note the locks that it takes on a stack, so none is recent yet. */
		memset(thread->recent.sets, 0, sizeof(thread->recent.sets));
		thread->recent.used_words = 0;
		pthread_setspecific(exit_key, thread);
		current = thread;
	}
	is_outside = false;
	unpin();
	errno = saved_errno;
	return thread;
}

/* Even a program that takes no lock must show cordon that it was watched. */
__attribute__((constructor)) static void at_load(void)
{
	if (!current)
		thread_begin();
	if (current)
		watch_for_process_exit();
}

void threads_dismiss(void)
{
	current = NULL;
	for (struct thread *thread = LOAD(threads); thread; thread = thread->next)
		STORE(thread->has_revoked, true);
}

bool is_another_thread_busy(void)
{
	for (struct thread *thread = LOAD(threads); thread; thread = thread->next)
		if (thread->state == THREAD_RUNNING && thread->is_busy)
			return true;
	return false;
}

void threads_forget(void)
{
	for (struct thread *thread = LOAD(threads); thread; thread = thread->next)
		if (thread->state == THREAD_RUNNING)
			memory_keep(thread, sizeof(*thread), offsetof(struct thread, is_busy),
				    offsetof(struct thread, state));
	STORE(threads, NULL);
}

struct thread *find_holder(const void *lock, enum lock_type type, struct hold *copy)
{
	for (struct thread *thread = LOAD(threads); thread; thread = thread->next) {
		struct hold *hold =
			thread == current || thread->parked_on == lock ? NULL : find_hold(thread, lock);
		bool is_owner = type != LOCK_MUTEX || is_forked || mutex_owner(lock) == thread->tid;

		if (hold && is_owner) {
			*copy = *hold;
			return thread;
		}
	}
	return NULL;
}

void revoke_hold(struct thread *holder, void *lock)
{
	for (size_t i = 0; i < LENGTH(holder->revoked); i++) {
		if (SWAP_IF(holder->revoked[i], NULL, lock)) {
			STORE(holder->has_revoked, true);
			return;
		}
	}
	if (holder->state == THREAD_RUNNING)
		channel_count_loss();
}

NOINLINE bool thread_drop_revoked(struct thread *thread)
{
	__atomic_store_n(&thread->has_revoked, false, __ATOMIC_SEQ_CST);
	if (LOAD(is_aside)) {
		/* This may be a signal handler, and the code that it interrupted about to enter. */
		STORE(thread->has_revoked, true);
		current = NULL;
		leave(thread);
		return false;
	}
	for (size_t i = 0; i < LENGTH(thread->revoked); i++) {
		void *lock = __atomic_exchange_n(&thread->revoked[i], NULL, __ATOMIC_SEQ_CST);
		struct hold *hold = lock ? find_hold(thread, lock) : NULL;

		if (hold)
			drop_hold(thread, hold);
	}
	return true;
}
