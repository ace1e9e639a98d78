// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Each thread counts in cells of its own, so a post needs no atomic addition. A new thread inherits
 * an ended one's.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "post.h"

/*
 * A thread that has made N posts in this tick of the clock makes N / 64 more before it looks again,
 * up to 63.
 */
#define POSTS_PER_SKIP 64
#define MOST_SKIPPED 63

__thread struct thread *this_thread;
struct thread *all_threads;

static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static struct thread *idle_threads;
static pthread_key_t exit_hook;

static void lock_idle(void)
{
	pthread_mutex_lock(&idle_lock);
}

static void unlock_idle(void)
{
	pthread_mutex_unlock(&idle_lock);
}

static void retire_thread(void *state)
{
	struct thread *thread = state;

	this_thread = NULL;
	lock_idle();
	thread->next_idle = idle_threads;
	idle_threads = thread;
	unlock_idle();
}

void start_threads(void)
{
	pthread_key_create(&exit_hook, retire_thread);
	at_fork(lock_idle, unlock_idle, unlock_idle);
}

static void open_accounts(struct thread *thread)
{
	static struct pacer no_pacer;
	struct gate_region *region = thread->views[DAEMON].region;

	for (int device = 0; device <= NO_DEVICE; device++) {
		struct pacer *pacer =
			region && device != NO_DEVICE ? &region->devices[device].pacer : &no_pacer;

		thread->accounts[device] = (struct account){pacer, {PACE_NO_VERSION}};
	}
}

static struct thread *begin_thread(void)
{
	lock_idle();
	struct thread *thread = idle_threads;

	if (thread)
		idle_threads = thread->next_idle;
	unlock_idle();
	if (!thread && (thread = calloc(1, sizeof(*thread)))) {
		thread->last = thread->recent;
		open_accounts(thread);
		lock_idle();
		thread->next = all_threads;
		__atomic_store_n(&all_threads, thread, __ATOMIC_RELEASE);
		unlock_idle();
	}
	if (thread)
		pthread_setspecific(exit_hook, thread);
	return thread;
}

static void refresh_view(struct thread *thread, int link)
{
	struct view *view = &thread->views[link];
	__u64 generation = pace_load(links[link].generation);

	if (view->generation == generation)
		return;
	memset(thread->recent, 0, sizeof(thread->recent));
	free(view->cell_index);
	view->generation = generation;
	view->region = pace_load(links[link].region);
	view->cell_index = view->region ? calloc(1 << CELL_INDEX_BITS, sizeof(*view->cell_index)) : NULL;
	if (!view->cell_index)
		view->region = NULL;
	if (link == DAEMON) {
		open_accounts(thread);
		note_region_left();
	}
}

/* The daemon's, unless it has none to renew and a recorder has. */
static void choose_lease(struct thread *thread)
{
	const struct gate_region *daemons = thread->views[DAEMON].region;
	bool is_daemons = daemons && (pace_load(daemons->lease_ns) || !thread->views[RECORDER].region);

	thread->leased_link = is_daemons ? DAEMON : RECORDER;

	const struct gate_region *region = thread->views[thread->leased_link].region;

	thread->lease_ns = region ? &region->lease_ns : &thread->last_lease_ns;
}

struct thread *refresh_thread(void)
{
	__u64 generation = pace_load(links_generation);
	int saved_errno = errno;
	struct thread *thread = this_thread ?: (this_thread = begin_thread());

	if (thread) {
		thread->generation = generation;
		for (int link = 0; link < LINKS; link++)
			refresh_view(thread, link);
		choose_lease(thread);
	}
	errno = saved_errno;
	return thread;
}

/* The slow path of begin_post. */
struct thread *check_thread(void)
{
	__u64 now_ns = clock_ns(CLOCK_MONOTONIC_COARSE);
	struct thread *thread = this_thread;

	if (now_ns >= pace_load(next_check_ns))
		check_links();
	if (!thread || thread->generation != pace_load(links_generation))
		thread = refresh_thread();
	if (!thread)
		return NULL;
	if (thread->tick_ns != now_ns) {
		thread->posts_in_tick = 0;
		shorten_stride(&thread->sampler, now_ns);
	}
	thread->tick_ns = now_ns;
	thread->last_lease_ns = pace_load(*thread->lease_ns);

	/* A daemon that has gone cannot announce its successor. */
	bool is_leased =
		now_ns + pace_load(links[thread->leased_link].clock_offset_ns) < thread->last_lease_ns;

	thread->posts_until_check = is_leased ? MIN(thread->posts_in_tick / POSTS_PER_SKIP, MOST_SKIPPED) : 0;
	thread->posts_in_tick += thread->posts_until_check + 1;
	return thread;
}
