/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Matches completions with their requests, without changing either.
 *
 * A wr_id will not do, since a program may give every request the same one. But a QP completes its
 * signaled requests in order, so the Nth send completion belongs to the Nth signaled request. The
 * gate therefore counts both on every QP. For a sampled request it keeps the number and the time,
 * and the wr_id as a check (samples.c).
 *
 * Each thread keeps its own counts for a QP, in a *lane*, so that neither a post nor a poll needs an
 * atomic operation. Only a sample takes the QP's lock and adds up the lanes.
 */
#pragma once

#include <pthread.h>

#include "post.h"

#pragma GCC visibility push(hidden)

#define CACHE_LINE_BYTES 64
#define NOT_DUE (~0ULL)

struct lane {
	/* Copies of the send queue's. The pointers are NULL while it has no QP. */
	const struct ibv_qp *qp;
	const struct ibv_cq *cq;
	__u32 number;
	__u8 device;
	__u8 implicit_flags;
	typeof(((struct context *)0)->post_send) post_send;

	bool is_sampling; /* the post that is under way has a sample */
	__u64 begun;	  /* signaled requests, with those of the post that is under way */
	__u64 posted;	  /* and without them */
	__u64 completed;
	__u64 due; /* once `completed` is here, a completion may be a sample's */

	struct send_queue *queue;
	const struct thread *thread;
	struct lane *next;
} __attribute__((aligned(CACHE_LINE_BYTES)));

struct sample {
	__u64 place; /* the send queue's count of completions once this has had its own */
	__u64 wr_id;
	__u64 posted_ns;
	__u32 weight; /* how many requests it stands for */
	bool is_behind_others;
};

struct peer {
	enum gate_peer_kind kind;
	__u64 address[2];
};

/* What the gate knows of a QP. It is never freed, and passes to a later QP. */
struct send_queue {
	struct send_queue *next;
	const struct ibv_qp *qp; /* NULL once it is destroyed */
	const struct ibv_cq *cq;
	__u64 cq_generation;
	__u32 number;
	const struct context *context;
	unsigned int device;
	unsigned int implicit_flags; /* IBV_SEND_SIGNALED under sq_sig_all */
	struct peer peer;

	/* For all that follows. Any thread may walk the lanes without it. */
	pthread_mutex_t lock;
	struct lane *lanes;
	bool is_timed;	 /* it completes in order, and its completions can be told from other QPs' */
	bool is_in_step; /* the Nth completion is still known to be the Nth request's */
	__u64 offset;	 /* what resets have put between the two counts */
	__u64 failed_at; /* the count of completions at the last that failed, or NOT_DUE */

	/* A ring of the samples that await their completions. */
	struct sample *samples;
	unsigned int first, end;
	const struct lane *poller; /* that last took a completion while there were any */
	/* The post that is under way, if it has samples: its first, and the other lanes' count before it. */
	const struct lane *sampler;
	unsigned int first_unconfirmed;
	__u64 begun_by_others;
};

/* arena.c */

/* The start of a block that awaits its next use. */
struct spare {
	struct spare *next;
};

/* Zeroed, aligned to a cache line, and never freed. NULL without memory. */
void *allocate_apart(size_t size);
/* The same, unless this list of blocks of one size has any. Those are not zeroed. */
void *reuse_apart(struct spare **spares, size_t size);
void add_spare(struct spare **spares, void *memory);
/* In a child, where a thread that was allocating is gone. */
void restart_arena(void);

/* send_queues.c */

/* For a QP that has just been made, or NULL. Returns it. */
struct ibv_qp *add_send_queue(struct ibv_qp *qp, const struct ibv_qp_init_attr *attributes);
void note_modified(struct ibv_qp *qp, const struct ibv_qp_attr *attributes, int mask);
struct send_queue *find_by_qp(const struct ibv_qp *qp);
struct send_queue *find_by_cq(const struct ibv_cq *cq, __u32 number);
void remove_send_queue(const struct ibv_qp *qp);
/* Tells a CQ from the earlier ones at its address. */
__u64 generation_of_cq(const struct ibv_cq *cq);
/* By 1 before the CQ is destroyed, and by -1 if that fails. */
void advance_cq_generation(const struct ibv_cq *cq, int step);
/* NULL if `queue` is, or without memory. */
struct lane *open_lane(struct thread *thread, struct send_queue *queue);
/* Until `visit` returns false. */
void visit_send_queues(bool (*visit)(struct send_queue *, void *), void *data);

