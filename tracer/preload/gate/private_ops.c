// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Hooks the making, connecting and destroying of QPs, however the program found those calls.
 *
 * libibverbs makes them through a private table, which a provider fills by verbs_set_ops. The gate
 * puts its own functions there by the same call. The table's layout changes with each release, but
 * verbs_set_ops also copies most entries to public pointers. So the gate first gives it a scratch
 * context and a table of numbers, and reads from those pointers where each entry is.
 */
#include <stdint.h>

#include "lanes.h"

/* rdma-core's table has about 100. */
#define MOST_OPERATIONS 256

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	const struct context *context = original_of(contexts, pd->context);

	return add_send_queue(context->create_qp(pd, attributes), attributes);
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	const struct context *context = original_of(contexts, qp->context);
	int error = context->modify_qp(qp, attributes, mask);

	if (!error)
		note_modified(qp, attributes, mask);
	return error;
}

static int destroy_qp(struct ibv_qp *qp)
{
	const struct context *context = original_of(contexts, qp->context);

	/* First, since another thread may then make a QP at the same address. */
	remove_send_queue(qp);
	return context->destroy_qp(qp);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *verbs, struct ibv_cq_init_attr_ex *attributes)
{
	const struct context *context = original_of(contexts, verbs);

	return hook_extended_cq(verbs, context->create_cq_ex(verbs, attributes), attributes);
}

static int destroy_cq(struct ibv_cq *cq)
{
	const struct context *context = original_of(contexts, cq->context);

	/* First, since another thread may then make a CQ at the same address. */
	advance_cq_generation(cq, 1);

	int error = context->destroy_cq(cq);

	if (error)
		advance_cq_generation(cq, -1);
	return error;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	const struct context *context = original_of(contexts, pd->context);
	struct ibv_ah *handle = context->create_ah(pd, attributes);

	if (handle)
		note_address_handle(context->device, attributes);
	return handle;
}

/* Where the private table has each of them, counting from 1. It is 0 for one that was not found. */
struct places {
	size_t create_qp, modify_qp, destroy_qp, create_cq_ex, destroy_cq, create_ah;
};

static struct places find_places(operations_setter *set, size_t public_offset)
{
	uintptr_t numbers[MOST_OPERATIONS], private[2 * MOST_OPERATIONS] = {};
	uintptr_t scratch[MOST_CONTEXT_WORDS + sizeof(struct ibv_context) / sizeof(uintptr_t)] = {};
	struct ibv_context *verbs = (void *)scratch + public_offset;
	struct verbs_context *extended = (void *)verbs - offsetof(struct verbs_context, context);

	/* So old a libibverbs has no private table. */
	if ((void *)&extended->priv < (void *)scratch)
		return (struct places){};
	for (size_t at = 0; at < MOST_OPERATIONS; at++)
		numbers[at] = at + 1;
	extended->priv = (void *)private;
	set(scratch, numbers);

	/* This one has no public copy. The table is in alphabetical order, and it is all that lies between.
	 */
	size_t before = (size_t)verbs->ops._compat_create_cq, after = (size_t)extended->ibv_create_flow;

	return (struct places){
		.create_qp = (size_t)verbs->ops._compat_create_qp,
		.modify_qp = (size_t)verbs->ops._compat_modify_qp,
		.destroy_qp = (size_t)verbs->ops._compat_destroy_qp,
		.create_cq_ex = before && after == before + 2 ? before + 1 : 0,
		.destroy_cq = (size_t)verbs->ops._compat_destroy_cq,
		.create_ah = (size_t)verbs->ops._compat_create_ah,
	};
}

void hook_private_operations(struct context *context, operations_setter *set, void *extended,
			     void *const *operations)
{
	struct places places = find_places(set, context->original.object - (const void *)extended);
	void *hooks[MOST_OPERATIONS] = {};

#define HOOK(name)                                                                                           \
	if (places.name && places.name <= MOST_OPERATIONS && operations[places.name - 1]) {                  \
		context->name = operations[places.name - 1];                                                 \
		hooks[places.name - 1] = name;                                                               \
	}
	HOOK(create_qp);
	HOOK(modify_qp);
	HOOK(destroy_qp);
	HOOK(create_cq_ex);
	HOOK(destroy_cq);
	HOOK(create_ah);
	set(extended, hooks);
	context->sees_queue_pairs = places.create_qp && places.modify_qp && places.destroy_qp;
}
