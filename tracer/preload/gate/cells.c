// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Takes a region's cells, for a thread or for the counts of an earlier region. */
#include "post.h"

static bool is_base(__u64 key)
{
	unsigned int opcode = opcode_in(key);

	return opcode == GATE_OPCODE_BASE_POSTED || opcode == GATE_OPCODE_BASE_FETCHED;
}

/*
 * By swapping its key in, so that the reader can stop at the first empty cell. NULL if the region
 * is full.
 */
struct gate_cell *take_cell(int link, struct gate_region *region, __u64 key)
{
	/* Only a hint, which may be of a newer region. */
	__u64 number = pace_load(links[link].cells_taken);

	if (number > GATE_CELLS || (number && !pace_load(region->cells[number - 1].key)))
		number = 0;
	name_device(region, device_in(key));
	for (; number < GATE_CELLS; number++) {
		__u64 vacant = 0;

		if (__atomic_compare_exchange_n(&region->cells[number].key, &vacant, key, false,
						__ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
			__atomic_store_n(&links[link].cells_taken, number + 1, __ATOMIC_RELEASE);
			return &region->cells[number];
		}
	}
	return NULL;
}

static bool takes_key(const struct gate_region *region, __u64 key)
{
	return region && (!is_about_completions(key) || reads_completions(region));
}

/*
 * The thread's cell for a key, which is taken if need be. NULL if there is no room, even in a new
 * region.
 */
static struct gate_cell *cell_for(struct thread *thread, int link, __u64 key)
{
	struct view *view = &thread->views[link];

	for (int tries = 0; tries < 2 && takes_key(view->region, key) && device_in(key) != NO_DEVICE;
	     tries++) {
		__u16 place = scatter(key, CELL_INDEX_BITS);
		struct gate_cell *cell;

		for (; view->cell_index[place]; place++) {
			cell = &view->region->cells[view->cell_index[place] - 1];
			if (cell->key == key)
				return cell;
		}
		if ((cell = take_cell(link, view->region, key))) {
			view->cell_index[place] = cell - view->region->cells + 1;
			return cell;
		}
		replace_full_region(link, view->generation);
		refresh_thread();
	}
	return NULL;
}

void count_slowly(struct thread *thread, struct recent *recent, __u64 key, __u64 bytes, __u64 messages)
{
	/* A change of region on the way clears this again. */
	recent->key = key;
	for (int link = 0; link < LINKS; link++) {
		recent->cells[link] = cell_for(thread, link, key);
		if (recent->cells[link]) {
			add_to_cell(recent->cells[link], bytes, messages);
		} else if (takes_key(thread->views[link].region, key)) {
			/* That is a count of posts. */
			if (!is_about_completions(key))
				__atomic_fetch_add(&thread->views[link].region->uncounted, messages,
						   __ATOMIC_RELAXED);
			recent->key = 0;
		}
	}
}

/* What a count has gained since this was last called on it. */
static __u64 take_gain(const __u64 *count, __u64 *carried)
{
	__u64 gain = pace_load(*count) - *carried;

	*carried += gain;
	return gain;
}

void carry_over(int link, struct gate_region *from, struct gate_region *to)
{
	__u64 uncounted = take_gain(&from->uncounted, &from->carried_uncounted);

	for (struct gate_cell *old = from->cells; old < from->cells + GATE_CELLS && pace_load(old->key);
	     old++) {
		if (is_about_completions(old->key))
			continue;

		__u64 messages = take_gain(&old->messages, &old->carried_messages);
		__u64 bytes = take_gain(&old->bytes, &old->carried_bytes);
		__u64 key = pace_load(old->key);
		struct gate_cell *cell;

		if (!to || !(messages | bytes) || is_base(key))
			continue;
		if (device_in(key) < GATE_DEVICES && (cell = take_cell(link, to, key)))
			add_to_cell(cell, bytes, messages);
		else
			uncounted += messages;
	}
	if (to)
		__atomic_fetch_add(&to->uncounted, uncounted, __ATOMIC_RELAXED);
}
