// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The ibv_wr_* calls, which go through pointers in each extended QP. The provider locks the QP from
 * wr_start to wr_complete, so the batch needs no lock of its own, and nothing may sleep between the
 * two.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lanes.h"

#define NO_OPCODE (-1)
#define ATOMIC_BYTES 8

/* A batch's messages of one kind. */
struct run {
	__u64 kind;
	__u64 bytes;
	__u64 messages;
};

struct extended {
	struct original original;
	struct ibv_qp_ex provider;
	unsigned int device;
	int opcode; /* of the request that still awaits its data */
	unsigned int run_count;
	unsigned int run_room;
	struct run *runs;
	unsigned int timed_flags; /* a request with any of these may be timed */
	unsigned int implicit_flags;
	struct lane *last_lane;
	struct lane *lane; /* that counts the batch's signaled requests, if it has any */
};

static struct original *queue_pairs[1 << ORIGINAL_BUCKET_BITS];

NOINLINE static void add_to_runs(struct extended *extended, __u64 kind, __u64 length)
{
	unsigned int at = 0;

	while (at < extended->run_count && extended->runs[at].kind != kind)
		at++;
	if (UNLIKELY(at == extended->run_room)) {
		struct run *runs = realloc(extended->runs, (2 * at + 4) * sizeof(*runs));

		if (!runs)
			return;
		extended->runs = runs;
		extended->run_room = 2 * at + 4;
	}
	if (at == extended->run_count)
		extended->runs[extended->run_count++] = (struct run){kind};
	extended->runs[at].bytes += length;
	extended->runs[at].messages++;
}

static inline struct extended *close_request(struct ibv_qp_ex *qp, __u64 length)
{
	struct extended *extended = original_of(queue_pairs, qp);
	int opcode = extended->opcode;

	if (opcode == NO_OPCODE)
		return extended;
	extended->opcode = NO_OPCODE;
	if (UNLIKELY(extended->run_count || !extended->run_room))
		add_to_runs(extended, kind_of(opcode, length), length);
	else
		extended->runs[extended->run_count++] = (struct run){kind_of(opcode, length), length, 1};
	return extended;
}

INLINE struct extended *open_request(struct ibv_qp_ex *qp, int opcode)
{
	struct extended *extended = close_request(qp, 0);

	extended->opcode = opcode;
	return extended;
}

INLINE bool is_timed(const struct extended *extended, const struct ibv_qp_ex *qp, int opcode)
{
	return is_timed_request(opcode) && (qp->wr_flags | extended->implicit_flags) & extended->timed_flags;
}

/* Counts a signaled request that needs no call: one that is not sampled, from the thread that posted last. */
INLINE bool begin_at_once(struct extended *extended)
{
	struct thread *thread = this_thread;
	struct lane *lane = extended->last_lane;

	if (UNLIKELY(!lane) || UNLIKELY(lane->thread != thread) || UNLIKELY(thread->sampler.skips <= 0))
		return false;
	thread->sampler.skips--;
	count_begun(lane);
	extended->lane = lane;
	return true;
}

NOINLINE static void begin_slowly(struct extended *extended, const struct ibv_qp_ex *qp)
{
	struct thread *thread = this_thread;
	struct lane *lane = thread ? lane_for_request(thread, &qp->qp_base, IBV_SEND_SIGNALED) : NULL;

	if (!lane)
		return lose_step(find_by_qp(&qp->qp_base));
	extended->lane = extended->last_lane = lane;
	begin_request(thread, lane, qp->wr_id);
}

#define REQUEST(name, opcode, parameters, arguments)                                                         \
	static void name(struct ibv_qp_ex *qp LIST parameters)                                               \
	{                                                                                                    \
		struct extended *extended = open_request(qp, opcode);                                        \
                                                                                                             \
		if (is_timed(extended, qp, opcode) && UNLIKELY(!begin_at_once(extended)))                    \
			begin_slowly(extended, qp);                                                          \
		extended->provider.name(qp LIST arguments);                                                  \
	}

/* clang-format off */
REQUEST(wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP, (, uint32_t key, uint64_t to, uint64_t old, uint64_t new),
	(, key, to, old, new))
REQUEST(wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD, (, uint32_t key, uint64_t to, uint64_t add), (, key, to, add))
REQUEST(wr_rdma_read, IBV_WR_RDMA_READ, (, uint32_t key, uint64_t from), (, key, from))
REQUEST(wr_rdma_write, IBV_WR_RDMA_WRITE, (, uint32_t key, uint64_t to), (, key, to))
REQUEST(wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM, (, uint32_t key, uint64_t to, __be32 data), (, key, to, data))
REQUEST(wr_send, IBV_WR_SEND, (), ())
REQUEST(wr_send_imm, IBV_WR_SEND_WITH_IMM, (, __be32 data), (, data))
REQUEST(wr_send_inv, IBV_WR_SEND_WITH_INV, (, uint32_t key), (, key))
REQUEST(wr_send_tso, IBV_WR_TSO, (, void *header, uint16_t size, uint16_t segment), (, header, size, segment))
/* clang-format on */

