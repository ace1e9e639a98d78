// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The table of QPs, by their numbers. An entry never leaves its bucket, so posts and polls read the
 * table without a lock. A new QP takes over the entry of a destroyed one, which bounds the memory.
 */
#include <errno.h>
#include <string.h>

#include "lanes.h"

#define BUCKETS 16384

static struct send_queue *buckets[BUCKETS];
/* For changes of which QP has an entry. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

/* Only an address at which a CQ has been destroyed has one. */
struct cq_address {
	struct original original;
	__u64 generation;
};

static struct original *cq_addresses[1 << ORIGINAL_BUCKET_BITS];

#define FOR_EACH_IN_BUCKET(queue, number)                                                                    \
	for (struct send_queue *queue = pace_load(buckets[(number) % BUCKETS]); queue; queue = queue->next)

void visit_send_queues(bool (*visit)(struct send_queue *, void *), void *data)
{
	for (unsigned int bucket = 0; bucket < BUCKETS; bucket++) {
		FOR_EACH_IN_BUCKET (queue, bucket) {
			if (!visit(queue, data))
				return;
		}
	}
}

struct send_queue *find_by_qp(const struct ibv_qp *qp)
{
	FOR_EACH_IN_BUCKET (queue, qp->qp_num) {
		if (pace_load(queue->qp) == qp && queue->number == qp->qp_num)
			return queue;
	}
	return NULL;
}

struct send_queue *find_by_cq(const struct ibv_cq *cq, __u32 number)
{
	FOR_EACH_IN_BUCKET (queue, number) {
		if (pace_load(queue->qp) && queue->cq == cq && queue->number == number)
			return queue;
	}
	return NULL;
}

static void describe_lane(struct lane *lane, const struct send_queue *queue)
{
	lane->number = queue->number;
	lane->device = queue->device;
	lane->post_send = queue->context->post_send;
	lane->implicit_flags = queue->implicit_flags;
	lane->cq = queue->qp ? queue->cq : NULL;
	lane->qp = queue->qp;
}

static void give_to(struct send_queue *queue, const struct ibv_qp *qp)
{
	pthread_mutex_lock(&queue->lock);
	queue->peer.kind = GATE_PEER_NONE;
	__atomic_store_n(&queue->qp, qp, __ATOMIC_RELEASE);
	for (struct lane *lane = queue->lanes; lane; lane = lane->next)
		describe_lane(lane, queue);
	pthread_mutex_unlock(&queue->lock);
}

static struct lane *add_lane(struct thread *thread, struct send_queue *queue)
{
	struct lane *lane = allocate_apart(sizeof(*lane));

	if (!lane)
		return NULL;
	pthread_mutex_lock(&queue->lock);
	*lane = (struct lane){.queue = queue, .thread = thread, .next = queue->lanes};
	describe_lane(lane, queue);
	__atomic_store_n(&queue->lanes, lane, __ATOMIC_RELEASE);
	pthread_mutex_unlock(&queue->lock);
	return lane;
}

struct lane *open_lane(struct thread *thread, struct send_queue *queue)
{
	if (!queue)
		return NULL;

	struct lane *lane = pace_load(queue->lanes);

	while (lane && lane->thread != thread)
		lane = lane->next;
	if (!lane && !(lane = add_lane(thread, queue)))
		lose_step(queue);
	return thread->sampler.lanes[queue->number % CACHED_LANES] = lane;
}

/*
 * An entry for the same number and CQ comes first, since it knows whether the CQ may still hold that
 * number's completions. One that seems alive is of a context that was closed with its QPs in it.
 */
static struct send_queue *entry_for(const struct ibv_qp *qp, const struct ibv_cq *cq)
{
	struct send_queue *vacant = NULL;

