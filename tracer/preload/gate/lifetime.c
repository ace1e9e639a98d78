// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Keeps all that the process has posted, so that a daemon can learn what it sent while none ran.
 *
 * Posts know nothing of this. Whenever the daemon's link changes region, the cells of the one that
 * it leaves are added to the *base*, and the base is written into the new region. A region's base
 * plus its own cells is therefore the process's total at any moment, even after a SIGKILL.
 *
 * Only the holder of link.c's lock calls these.
 */
#include <string.h>

#include "post.h"

struct totals {
	__u64 bytes, fetched_bytes, messages;
};

static struct {
	__u64 image;
	struct gate_region *current, *previous;
	struct totals before_previous[GATE_DEVICES], base[GATE_DEVICES];
	struct gate_cell *posted_cells[GATE_DEVICES], *fetched_cells[GATE_DEVICES];
	bool is_carried; /* what the previous region gains goes to the current one's own cells */
	bool has_lost;	 /* some post had no cell */
} lifetime;

/* Set by threads that hold no lock. */
static bool may_have_stragglers;

bool takes_lifetime(const struct gate_region *region)
{
	return region && region->features & GATE_FEATURE_LIFETIME;
}

static void add_cell(const struct gate_cell *cell)
{
	__u64 key = pace_load(cell->key);
	unsigned int opcode = opcode_in(key), device = device_in(key);

	if (opcode >= GATE_OPCODE_FIRST_RESERVED || !goes_on_the_wire(opcode) || device >= GATE_DEVICES)
		return;

	struct totals *base = &lifetime.base[device];
	__u64 bytes = lifetime.is_carried ? cell->carried_bytes : pace_load(cell->bytes);

	base->bytes += bytes;
	base->messages += lifetime.is_carried ? cell->carried_messages : pace_load(cell->messages);
	if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_DRIVER1)
		base->fetched_bytes += bytes;
}

static void sum_previous(void)
{
	const struct gate_region *region = lifetime.previous;

	memcpy(lifetime.base, lifetime.before_previous, sizeof(lifetime.base));
	if (!region)
		return;
	for (int number = 0; number < GATE_CELLS && pace_load(region->cells[number].key); number++)
		add_cell(&region->cells[number]);
	lifetime.has_lost |= pace_load(region->uncounted) != 0;
}

static void write_cell(struct gate_cell **cell, __u64 opcode, __u64 device, __u64 bytes, __u64 messages)
{
	__u64 key = kind_of(opcode, 0) | device << GATE_KEY_DEVICE_SHIFT;

	if (!(bytes | messages))
		return;
	if (!*cell && !(*cell = take_cell(DAEMON, lifetime.current, key))) {
		lifetime.has_lost = true;
		return;
	}
	__atomic_store_n(&(*cell)->bytes, bytes, __ATOMIC_RELAXED);
	__atomic_store_n(&(*cell)->messages, messages, __ATOMIC_RELEASE);
}

static void set_flags(struct gate_region *region, __u64 flags)
{
	__atomic_fetch_or(&region->lifetime_flags, flags, __ATOMIC_RELEASE);
}

static void write_base(void)
{
	if (!takes_lifetime(lifetime.current))
		return;
	for (int device = 0; device < GATE_DEVICES; device++) {
		const struct totals *base = &lifetime.base[device];

		write_cell(&lifetime.posted_cells[device], GATE_OPCODE_BASE_POSTED, device, base->bytes,
			   base->messages);
		write_cell(&lifetime.fetched_cells[device], GATE_OPCODE_BASE_FETCHED, device,
			   base->fetched_bytes, 0);
	}
	set_flags(lifetime.current, GATE_LIFETIME_HAS_BASE | (lifetime.has_lost ? GATE_LIFETIME_LOST : 0));
}

void move_lifetime(struct gate_region *region, bool is_carried)
{
	if (!lifetime.is_carried)
		sum_previous();
	memcpy(lifetime.before_previous, lifetime.base, sizeof(lifetime.base));
	memset(lifetime.posted_cells, 0, sizeof(lifetime.posted_cells));
	memset(lifetime.fetched_cells, 0, sizeof(lifetime.fetched_cells));
	lifetime.previous = lifetime.current;
	lifetime.current = region;
	lifetime.is_carried = is_carried;
	lifetime.image = lifetime.image ?: clock_ns(CLOCK_MONOTONIC);

	__atomic_store_n(&region->image, lifetime.image, __ATOMIC_RELEASE);
	sum_previous();
	write_base();
	if (lifetime.previous)
		set_flags(lifetime.previous, GATE_LIFETIME_LEFT);
}

void note_region_left(void)
{
	__atomic_store_n(&may_have_stragglers, true, __ATOMIC_RELEASE);
}

void update_lifetime(bool is_exiting)
{
	bool is_due = __atomic_exchange_n(&may_have_stragglers, false, __ATOMIC_ACQUIRE) || is_exiting;

	if (is_due && lifetime.previous && !lifetime.is_carried) {
		sum_previous();
		write_base();
	}
}

void forget_lifetime(void)
{
	memset(&lifetime, 0, sizeof(lifetime));
}
