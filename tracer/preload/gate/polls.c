// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Looks at each completion that the program polls, by ibv_poll_cq or from an extended CQ. It counts
 * those that failed, and gives the send completions to their lanes.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "lanes.h"

enum watch watching(void)
{
	static enum watch level;

	if (UNLIKELY(!level)) {
		const char *setting = getenv(GATE_COMPLETIONS_VARIABLE) ?: "";

		if (!strcasecmp(setting, "off"))
			level = WATCH_NOTHING;
		else
			level = strcasecmp(setting, "failures") ? WATCH_TIMES : WATCH_FAILURES;
	}
	return level;
}

/* Before the program can clear its environment. */
__attribute__((constructor)) static void read_setting(void)
{
	watching();
}

/* A flush follows another error or a teardown, and an incomplete rendezvous is an offload's request for help.
 */
NOINLINE static void count_failure(unsigned int device, struct send_queue *queue, enum ibv_wc_status status)
{
	if (status == IBV_WC_TM_RNDV_INCOMPLETE)
		return;
	note_failure(queue, status == IBV_WC_WR_FLUSH_ERR);
	if (status != IBV_WC_WR_FLUSH_ERR)
		count_note(device, GATE_OPCODE_FAILURE, status, 0);
}

INLINE void count_send_completion(struct thread *thread, const struct ibv_cq *cq, __u32 number, __u64 wr_id)
{
	if (UNLIKELY(!thread))
		return lose_step(find_by_cq(cq, number));

	struct lane *lane = cached_lane(thread, number);

	if (UNLIKELY(!lane || lane->number != number || lane->cq != cq))
		lane = open_lane(thread, find_by_cq(cq, number));
	if (lane && !count_unsampled(lane, 1))
		match_sample(thread, lane, wr_id);
}

/* Other threads look at this to learn whether they have the CQ to themselves. */
static inline void set_polled(struct thread *thread, const struct ibv_cq *cq)
{
	__atomic_store_n(&thread->sampler.polled, cq, __ATOMIC_RELEASE);
}

/* ibv_poll_cq */

/* From `completion` up to `end`. Returns `found`. */
NOINLINE static int look_at_each(struct ibv_cq *cq, const struct ibv_wc *completion, const struct ibv_wc *end,
				 int found, bool is_timed)
{
	struct thread *thread = this_thread;

	for (; completion < end; completion++) {
		if (UNLIKELY(completion->status != IBV_WC_SUCCESS))
			count_failure(device_of(cq->context), find_by_cq(cq, completion->qp_num),
				      completion->status);
		else if (is_timed && is_timed_completion(completion->opcode))
			count_send_completion(thread, cq, completion->qp_num, completion->wr_id);
	}
	if (is_timed && thread) {
		thread->sampler.is_overtaken = false;
		set_polled(thread, NULL);
	}
	return found;
}

static int poll_for_failures(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	const struct context *context = original_of(contexts, cq->context);
	int found = context->poll_cq(cq, most, completions);

	for (int at = 0; at < found; at++)
		if (UNLIKELY(completions[at].status != IBV_WC_SUCCESS))
			return look_at_each(cq, completions + at, completions + found, found, false);
	return found;
}

static int poll_timed(struct ibv_cq *cq, int most, struct ibv_wc *completions);

NOINLINE static int poll_in_new_thread(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	const struct context *context = original_of(contexts, cq->context);

	if (refresh_thread())
		return poll_timed(cq, most, completions);

	int found = context->poll_cq(cq, most, completions);

	return found > 0 ? look_at_each(cq, completions, completions + found, found, true) : found;
}

/* By one comparison, since any status but success makes the number large. */
static inline bool is_send_success(const struct ibv_wc *completion)
{
	__u64 both;

	_Static_assert(offsetof(struct ibv_wc, opcode) == offsetof(struct ibv_wc, status) + sizeof(__u32));
	memcpy(&both, (const char *)completion + offsetof(struct ibv_wc, status), sizeof(both));
	return (both << 32 | both >> 32) <= IBV_WC_FETCH_ADD;
}

/* Returns false, and counts nothing, if the thread does not know the QP or one of them may be a sample's. */
INLINE bool count_run(struct thread *thread, const struct ibv_cq *cq, __u32 number, long completions)
{
	struct lane *lane = cached_lane(thread, number);

	return LIKELY(lane) && LIKELY(lane->number == number) && LIKELY(lane->cq == cq) &&
	       count_unsampled(lane, completions);
}

/* Counts each run of one QP's completions at once, and leaves all that is unusual to look_at_each. */
NOINLINE static int look_at_runs(struct ibv_cq *cq, const struct ibv_wc *completions, int found,
				 struct thread *thread)
{
	for (long left = found; left > 0;) {
		long run = 1;

		if (LIKELY(is_send_success(completions))) {
			__u32 number = completions->qp_num;

			while (run < left && is_send_success(&completions[run]) &&
			       completions[run].qp_num == number)
				run++;
			if (!count_run(thread, cq, number, run))
				return look_at_each(cq, completions, completions + left, found, true);
		} else if (UNLIKELY(completions->status != IBV_WC_SUCCESS)) {
			return look_at_each(cq, completions, completions + left, found, true);
		}
		completions += run;
		left -= run;
	}
	set_polled(thread, NULL);
	return found;
}

static int poll_timed(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	const struct context *context = original_of(contexts, cq->context);
	struct thread *thread = this_thread;

	if (UNLIKELY(!thread))
		return poll_in_new_thread(cq, most, completions);
	set_polled(thread, cq);

	int found = context->poll_cq(cq, most, completions);

	/* Most polls find nothing, or one completion. */
	if (LIKELY(found == 1) && LIKELY(is_send_success(completions)) &&
	    count_run(thread, cq, completions->qp_num, 1)) {
		set_polled(thread, NULL);
		return 1;
	}
	if (UNLIKELY(found))
		return look_at_runs(cq, completions, found, thread);
	set_polled(thread, NULL);
	return 0;
}