	FOR_EACH_IN_BUCKET (queue, qp->qp_num) {
		if (queue->number == qp->qp_num && queue->cq == cq &&
		    queue->cq_generation == generation_of_cq(cq)) {
			restart_counts(queue);
			return queue;
		}
		if (!queue->qp || queue->qp == qp)
			vacant = queue;
	}
	if (!vacant && (vacant = allocate_apart(sizeof(*vacant)))) {
		pthread_mutex_init(&vacant->lock, NULL);
		vacant->next = buckets[qp->qp_num % BUCKETS];
		__atomic_store_n(&buckets[qp->qp_num % BUCKETS], vacant, __ATOMIC_RELEASE);
	}
	if (vacant) {
		give_to(vacant, NULL);
		restart_counts(vacant);
		vacant->is_in_step = true;
	}
	return vacant;
}

/* `attributes` is NULL for a QP whose making the gate did not see, which may signal every request. */
struct ibv_qp *add_send_queue(struct ibv_qp *qp, const struct ibv_qp_init_attr *attributes)
{
	if (!qp || !is_first_gate())
		return qp;

	/* An older libibverbs copies the attributes into the QP only after this. */
	const struct ibv_cq *cq = attributes ? attributes->send_cq : qp->send_cq;
	int saved_errno = errno;
	struct context *context = original_in(contexts, qp->context);

	pthread_mutex_lock(&table_lock);

	struct send_queue *queue = context && context->sees_queue_pairs ? entry_for(qp, cq) : NULL;

	if (queue) {
		queue->cq = cq;
		queue->cq_generation = generation_of_cq(cq);
		queue->number = qp->qp_num;
		queue->context = context;
		queue->device = context->device;
		queue->implicit_flags = attributes && attributes->sq_sig_all ? IBV_SEND_SIGNALED : 0;
		context->implicit_flags |= queue->implicit_flags;
		/* EFA's SRD and mlx5's DC may complete in any order. */
		queue->is_timed = join_cq(queue) && attributes && attributes->qp_type != IBV_QPT_DRIVER;
		give_to(queue, qp);
	}
	pthread_mutex_unlock(&table_lock);
	errno = saved_errno;
	return qp;
}

void note_modified(struct ibv_qp *qp, const struct ibv_qp_attr *attributes, int mask)
{
	struct send_queue *queue = find_by_qp(qp) ?: find_by_qp(add_send_queue(qp, NULL));

	if (mask & IBV_QP_STATE && attributes->qp_state == IBV_QPS_RESET)
		restart_counts(queue);
	/* A DC QP is given a route that leads to nobody. */
	if (mask & IBV_QP_AV && qp->qp_type != IBV_QPT_DRIVER)
		note_connection(queue, qp, &attributes->ah_attr);
}

void remove_send_queue(const struct ibv_qp *qp)
{
	pthread_mutex_lock(&table_lock);

	struct send_queue *queue = find_by_qp(qp);

	if (queue) {
		give_to(queue, NULL);
		give_up_ring(queue);
	}
	pthread_mutex_unlock(&table_lock);
}

__u64 generation_of_cq(const struct ibv_cq *cq)
{
	struct cq_address *address = original_in(cq_addresses, cq);

	return address ? pace_load(address->generation) : 0;
}

void advance_cq_generation(const struct ibv_cq *cq, int step)
{
	int saved_errno = errno;
	struct cq_address *address = original_add(cq_addresses, cq, sizeof(*address));

	errno = saved_errno;
	if (address)
		__atomic_fetch_add(&address->generation, step, __ATOMIC_RELEASE);
}

/* The threads that held locks are gone, and the connections are the parent's. */
static bool disown(struct send_queue *queue, void *unused)
{
	pthread_mutex_init(&queue->lock, NULL);
	queue->sampler = NULL;
	queue->peer.kind = GATE_PEER_NONE;
	lose_step(queue);
	return true;
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&table_lock, NULL);
	restart_arena();
	visit_send_queues(disown, NULL);
	forget_notes();
}

void start_send_queues(void)
{
	at_fork(NULL, NULL, after_fork_in_child);
}
