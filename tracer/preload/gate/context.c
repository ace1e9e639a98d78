// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * ibv_post_send and ibv_post_recv are inline calls through a context's pointers, replaced here as
 * it opens.
 */
#include <errno.h>
#include <string.h>

#include "lanes.h"

/* Far more scatter-gather entries than any device allows in a request. */
#define MOST_PIECES 4096

struct original *contexts[1 << ORIGINAL_BUCKET_BITS];

/* Stands in `bad_wr` until the provider writes there. */
#define UNTOUCHED ((void *)contexts)

/*
 * Where the accepted part of a list ends. Some failures name no request of the list, and then none
 * was accepted. The program's `bad_wr` is written only if the provider wrote to its stand-in.
 */
#define END_OF_ACCEPTED(error, list, refused, bad_wr)                                                        \
	({                                                                                                   \
		typeof(list) end = error ? list : NULL;                                                      \
                                                                                                             \
		if (refused != UNTOUCHED)                                                                    \
			*bad_wr = refused;                                                                   \
		while (end && end != refused)                                                                \
			end = end->next;                                                                     \
		UNLIKELY(error) && !end ? list : end;                                                        \
	})

struct total {
	__u64 bytes;
	__u64 messages;
};

static inline struct total total_of(const struct ibv_send_wr *request)
{
	struct total total = {};

	for (; request; request = request->next) {
		if (goes_on_the_wire(request->opcode)) {
			total.bytes += length_of(request->sg_list, request->num_sge);
			total.messages++;
		}
	}
	return total;
}

/* Reading the pieces of such a request could fault, where the provider only refuses it. */
static inline bool is_malformed(const struct ibv_send_wr *request)
{
	for (; request; request = request->next)
		if (goes_on_the_wire(request->opcode) && request->num_sge &&
		    (!request->sg_list || request->num_sge > MOST_PIECES))
			return true;
	return false;
}

/* Returns the lane that counts the list's signaled requests, or NULL if there are none. */
static struct lane *begin_list(struct thread *thread, const struct context *context, const struct ibv_qp *qp,
			       const struct ibv_send_wr *request)
{
	struct lane *found = NULL, *lane;

	for (; request; request = request->next) {
		if ((request->send_flags | context->implicit_flags) & IBV_SEND_SIGNALED &&
		    is_timed_request(request->opcode) &&
		    (lane = lane_for_request(thread, qp, request->send_flags))) {
			begin_request(thread, lane, request->wr_id);
			found = lane;
		}
	}
	return found;
}

static void end_list(struct lane *lane, const struct ibv_send_wr *list, const struct ibv_send_wr *end,
		     int error)
{
	__u64 accepted = 0;

	if (LIKELY(!error))
		return end_requests(lane, 0);
	for (; list != end; list = list->next)
		accepted += is_timed_request(list->opcode) &&
			    (list->send_flags | lane->implicit_flags) & IBV_SEND_SIGNALED;
	settle_post(lane, accepted, error);
}

NOINLINE static int post_list(struct thread *thread, const struct context *context, struct ibv_qp *qp,
			      struct ibv_send_wr *list, struct ibv_send_wr **bad_wr, bool is_timed)
{
	struct ibv_send_wr *refused = UNTOUCHED;
	bool paid = !UNLIKELY(is_malformed(list));
	struct total total = total_of(paid ? list : NULL);

	pay(thread, context->device, total.bytes, total.messages);

	struct lane *lane = is_timed ? begin_list(thread, context, qp, list) : NULL;
	int error = context->post_send(qp, list, bad_wr ? &refused : NULL);
	const struct ibv_send_wr *end = END_OF_ACCEPTED(error, list, refused, bad_wr);

	if (lane)
		end_list(lane, list, end, error);
	for (; list != end; list = list->next) {
		if (goes_on_the_wire(list->opcode)) {
			__u64 length = length_of(list->sg_list, list->num_sge);

			count(thread, context->device, qp->qp_num, kind_of(list->opcode, length), length, 1);
			if (UNLIKELY(!paid))
				pay(thread, context->device, length, 1);
		}
	}
	if (UNLIKELY(end) && paid) {
		total = total_of(end);
		refund(thread, context->device, total.bytes, total.messages);
	}
	return error;
}

