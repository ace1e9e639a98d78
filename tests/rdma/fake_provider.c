// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Stands in for libibverbs, libmlx5 and libefa, with two devices that send nothing and complete at once. It
 * has the habits of real providers that the gate must cope with, each named where it is copied.
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>

#undef ibv_reg_mr

#define MOST_PIECES 16
#define MOST_INLINE_BYTES 256

struct fake_cq {
	struct ibv_cq cq;
	int pending;
} __attribute__((aligned(128)));

struct fake_qp {
	struct ibv_qp_ex extended;
	int batch_error;
	int batch_signals;
} __attribute__((aligned(128)));

static struct ibv_device devices[] = {{.name = "fake0"}, {.name = "fake1"}};

#define NEW(type) ((type *)memset(aligned_alloc(_Alignof(type), sizeof(type)), 0, sizeof(type)))

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad_wr)
{
	/* Like EFA, it refuses in the wrong state, and like rxe it then names no request. */
	if (qp->state != IBV_QPS_RTS)
		return EINVAL;
	for (; request; request = request->next) {
		if (request->num_sge > MOST_PIECES) {
			*bad_wr = request;
			return ENOMEM;
		}
		if (request->send_flags & IBV_SEND_SIGNALED)
			((struct fake_cq *)qp->send_cq)->pending++;
	}
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad_wr)
{
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completion)
{
	struct fake_cq *fake = (struct fake_cq *)cq;

	if (!fake->pending)
		return 0;
	fake->pending--;
	*completion = (struct ibv_wc){};
	return 1;
}

static void wr_start(struct ibv_qp_ex *qp)
{
	((struct fake_qp *)qp)->batch_error = ((struct fake_qp *)qp)->batch_signals = 0;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	const struct fake_qp *fake = (struct fake_qp *)qp;

	if (!fake->batch_error)
		((struct fake_cq *)qp->qp_base.send_cq)->pending += fake->batch_signals;
	return fake->batch_error;
}

static int wr_complete_too_early(struct ibv_qp_ex *qp)
{
	return EINVAL;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	((struct fake_qp *)qp)->batch_signals += !!(qp->wr_flags & IBV_SEND_SIGNALED);
}

static void wr_rdma(struct ibv_qp_ex *qp, uint32_t key, uint64_t address)
{
	wr_send(qp);
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length)
{
}

static void wr_set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *pieces)
{
}

static void wr_set_inline_data(struct ibv_qp_ex *qp, void *data, size_t length)
{
	if (length > MOST_INLINE_BYTES)
		((struct fake_qp *)qp)->batch_error = ENOMEM;
}

static struct ibv_qp *new_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes)
{
	struct fake_qp *fake = NEW(struct fake_qp);

	/* The numbers come from a spare field, which all three libraries see. */
	fake->extended = (struct ibv_qp_ex){
		.qp_base = {.context = context,
			    .send_cq = attributes->send_cq,
			    .qp_type = attributes->qp_type,
			    .qp_num = __atomic_add_fetch(&context->async_fd, 1, __ATOMIC_RELAXED)},
		.wr_start = wr_start,
		.wr_abort = wr_start,
		.wr_complete = wr_complete_too_early,
		.wr_send = wr_send,
		.wr_rdma_write = wr_rdma,
		.wr_rdma_read = wr_rdma,
		.wr_set_sge = wr_set_sge,
		.wr_set_sge_list = wr_set_sge_list,
		.wr_set_inline_data = wr_set_inline_data,
	};
	return &fake->extended.qp_base;
}

/* The direct constructors do not go through the context's pointer. */
struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
				void *own)
{
	return new_qp(context, attributes);
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
				  void *own, uint32_t own_size)
{
	return new_qp(context, attributes);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return new_qp(pd->context, &(struct ibv_qp_init_attr_ex){.send_cq = attributes->send_cq,
								 .qp_type = attributes->qp_type});
}

/* mlx5 replaces wr_complete as the QP changes state. */
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	qp->state = attributes->qp_state;
	((struct ibv_qp_ex *)qp)->wr_complete =
		qp->state == IBV_QPS_RTS ? wr_complete : wr_complete_too_early;
	return 0;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return (struct ibv_qp_ex *)qp;
}

struct operations {
	typeof(post_send) *post_send;
	typeof(post_recv) *post_recv;
	typeof(new_qp) *create_qp_ex;
};

/* That of a later rdma-core than the headers': it has grown at the front. */
struct fake_context {
	void *newer_operations[5];
	struct verbs_context verbs;
};

void verbs_set_ops(struct fake_context *fake, const struct operations *operations)
{
	struct verbs_context *verbs = &fake->verbs;

	verbs->context.ops.post_send = operations->post_send ?: verbs->context.ops.post_send;
	verbs->context.ops.post_recv = operations->post_recv ?: verbs->context.ops.post_recv;
	verbs->create_qp_ex = operations->create_qp_ex ?: verbs->create_qp_ex;
}

struct ibv_context *verbs_open_device(struct ibv_device *device, void *private_data)
{
	static int opened;
	struct fake_context *fake = NEW(struct fake_context);
	struct verbs_context *verbs = &fake->verbs;

	verbs->sz = sizeof(*fake);
	verbs->context = (struct ibv_context){
		.device = device,
		.async_fd = 1000 * opened++,
		.ops.poll_cq = poll_cq,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	/* Like mlx5 and hns, it sets its operations in several steps. */
	verbs_set_ops(fake, &(struct operations){.post_send = post_send, .create_qp_ex = new_qp});
	verbs_set_ops(fake, &(struct operations){.post_recv = post_recv});
	return &verbs->context;
}

/* As in libibverbs, this call goes through the PLT. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return verbs_open_device(device, NULL);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};

	return list;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = NEW(struct ibv_pd);

	pd->context = context;
	return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return NEW(struct ibv_mr);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *own,
			     struct ibv_comp_channel *channel, int vector)
{
	struct fake_cq *fake = NEW(struct fake_cq);

	fake->cq.context = context;
	return &fake->cq;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	return NEW(struct ibv_ah);
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	return 0;
}
