// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Each thread counts in cells of its own, so a post needs no atomic addition. A new thread inherits an ended
 * one's. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "post.h"

__thread struct thread *this_thread;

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

__attribute__((constructor)) static void start(void)
{
	pthread_key_create(&exit_hook, retire_thread);
	at_fork(lock_idle, unlock_idle, unlock_idle);
}

static struct thread *begin_thread(void)
{
	lock_idle();
	struct thread *thread = idle_threads;

	if (thread)
		idle_threads = thread->next_idle;
	unlock_idle();
	if (thread || (thread = calloc(1, sizeof(*thread))))
		pthread_setspecific(exit_hook, thread);
	return thread;
}

static void refresh_view(struct thread *thread, int link)
{
	struct view *view = &thread->views[link];
	__u64 generation = pace_load(links[link].generation);

	if (view->generation == generation)
		return;
	free(view->cell_index);
	view->generation = generation;
	view->region = pace_load(links[link].region);
	view->cell_index = view->region ? calloc(1 << CELL_INDEX_BITS, sizeof(*view->cell_index)) : NULL;
	if (!view->cell_index)
		view->region = NULL;
	for (int device = 0; link == DAEMON && device < GATE_DEVICES; device++)
		thread->credits[device] = (struct credit){PACE_NO_VERSION};
}

struct thread *refresh_thread(void)
{
	if (!pace_load(links[DAEMON].generation) && !pace_load(links[RECORDER].generation))
		return NULL;

	int saved_errno = errno;

	if (!this_thread)
		this_thread = begin_thread();
	for (int link = 0; this_thread && link < LINKS; link++)
		refresh_view(this_thread, link);
	errno = saved_errno;
	return this_thread;
}

/* By swapping its key in, so that the reader can stop at the first empty cell. */
static struct gate_cell *take_cell(struct view *view, int link, __u64 key)
{
	/* Only a hint, which may be of a newer region than the view's. */
	__u64 number = pace_load(links[link].cells_taken);

	if (number > GATE_CELLS || (number && !pace_load(view->region->cells[number - 1].key)))
		number = 0;
	for (; number < GATE_CELLS; number++) {
		struct gate_cell *cell = &view->region->cells[number];
		__u64 vacant = 0;
		__u16 place;

		if (__atomic_compare_exchange_n(&cell->key, &vacant, key, false, __ATOMIC_RELEASE,
						__ATOMIC_RELAXED)) {
			__atomic_store_n(&links[link].cells_taken, number + 1, __ATOMIC_RELEASE);
			find_cell(view, key, &place);
			view->cell_index[place] = number + 1;
			return cell;
		}
	}
	return NULL;
}

void count_in_new_cell(struct thread *thread, int link, __u64 key, __u64 bytes, __u64 messages)
{
	unsigned int device = (__u8)(key >> GATE_KEY_DEVICE_SHIFT);
	struct view *view = &thread->views[link];

	for (int tries = 0; tries < 2 && view->region && device != NO_DEVICE; tries++) {
		struct gate_cell *cell;

		name_device(view->region, device);
		if ((cell = take_cell(view, link, key)))
			return add_to_cell(cell, bytes, messages);
		replace_full_region(link, view->generation);
		refresh_thread();
	}
	if (view->region)
		__atomic_fetch_add(&view->region->uncounted, messages, __ATOMIC_RELAXED);
}