/* Most posts are one send, write, read or atomic of one piece, which needs none of a list's loops. */
static inline bool is_plain(const struct ibv_send_wr *list)
{
	return LIKELY(list) && LIKELY(!list->next) && LIKELY(list->num_sge == 1) && LIKELY(list->sg_list) &&
	       LIKELY(list->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD);
}

INLINE int count_plain(struct thread *thread, unsigned int device, const struct ibv_qp *qp,
		       const struct ibv_send_wr *request, __u64 length, int error)
{
	if (UNLIKELY(error))
		refund(thread, device, length, 1);
	else
		count(thread, device, qp->qp_num, kind_of(request->opcode, length), length, 1);
	return error;
}

static int post_untimed(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad_wr)
{
	const struct context *context = original_of(contexts, qp->context);
	struct thread *thread = begin_post();

	if (UNLIKELY(!thread))
		return context->post_send(qp, list, bad_wr);
	if (UNLIKELY(!is_plain(list)))
		return post_list(thread, context, qp, list, bad_wr, false);

	__u64 length = list->sg_list->length;

	pay(thread, context->device, length, 1);

	int error = context->post_send(qp, list, bad_wr);

	return count_plain(thread, context->device, qp, list, length, error);
}

NOINLINE static int post_timed_slowly(struct ibv_qp *qp, struct ibv_send_wr *list,
				      struct ibv_send_wr **bad_wr, struct thread *thread)
{
	const struct context *context = original_of(contexts, qp->context);

	if (!thread) {
		lose_step(find_by_qp(qp));
		return context->post_send(qp, list, bad_wr);
	}
	lane_for_request(thread, qp, 0);
	return post_list(thread, context, qp, list, bad_wr, true);
}

NOINLINE static int post_sampled(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad_wr,
				 struct thread *thread, struct lane *lane)
{
	__u64 length = request->sg_list->length;

	take_sample(thread, lane, request->wr_id);

	int error = lane->post_send(qp, request, bad_wr);

	end_requests(lane, error);
	return count_plain(thread, lane->device, qp, request, length, error);
}

/* The lane has what a post needs of the context, so finding it takes the place of that lookup. */
static int post_timed(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad_wr)
{
	struct thread *thread = begin_post();
	struct lane *lane = LIKELY(thread) ? cached_lane(thread, qp->qp_num) : NULL;

	if (UNLIKELY(!lane) || UNLIKELY(lane->qp != qp) || !is_plain(list))
		return post_timed_slowly(qp, list, bad_wr, thread);

	__u64 length = list->sg_list->length;

	pay(thread, lane->device, length, 1);
	if (LIKELY((list->send_flags | lane->implicit_flags) & IBV_SEND_SIGNALED)) {
		count_begun(lane);
		if (UNLIKELY(--thread->sampler.skips < 0))
			return post_sampled(qp, list, bad_wr, thread, lane);
	}

	int error = lane->post_send(qp, list, bad_wr);

	if (UNLIKELY(error)) {
		settle_post(lane, 0, error);
		refund(thread, lane->device, length, 1);
		return error;
	}
	count_posted(lane);
	return count_plain(thread, lane->device, qp, list, length, 0);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad_wr)
{
	const struct context *context = original_of(contexts, qp->context);
	struct ibv_recv_wr *refused = UNTOUCHED;
	struct thread *thread = begin_post();
	int error = context->post_recv(qp, list, bad_wr ? &refused : NULL);
	const struct ibv_recv_wr *end = END_OF_ACCEPTED(error, list, refused, bad_wr);

	for (; thread && list != end; list = list->next)
		count(thread, context->device, qp->qp_num, kind_of(GATE_OPCODE_RECEIVE, 0), 0, 1);
	return error;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *verbs, struct ibv_qp_init_attr_ex *attributes)
{
	const struct context *context = original_in(contexts, verbs);

	return hook_extended(context->create_qp_ex(verbs, attributes), attributes);
}

