// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "latent.h"

#include <threads.h>

#include "channel.h"
#include "generation.h"
#include "real.h"
#include "report.h"

#define RING_NOTES 4096
#define REPORTED_READS 64

static struct past_hold *ring;
static u32 notes_written;
/* The thread's serial, once it has a note. A joiner reads it, and a new thread has it zeroed. */
static __thread u32 noted_serial;

static void note_taken(struct thread *thread, struct hold hold)
{
	for (u32 i = 0; i < thread->taken_count && i < MAX_TAKEN_LOCKS; i++) {
		const struct hold *old = &thread->taken[i];
		bool is_same = old->lock == hold.lock && old->generation == hold.generation;

		/* A note of a read does not stand for a write. */
		if (is_same && !(old->flags & ~hold.flags & LOCK_SHARED))
			return;
	}
	thread->taken[thread->taken_count++ % MAX_TAKEN_LOCKS] = hold;
	STORE(noted_serial, thread->serial);
}

NOINLINE struct stack *note_taken_on_new_stack(struct thread *thread, void *lock, enum lock_type type,
					       u32 flags, const struct frame *frame)
{
	struct stack *stack = stack_at(&thread->recent, frame);
	u64 generation = spare_word(lock, type) ? generation_of(thread, lock, type, stack) : 0;

	note_taken(thread, (struct hold){lock, generation, stack, type, flags});
	return stack;
}

NOINLINE void note_taken_first(struct thread *thread, struct hold hold)
{
	/* A stream of short-lived locks must neither take all the room nor pay for a search. */
	if (thread->taken_count < MAX_TAKEN_LOCKS / 2)
		note_taken(thread, hold);
}

void keep_taken_locks(struct thread *thread)
{
	u32 count = thread->taken_count < MAX_TAKEN_LOCKS ? thread->taken_count : MAX_TAKEN_LOCKS;

	if (!count || !reserve_once(&ring, RING_NOTES * sizeof(*ring)))
		return;

	u32 start = ADD(notes_written, count) - count;

	for (u32 i = 0; i < count; i++) {
		struct past_hold *note = &ring[(start + i) % RING_NOTES];

		/* A reader that finds the same serial before and after has copied a whole note. */
		STORE(note->serial, 0);
		__atomic_thread_fence(__ATOMIC_RELEASE);
		note->tid = thread->tid;
		note->hold = thread->taken[i];
		STORE(note->serial, thread->serial);
	}
}

static bool would_block(const struct hold *held, const struct hold *wanted)
{
	bool is_same = !wanted->generation || held->generation == wanted->generation;

	return is_same && !(held->flags & wanted->flags & LOCK_SHARED);
}

static void check_join(u32 joined, const struct frame *frame)
{
	struct thread *thread = enter();

	if (!thread)
		return;
	for (u32 i = 0; LOAD(ring) && i < RING_NOTES; i++) {
		if (LOAD(ring[i].serial) != joined)
			continue;

		struct past_hold note = ring[i];
		struct hold *held = find_hold(thread, note.hold.lock);

		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		if (held && LOAD(ring[i].serial) == joined && would_block(held, &note.hold))
			report_join(thread, stack_at(&thread->recent, frame), held, &note);
	}
	leave(thread);
}

/*
 * 0 if the join cannot wait for a lock of the caller's. A pthread_t is that thread's thread pointer,
 * and its variables stay in place until it is joined.
 */
static u32 serial_to_check(pthread_t joined)
{
	struct thread *thread = current && joined ? enter() : NULL;
	ptrdiff_t offset = (char *)&noted_serial - (char *)thread_pointer();
	u32 serial = 0;

	if (thread) {
		if (thread->depth)
			serial = LOAD(*(u32 *)(joined + offset));
		leave(thread);
	}
	return serial;
}

EXPORT int pthread_join(pthread_t joined, void **result)
{
	u32 serial = serial_to_check(joined);
	int error = have_real() ? real.thread_join(joined, result) : EINVAL;

	if (serial && !error)
		check_join(serial, THIS_FRAME);
	return error;
}

EXPORT int thrd_join(thrd_t joined, int *result)
{
	u32 serial = serial_to_check(joined);
	int status = have_real() && real.thrd_join ? real.thrd_join(joined, result) : thrd_error;

	if (serial && status == thrd_success)
		check_join(serial, THIS_FRAME);
	return status;
}

void check_second_read(struct thread *thread, const struct hold *first, const struct hold *second)
{
	static u64 reported[REPORTED_READS];

	if (!prefers_writers(second->lock) || second->flags & LOCK_BRIEF)
		return;

	u64 key = mix(mix(channel_process(), (u64)first->stack), (u64)second->stack);

	if (LOAD(reported[key % REPORTED_READS]) != key) {
		STORE(reported[key % REPORTED_READS], key);
		report(thread, LOCK_EVENT_READ_AGAIN, 0, second, thread, first);
	}
}
