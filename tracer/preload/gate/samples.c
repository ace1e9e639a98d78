// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Chooses the requests to time, and times them. lanes.h says how a completion is matched.
 *
 * Each signaled request is sampled with a chance of one in a *stride*, whatever became of those
 * before it, and its sample stands for that many requests. So no pattern in a program can line up
 * with the samples, and a slow phase counts for no more than its share of the requests. A thread's
 * stride doubles after every 32 samples and halves every 4 ms. It therefore times every request of
 * an even stream up to 8,000 a second, and about that many a second above that.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "lanes.h"

#define SAMPLES_PER_DOUBLING 32
#define HALVING_NS 4000000
#define MOST_STRIDE_BITS 12
/* A gap of 16 of the longest strides is too rare to matter. */
#define GAP_BITS (MOST_STRIDE_BITS + 4)

#define RING_SAMPLES 64
/* Past this many in a ring, the chance of another halves with every few, so that none overflows. */
#define UNTHINNED_SAMPLES 24
#define SAMPLES_PER_THINNING 4

static struct spare *spare_rings;

static __u64 next_random(struct sampler *sampler)
{
	if (!sampler->random)
		sampler->random = clock_ns(CLOCK_MONOTONIC);
	sampler->random += GOLDEN_RATIO;

	unsigned __int128 product = (unsigned __int128)sampler->random * (sampler->random ^ ~GOLDEN_RATIO);

	return product >> 64 ^ product;
}

/* How many requests pass before the next sample: a geometric variable, found bit by bit. */
static void draw_gap(struct sampler *sampler)
{
	sampler->skips = 0;
	if (!sampler->stride_bits)
		return;

	int bits = sampler->stride_bits + GAP_BITS - MOST_STRIDE_BITS;
	double all_pass[GAP_BITS] = {1 - 1.0 / (1 << sampler->stride_bits)};
	double drawn = (__u32)next_random(sampler) * 0x1p-32, chance = 1;

	for (int bit = 1; bit < bits; bit++)
		all_pass[bit] = all_pass[bit - 1] * all_pass[bit - 1];
	for (int bit = bits - 1; bit >= 0; bit--) {
		if (chance * all_pass[bit] > drawn) {
			chance *= all_pass[bit];
			sampler->skips += 1 << bit;
		}
	}
}

void shorten_stride(struct sampler *sampler, __u64 now_ns)
{
	__u64 halvings = (now_ns - sampler->halved_ns) / HALVING_NS;

	if (!halvings)
		return;
	sampler->halved_ns = now_ns;
	sampler->samples = 0;
	sampler->stride_bits -= MIN(halvings, sampler->stride_bits);
	draw_gap(sampler);
}

/* Returns the weight of the sample that is due. */
static __u32 advance(struct sampler *sampler)
{
	__u32 weight = 1 << sampler->stride_bits;

	if (++sampler->samples % SAMPLES_PER_DOUBLING == 0 && sampler->stride_bits < MOST_STRIDE_BITS)
		sampler->stride_bits++;
	draw_gap(sampler);
	return weight;
}

/* The counts of all of a queue's lanes but one, which may be NULL. */
struct lane_sums {
	__u64 begun, posted, completed;
};

static struct lane_sums sum_lanes(const struct send_queue *queue, const struct lane *except)
{
	struct lane_sums sums = {};

	for (const struct lane *lane = queue->lanes; lane; lane = lane->next) {
		if (lane != except) {
			sums.posted += pace_load(lane->posted);
			sums.begun += pace_load(lane->begun);
			sums.completed += pace_load(lane->completed);
		}
	}
	return sums;
}

static struct sample *sample_at(const struct send_queue *queue, unsigned int index)
{
	return &queue->samples[index % RING_SAMPLES];
}

/* The usual poller stops only at the next sample's completion. Any other stops at every one. */
static void unlock_and_set_due(struct send_queue *queue)
{
	for (struct lane *lane = queue->lanes; lane; lane = lane->next) {
		__u64 due = queue->first == queue->end ? NOT_DUE : 0;

		if (!due && lane == queue->poller)
			due = sample_at(queue, queue->first)->place - sum_lanes(queue, lane).completed;
		__atomic_store_n(&lane->due, due, __ATOMIC_RELAXED);
	}
	pthread_mutex_unlock(&queue->lock);
}