unsigned int device_of(const struct ibv_context *verbs)
{
	const struct context *context = original_in(contexts, verbs);

	return context ? context->device : NO_DEVICE;
}

/* NULL if another gate hooks it, or without memory. */
static struct context *context_for(struct ibv_context *verbs)
{
	int saved_errno = errno;
	struct context *context = is_first_gate() ? original_add(contexts, verbs, sizeof(*context)) : NULL;

	errno = saved_errno;
	return context;
}

/* Replaces each pointer that is not the gate's already, so it may be called any number of times. */
static void hook_context(struct context *context, struct ibv_context *verbs)
{
	int saved_errno = errno;

	if (context) {
		struct verbs_context *extended = verbs_get_ctx_op(verbs, create_qp_ex);
		typeof(post_timed) *post_send = times_requests(context) ? post_timed : post_untimed;

		context->device = open_device(verbs->device->name, strlen(verbs->device->name));
#define HOOK(table, name)                                                                                    \
	if ((table)->name && (table)->name != name) {                                                        \
		context->name = (table)->name;                                                               \
		(table)->name = name;                                                                        \
	}
		if (verbs->ops.post_send == post_timed || verbs->ops.post_send == post_untimed)
			verbs->ops.post_send = post_send;
		HOOK(&verbs->ops, post_send);
		HOOK(&verbs->ops, post_recv);
		if (extended)
			HOOK(extended, create_qp_ex);
		hook_polls(context, verbs);
	}
	errno = saved_errno;
}

/*
 * A verbs_context grows at its front with each release of rdma-core, so the gate's headers cannot
 * say where its public part is. That part comes last, straight after the size of the whole, and all
 * before are pointers.
 */
static struct ibv_context *public_part(size_t *words)
{
	for (size_t at = 1; at < MOST_CONTEXT_WORDS; at++)
		if (words[at - 1] == at * sizeof(*words) + sizeof(struct ibv_context))
			return (struct ibv_context *)&words[at];
	return NULL;
}

static __thread const struct ibv_context *last_hooked;

/*
 * Private to rdma-core. Every provider calls it, once or more, to fill a new context's pointers.
 * The call crosses from one library to another, so it comes here however libibverbs was linked, and
 * however the program found its way to the device: by linking, dlsym or dlvsym, by a direct-verbs
 * opener, or by importing it.
 */
EXPORT void verbs_set_ops(void *extended, const void *operations)
{
	typeof(verbs_set_ops) *next = NEXT("libibverbs", verbs_set_ops, NULL);

	if (!next)
		return;
	next(extended, operations);

	struct ibv_context *verbs = public_part(extended);
	struct context *context = verbs ? context_for(verbs) : NULL;

	if (context)
		hook_private_operations(context, next, extended, operations);
	hook_context(context, verbs);
	last_hooked = verbs;
}

/* For a libibverbs from before rdma-core 17, or one that has its providers built in. */
EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	last_hooked = NULL;

	struct ibv_context *verbs = CALL_NEXT("libibverbs", ibv_open_device, "IBVERBS_1.1", device);

	/*
	 * Another preload may have wrapped the gate's pointers since, and wrapping those would make
	 * a loop.
	 */
	if (verbs && verbs != last_hooked)
		hook_context(context_for(verbs), verbs);
	return verbs;
}

/* These two make extended QPs without going through the context's pointer. */

EXPORT struct ibv_qp *mlx5dv_create_qp(struct ibv_context *verbs, struct ibv_qp_init_attr_ex *attributes,
				       void *own)
{
	return hook_extended(CALL_NEXT("libmlx5", mlx5dv_create_qp, NULL, verbs, attributes, own),
			     attributes);
}

EXPORT struct ibv_qp *efadv_create_qp_ex(struct ibv_context *verbs, struct ibv_qp_init_attr_ex *attributes,
					 void *own, uint32_t own_size)
{
	return hook_extended(CALL_NEXT("libefa", efadv_create_qp_ex, NULL, verbs, attributes, own, own_size),
			     attributes);
}
