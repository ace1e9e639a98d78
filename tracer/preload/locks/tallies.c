// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "tallies.h"

#include <sys/param.h>

#include "report.h"

#define MAX_UNSENT_NS MILLISECOND_NS
/* Rare waits are not held back at all. */
#define SEND_INTERVAL_NS (100 * MILLISECOND_NS)

static void send_tally(struct thread *thread, struct tally *tally)
{
	if (tally->unsent.times)
		report_tally(thread, tally);
	tally->total_ns = 0;
	tally->unsent = (struct lock_tally){};
}

void tally(struct thread *thread, enum lock_event_kind kind, const struct hold *hold, u64 duration_ns,
	   u64 now_ns)
{
	u64 key = mix((u64)hold->lock + kind, (u64)hold->stack);
	struct tally *tally = &thread->timing.tallies[scatter(key, TALLY_BITS)];

	if (tally->kind != kind || tally->hold.lock != hold->lock || tally->hold.stack != hold->stack ||
	    tally->hold.generation != hold->generation) {
		send_tally(thread, tally);
		*tally = (struct tally){kind, *hold};
	}
	tally->total_ns += duration_ns;
	tally->unsent.times++;
	tally->unsent.longest_ns = MAX(tally->unsent.longest_ns, duration_ns);
	if (tally->total_ns >= MAX_UNSENT_NS || now_ns - tally->sent_at_ns >= SEND_INTERVAL_NS) {
		send_tally(thread, tally);
		tally->sent_at_ns = now_ns;
	}
}

void tallies_send(struct thread *thread)
{
	for (size_t i = 0; i < LENGTH(thread->timing.tallies); i++)
		if (thread->timing.tallies[i].unsent.times)
			send_tally(thread, &thread->timing.tallies[i]);
}

/* The thread that calls exit() runs no destructor of its own. */
__attribute__((destructor)) static void send_at_exit(void)
{
	struct thread *thread = current ? enter() : NULL;

	if (thread) {
		tallies_send(thread);
		leave(thread);
	}
}