static void fall_out_of_step(struct send_queue *queue)
{
	queue->is_in_step = false;
	queue->first = queue->end;
}

/* 0 if the sample is left out. */
static __u32 thin(struct sampler *sampler, unsigned int waiting, __u32 weight)
{
	if (waiting < UNTHINNED_SAMPLES)
		return weight;

	unsigned int halvings = (waiting - UNTHINNED_SAMPLES) / SAMPLES_PER_THINNING + 1;

	return waiting < RING_SAMPLES && next_random(sampler) % (1 << halvings) == 0 ? weight << halvings : 0;
}

static bool has_ring(struct send_queue *queue)
{
	if (!queue->samples)
		queue->samples = reuse_apart(&spare_rings, RING_SAMPLES * sizeof(*queue->samples));
	return queue->samples;
}

static void add_sample(struct send_queue *queue, struct lane *lane, __u64 wr_id, __u32 weight)
{
	struct lane_sums others = sum_lanes(queue, lane);
	__u64 place = others.begun + lane->begun + queue->offset;
	__u64 completed = others.completed + lane->completed;

	if (completed >= place)
		return fall_out_of_step(queue);
	/* While another thread posts too, nobody can say whose request comes first. */
	if (others.begun != others.posted || (queue->sampler && queue->sampler != lane))
		return;
	if (!queue->sampler) {
		queue->sampler = lane;
		queue->first_unconfirmed = queue->end;
		queue->begun_by_others = others.begun;
		lane->is_sampling = true;
	}
	*sample_at(queue, queue->end++) = (struct sample){
		.place = place,
		.wr_id = wr_id,
		.posted_ns = clock_ns(CLOCK_MONOTONIC),
		.weight = weight,
		.is_behind_others = completed + 1 < place,
	};
}

void take_sample(struct thread *thread, struct lane *lane, __u64 wr_id)
{
	struct send_queue *queue = lane->queue;
	__u32 weight = advance(&thread->sampler);

	if (!reads_completions(thread->views[DAEMON].region) &&
	    !reads_completions(thread->views[RECORDER].region))
		return;
	pthread_mutex_lock(&queue->lock);
	if (queue->is_timed && queue->is_in_step && has_ring(queue) &&
	    (weight = thin(&thread->sampler, queue->end - queue->first, weight)))
		add_sample(queue, lane, wr_id, weight);
	unlock_and_set_due(queue);
}

/* Drops the samples of the post that is under way, if another thread has begun one meanwhile. */
static void drop_overtaken(struct send_queue *queue)
{
	if (!queue->sampler || sum_lanes(queue, queue->sampler).begun == queue->begun_by_others)
		return;
	while (queue->end != queue->first && queue->end != queue->first_unconfirmed)
		queue->end--;
}

/* After any other error, Soft-RoCE may have queued the requests all the same. */
static bool means_full(int error)
{
	return abs(error) == ENOMEM || abs(error) == ENOSPC || abs(error) == EAGAIN;
}

void settle_post(struct lane *lane, __u64 accepted, int error)
{
	struct send_queue *queue = lane->queue;

	pthread_mutex_lock(&queue->lock);
	__atomic_store_n(&lane->begun, lane->posted + accepted, __ATOMIC_RELAXED);
	count_posted(lane);
	if (queue->sampler == lane) {
		__u64 last_place = queue->begun_by_others + lane->begun + queue->offset;

		drop_overtaken(queue);
		while (queue->end != queue->first && sample_at(queue, queue->end - 1)->place > last_place)
			queue->end--;
		queue->sampler = NULL;
	}
	lane->is_sampling = false;
	if (error && !means_full(error))
		fall_out_of_step(queue);
	unlock_and_set_due(queue);
}

/* Such a thread may hold an earlier completion that it has yet to count. */
static bool is_polled_by_another(const struct thread *thread, const struct ibv_cq *cq)
{
	for (const struct thread *other = pace_load(all_threads); other; other = other->next)
		if (other != thread && pace_load(other->sampler.polled) == cq)
			return true;
	return false;
}