/* samples.c */

void take_sample(struct thread *thread, struct lane *lane, __u64 wr_id);
void settle_post(struct lane *lane, __u64 accepted, int error);
/* Counts a completion that count_unsampled did not. */
void match_sample(struct thread *thread, struct lane *lane, __u64 wr_id);
/* Any of these may be given NULL. A QP that is out of step has no samples until it is reset. */
void lose_step(struct send_queue *queue);
void note_failure(struct send_queue *queue, bool is_flush);
/* For a QP that is reset or gone, whose outstanding requests will never complete. */
void restart_counts(struct send_queue *queue);
/* For a QP that is gone. Its entry may wait long for the next, and the ring is most of its memory. */
void give_up_ring(struct send_queue *queue);

/* notes.c */

/* `queue` may be NULL. */
void note_connection(struct send_queue *queue, const struct ibv_qp *qp, const struct ibv_ah_attr *route);
void note_address_handle(unsigned int device, const struct ibv_ah_attr *route);
void note_polling(unsigned int device);
void forget_notes(void);

/* polls.c */

/* Whether this new QP's completions can be told from those of others on its CQ. */
bool join_cq(struct send_queue *queue);

#pragma GCC visibility pop

/*
 * Requests and completions are counted only if they move data. The others can be posted by calls
 * that the gate does not see, such as ibv_bind_mw.
 */
static inline bool is_timed_request(unsigned int opcode)
{
	return opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_SEND_WITH_INV;
}

static inline bool is_timed_completion(unsigned int opcode)
{
	return opcode <= IBV_WC_FETCH_ADD;
}

static inline struct lane *cached_lane(const struct thread *thread, __u32 number)
{
	return thread->sampler.lanes[number % CACHED_LANES];
}

/* The lane that counts a request with these flags, or NULL if it will have no completion. */
INLINE struct lane *lane_for_request(struct thread *thread, const struct ibv_qp *qp, unsigned int flags)
{
	struct lane *lane = cached_lane(thread, qp->qp_num);

	if (UNLIKELY(!lane || lane->qp != qp) && !(lane = open_lane(thread, find_by_qp(qp))))
		return NULL;
	return (flags | lane->implicit_flags) & IBV_SEND_SIGNALED ? lane : NULL;
}

static inline void count_begun(struct lane *lane)
{
	__atomic_store_n(&lane->begun, lane->begun + 1, __ATOMIC_RELAXED);
}

/* Before the provider has the request, since another thread may poll its completion at once. */
INLINE void begin_request(struct thread *thread, struct lane *lane, __u64 wr_id)
{
	count_begun(lane);
	if (UNLIKELY(--thread->sampler.skips < 0))
		take_sample(thread, lane, wr_id);
}

static inline void count_posted(struct lane *lane)
{
	__atomic_store_n(&lane->posted, lane->begun, __ATOMIC_RELEASE);
}

/* After a post of which the provider has accepted all or nothing. */
INLINE void end_requests(struct lane *lane, int error)
{
	if (UNLIKELY(error || lane->is_sampling))
		settle_post(lane, error ? 0 : lane->begun - lane->posted, error);
	else
		count_posted(lane);
}

/* Counts completions, unless one of them may be a sample's. */
static inline bool count_unsampled(struct lane *lane, __u64 count)
{
	__u64 completed = lane->completed + count;

	if (UNLIKELY(completed >= __atomic_load_n(&lane->due, __ATOMIC_RELAXED)))
		return false;
	__atomic_store_n(&lane->completed, completed, __ATOMIC_RELAXED);
	return true;
}

/* For a cell that the daemon reads only if it has GATE_FEATURE_COMPLETIONS. */
static inline void count_note(unsigned int device, unsigned int opcode, __u32 value, __u64 weight)
{
	struct thread *thread = refresh_thread();

	if (thread && device != NO_DEVICE)
		count(thread, device, value, kind_of(opcode, 0), weight, 1);
}