/* Until the first completion, which shows that the program takes its completions through the gate. */
static int poll_first(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	const struct context *context = original_of(contexts, cq->context);
	typeof(poll_first) *usual = times_requests(context) ? poll_timed : poll_for_failures,
			   *own = poll_first;
	int found = usual(cq, most, completions);

	if (found > 0) {
		note_polling(context->device);
		/* Unless another preload has wrapped it since. */
		__atomic_compare_exchange_n(&cq->context->ops.poll_cq, &own, usual, false, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED);
	}
	return found;
}

void hook_polls(struct context *context, struct ibv_context *verbs)
{
	typeof(poll_first) *present = verbs->ops.poll_cq;

	if (!present || present == poll_first || present == poll_timed || present == poll_for_failures)
		return;
	context->poll_cq = present;
	if (watching() != WATCH_NOTHING)
		verbs->ops.poll_cq = poll_first;
}

/* The extended CQ. The provider locks it from a start_poll that succeeds until end_poll. */

struct extended_cq {
	struct original original;
	int (*start_poll)(struct ibv_cq_ex *, struct ibv_poll_cq_attr *);
	int (*next_poll)(struct ibv_cq_ex *);
	__u64 generation;
	unsigned int device;
	bool is_timed;
	bool has_polled;
	/* The program did not ask for QP numbers, so only one QP at a time can be timed. */
	bool lacks_numbers;
	bool is_shared;
	struct send_queue *sole_queue;
	__u32 sole_number;
};

static struct original *extended_cqs[1 << ORIGINAL_BUCKET_BITS];

/* Under the lock of the table of QPs. */
bool join_cq(struct send_queue *queue)
{
	struct extended_cq *extended = queue->cq ? original_in(extended_cqs, queue->cq) : NULL;

	/* The entry may be of an earlier CQ, whose address a plain one has now. */
	if (!extended || !extended->lacks_numbers || extended->generation != queue->cq_generation)
		return true;

	struct send_queue *earlier = extended->sole_queue;

	if (earlier && earlier != queue && earlier->cq == queue->cq) {
		if (!earlier->qp)
			restart_counts(earlier);
		extended->is_shared |= earlier->qp || !earlier->is_in_step;
		earlier->is_timed = false;
		lose_step(earlier);
	}
	extended->sole_queue = queue;
	extended->sole_number = queue->number;
	return !extended->is_shared;
}

static inline __u32 number_on(const struct extended_cq *extended, struct ibv_cq_ex *cq)
{
	return extended->lacks_numbers ? extended->sole_number : cq->read_qp_num(cq);
}

INLINE void look_at_current(struct extended_cq *extended, struct ibv_cq_ex *cq)
{
	const struct ibv_cq *plain = ibv_cq_ex_to_cq(cq);

	if (UNLIKELY(!extended->has_polled)) {
		extended->has_polled = true;
		note_polling(extended->device);
	}
	if (UNLIKELY(cq->status != IBV_WC_SUCCESS))
		count_failure(extended->device, find_by_cq(plain, number_on(extended, cq)), cq->status);
	else if (extended->is_timed && is_timed_completion(cq->read_opcode(cq)))
		count_send_completion(this_thread ?: refresh_thread(), plain, number_on(extended, cq),
				      cq->wr_id);
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
	struct extended_cq *extended = original_of(extended_cqs, cq);
	int error = extended->start_poll(cq, attributes);

	if (!error)
		look_at_current(extended, cq);
	return error;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	struct extended_cq *extended = original_of(extended_cqs, cq);
	int error = extended->next_poll(cq);

	if (!error)
		look_at_current(extended, cq);
	return error;
}

struct ibv_cq_ex *hook_extended_cq(struct ibv_context *verbs, struct ibv_cq_ex *cq,
				   const struct ibv_cq_init_attr_ex *attributes)
{
	if (!cq || !is_first_gate() || watching() == WATCH_NOTHING || !cq->start_poll || !cq->next_poll ||
	    cq->start_poll == start_poll)
		return cq;

	int saved_errno = errno;
	const struct context *context = original_in(contexts, verbs);
	struct extended_cq *extended = context ? original_add(extended_cqs, cq, sizeof(*extended)) : NULL;

	errno = saved_errno;
	if (!extended)
		return cq;
	extended->start_poll = cq->start_poll;
	extended->next_poll = cq->next_poll;
	extended->generation = generation_of_cq(ibv_cq_ex_to_cq(cq));
	extended->device = context->device;
	extended->is_timed = times_requests(context) && cq->read_opcode;
	extended->lacks_numbers = !(attributes->wc_flags & IBV_WC_EX_WITH_QP_NUM) || !cq->read_qp_num;
	extended->has_polled = extended->is_shared = false;
	extended->sole_queue = NULL;
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	return cq;
}

/* These two make extended CQs without going through the context. */

EXPORT struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *verbs, struct ibv_cq_init_attr_ex *attributes,
					  void *own)
{
	return hook_extended_cq(verbs, CALL_NEXT("libmlx5", mlx5dv_create_cq, NULL, verbs, attributes, own),
				attributes);
}

EXPORT struct ibv_cq_ex *efadv_create_cq(struct ibv_context *verbs, struct ibv_cq_init_attr_ex *attributes,
					 void *own, uint32_t own_size)
{
	return hook_extended_cq(verbs,
				CALL_NEXT("libefa", efadv_create_cq, NULL, verbs, attributes, own, own_size),
				attributes);
}
