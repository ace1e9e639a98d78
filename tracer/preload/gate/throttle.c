// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The slow path of pacing: takes a ticket, and sleeps until its turn. */
#include "gate.h"

/* A sleep overshoots by about this much, so the end of a send delay is spun. */
#define SPIN_NS 200000
#define ADMISSION_NAP_NS 100000
/* Leases are renewed every 250 ms. */
#define FIRST_GRANT_SILENCE_NS 600000000

static __u64 daemon_clock_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC) + pace_load(links[DAEMON].clock_offset_ns);
}

/*
 * Not through libc, where it would be a point of cancellation. A signal only makes the caller look
 * again.
 */
static void nap(__u64 nanoseconds)
{
	struct timespec length = {nanoseconds / SECOND_NS, nanoseconds % SECOND_NS};

	SYSTEM_CALL(SYS_nanosleep, &length, NULL);
}

/*
 * A job's first post must not slip through before the daemon has placed it under its limits. It
 * waits only while the daemon shows that it is running, by renewing the lease.
 */
static void await_first_grant(struct gate_region *region, unsigned int device)
{
	__u64 bit = 1ULL << device;

	name_device(region, device);

	bool has_sent = __atomic_fetch_or(&region->sending_devices, bit, __ATOMIC_RELEASE) & bit;

	if (!has_sent && region->governed)
		wake_daemon();
	while (region->governed && !pace_load(region->devices[device].pacer.version) &&
	       (__s64)(daemon_clock_ns() - (pace_load(region->lease_ns) - GATE_LEASE_NS)) <
		       FIRST_GRANT_SILENCE_NS)
		nap(ADMISSION_NAP_NS);
}

void wait_for_turn(struct thread *thread, unsigned int device, __u64 bytes, __u64 messages)
{
	const struct view *view = &thread->views[DAEMON];
	struct pacer *pacer = thread->accounts[device].pacer;

	if (view->region && device != NO_DEVICE && !pace_load(pacer->version))
		await_first_grant(view->region, device);

	__u64 now_ns = daemon_clock_ns(), nap_ns;
	struct ticket ticket =
		pace_take_ticket(pacer, &thread->accounts[device].credit, bytes, messages, now_ns);

	while ((nap_ns = pace_nap_ns(pacer, &ticket, now_ns))) {
		__u64 slept_at_ns = now_ns;

		if (pace_should_wake(pacer))
			wake_daemon();
		nap(nap_ns);
		now_ns = daemon_clock_ns();
		pace_note_sleep(pacer, now_ns - slept_at_ns);
		thread->sampler.held_until_ns = clock_ns(CLOCK_MONOTONIC);
		/* A long wait on a dead daemon's terms moves to its successor's. */
		if (clock_ns(CLOCK_MONOTONIC_COARSE) >= pace_load(next_check_ns))
			check_links();
		if (view->generation != pace_load(links[DAEMON].generation) && refresh_thread())
			return wait_for_turn(thread, device, bytes, messages);
	}
	if (now_ns < ticket.not_before_ns)
		thread->sampler.held_until_ns =
			ticket.not_before_ns - pace_load(links[DAEMON].clock_offset_ns);
	for (; now_ns < ticket.not_before_ns; now_ns = daemon_clock_ns())
		if (ticket.not_before_ns - now_ns > SPIN_NS)
			nap(ticket.not_before_ns - now_ns - SPIN_NS);
}