static void wr_atomic_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t to, const void *value)
{
	open_request(qp, IBV_WR_ATOMIC_WRITE)->provider.wr_atomic_write(qp, key, to, value);
	close_request(qp, ATOMIC_BYTES);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
	close_request(qp, length)->provider.wr_set_sge(qp, key, address, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *pieces)
{
	close_request(qp, length_of(pieces, count))->provider.wr_set_sge_list(qp, count, pieces);
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
	close_request(qp, length)->provider.wr_set_inline_data(qp, data, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *pieces)
{
	__u64 length = 0;

	for (size_t at = 0; at < count; at++)
		length += pieces[at].length;
	close_request(qp, length)->provider.wr_set_inline_data_list(qp, count, pieces);
}

NOINLINE static int complete_mixed_batch(struct ibv_qp_ex *qp, const struct extended *extended)
{
	unsigned int run_count = extended->run_count, device = extended->device;
	struct run runs[run_count + 1];
	struct lane *lane = extended->lane;
	__u64 bytes = 0, messages = 0;

	/* The call unlocks the QP, and another thread may then start on the batch. */
	for (unsigned int at = 0; at < run_count; at++)
		runs[at] = extended->runs[at];

	int error = extended->provider.wr_complete(qp);
	struct thread *thread = this_thread;

	if (lane)
		end_requests(lane, error);
	if (UNLIKELY(error || !thread))
		return error;
	for (unsigned int at = 0; at < run_count; at++) {
		count(thread, device, qp->qp_base.qp_num, runs[at].kind, runs[at].bytes, runs[at].messages);
		bytes += runs[at].bytes;
		messages += runs[at].messages;
	}
	pay(thread, device, bytes, messages);
	return 0;
}

/* Most batches have messages of one kind, which need no loops. */
static int wr_complete(struct ibv_qp_ex *qp)
{
	const struct extended *extended = close_request(qp, 0);

	if (UNLIKELY(extended->run_count != 1))
		return complete_mixed_batch(qp, extended);

	const struct run run = extended->runs[0];
	unsigned int device = extended->device;
	struct lane *lane = extended->lane;
	int error = extended->provider.wr_complete(qp);
	struct thread *thread = this_thread;

	if (lane)
		end_requests(lane, error);
	if (UNLIKELY(error || !thread))
		return error;
	count(thread, device, qp->qp_base.qp_num, run.kind, run.bytes, run.messages);
	pay(thread, device, run.bytes, run.messages);
	return 0;
}

static void wr_abort(struct ibv_qp_ex *qp)
{
	const struct extended *extended = original_of(queue_pairs, qp);

	if (extended->lane)
		settle_post(extended->lane, 0, 0);
	extended->provider.wr_abort(qp);
}

static void wr_start(struct ibv_qp_ex *qp)
{
	struct extended *extended = original_of(queue_pairs, qp);
	struct thread *thread = begin_post();

	/* The batch's size is not known yet, but a pause holds it here. */
	if (thread)
		pay(thread, extended->device, 0, 0);
	extended->provider.wr_start(qp);
	extended->opcode = NO_OPCODE;
	extended->run_count = 0;
	extended->lane = NULL;
	/* mlx5 replaces this pointer when the QP changes state. */
	if (UNLIKELY(qp->wr_complete != wr_complete)) {
		extended->provider.wr_complete = qp->wr_complete;
		qp->wr_complete = wr_complete;
	}
}

struct ibv_qp *hook_extended(struct ibv_qp *plain, const struct ibv_qp_init_attr_ex *attributes)
{
	/* The extended attributes begin with the plain ones. */
	add_send_queue(plain, (const struct ibv_qp_init_attr *)attributes);
	if (!plain || !is_first_gate() || !(attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return plain;

	int saved_errno = errno;
	const struct context *context = original_in(contexts, plain->context);
	/* The provider's library leads to its own libibverbs. */
	typeof(ibv_qp_to_qp_ex) *extend =
		next_function(context ? context->poll_cq : plain->context->ops.poll_cq, "libibverbs",
			      "ibv_qp_to_qp_ex", NULL);
	struct ibv_qp_ex *qp = extend ? extend(plain) : NULL;
	struct extended *extended = qp ? original_add(queue_pairs, qp, sizeof(*extended)) : NULL;

	errno = saved_errno;
	if (!extended || qp->wr_start == wr_start)
		return plain;
	extended->device = device_of(plain->context);
	extended->opcode = NO_OPCODE;
	extended->last_lane = NULL;
	extended->timed_flags = context && times_requests(context) ? IBV_SEND_SIGNALED : 0;
	extended->implicit_flags = attributes->sq_sig_all ? IBV_SEND_SIGNALED : 0;
#define HOOK(name)                                                                                           \
	extended->provider.name = qp->name;                                                                  \
	qp->name = qp->name ? name : NULL
	HOOK(wr_start);
	HOOK(wr_complete);
	HOOK(wr_abort);
	HOOK(wr_atomic_cmp_swp);
	HOOK(wr_atomic_fetch_add);
	HOOK(wr_rdma_read);
	HOOK(wr_rdma_write);
	HOOK(wr_rdma_write_imm);
	HOOK(wr_send);
	HOOK(wr_send_imm);
	HOOK(wr_send_inv);
	HOOK(wr_send_tso);
	HOOK(wr_set_sge);
	HOOK(wr_set_sge_list);
	HOOK(wr_set_inline_data);
	HOOK(wr_set_inline_data_list);
	/* An older libibverbs has no such field, and would have refused the flag. */
	if (attributes->send_ops_flags & IBV_QP_EX_WITH_ATOMIC_WRITE) {
		HOOK(wr_atomic_write);
	}
	return plain;
}