/*
 * The same, of the threads that have used this QP. Asking every thread for each sample would cost a
 * cache miss for each one that spins on a CQ of its own.
 */
static bool is_polled_by_another_lane(const struct lane *lane)
{
	for (const struct lane *other = lane->queue->lanes; other; other = other->next)
		if (other != lane && pace_load(other->thread->sampler.polled) == lane->cq)
			return true;
	return false;
}

/* The sample that the lane's last completion belongs to. Its weight is 0 if there is none. */
static struct sample take_match(struct thread *thread, const struct lane *lane, __u64 wr_id)
{
	struct send_queue *queue = lane->queue;
	/* Asked before the lanes are read, so that a poll which has ended is in their counts. */
	bool is_contested = is_polled_by_another_lane(lane);
	struct lane_sums sums = sum_lanes(queue, NULL);
	struct sample sample = {};

	/* An extended CQ stays locked while its completions are counted, so none is overtaken there. */
	if (thread->sampler.polled && queue->poller != lane && queue->lanes->next)
		thread->sampler.is_overtaken = true;
	queue->poller = lane;
	drop_overtaken(queue);
	while (queue->first != queue->end && sample_at(queue, queue->first)->place <= sums.completed)
		sample = *sample_at(queue, queue->first++);
	if (sample.place != sums.completed)
		return (struct sample){};

	/* Pollers may count completions in another order than they took them, which matters if there are
	 * several. */
	bool is_ahead_of_others = sums.begun + queue->offset != sample.place;

	if (sample.is_behind_others ? is_contested || thread->sampler.is_overtaken
				    : is_contested && is_ahead_of_others)
		return (struct sample){};
	if (sample.wr_id != wr_id) {
		/* A thread that holds its first completion of this QP is still waiting for a lane. */
		if (!is_polled_by_another(thread, lane->cq))
			fall_out_of_step(queue);
		return (struct sample){};
	}
	return sample;
}

void match_sample(struct thread *thread, struct lane *lane, __u64 wr_id)
{
	__u64 now_ns = clock_ns(CLOCK_MONOTONIC);
	struct send_queue *queue = lane->queue;

	pthread_mutex_lock(&queue->lock);
	__atomic_store_n(&lane->completed, lane->completed + 1, __ATOMIC_RELAXED);

	struct sample sample = take_match(thread, lane, wr_id);

	unlock_and_set_due(queue);
	/* A thread that the pacer held could not poll, so the time would be the limit's and not the NIC's. */
	if (sample.weight && thread->sampler.held_until_ns <= sample.posted_ns && sample.posted_ns <= now_ns)
		count_note(queue->device, GATE_OPCODE_LATENCY, size_class_of(now_ns - sample.posted_ns),
			   sample.weight);
}

void lose_step(struct send_queue *queue)
{
	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	fall_out_of_step(queue);
	unlock_and_set_due(queue);
}

/*
 * A request that fails has a completion whether it was signaled or not, so the counts are lost. A
 * flush changes nothing: either no request will succeed again, or it is left from before a reset.
 */
void note_failure(struct send_queue *queue, bool is_flush)
{
	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	queue->failed_at = sum_lanes(queue, NULL).completed;
	if (!is_flush)
		fall_out_of_step(queue);
	unlock_and_set_due(queue);
}

/*
 * Some providers leave a QP's completions in the CQ, where they would pass for those of later
 * requests. No successful one is left if all were polled, or if the last that was polled had failed.
 */
void restart_counts(struct send_queue *queue)
{
	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);

	struct lane_sums sums = sum_lanes(queue, NULL);
	bool is_drained = queue->is_in_step && sums.completed == sums.begun + queue->offset;

	queue->is_in_step = is_drained || queue->failed_at == sums.completed;
	queue->offset = sums.completed - sums.begun;
	queue->failed_at = NOT_DUE;
	queue->first = queue->end;
	unlock_and_set_due(queue);
}

void give_up_ring(struct send_queue *queue)
{
	pthread_mutex_lock(&queue->lock);

	struct sample *ring = queue->samples;

	queue->first = queue->end;
	queue->samples = NULL;
	unlock_and_set_due(queue);
	if (ring)
		add_spare(&spare_rings, ring);
}
