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
/* A read with this key fails. */
#define BAD_KEY 0xbad
#define MOST_INLINE_BYTES 256

#define CQ_ENTRIES 2048
#define MOST_IN_BATCH 16

struct entry {
	uint64_t wr_id;
	uint32_t qp_num;
	uint16_t status, opcode;
};

struct fake_cq {
	struct ibv_cq_ex extended;
	unsigned int taken, added;
	struct entry entries[CQ_ENTRIES];
} __attribute__((aligned(128)));

struct fake_qp {
	struct ibv_qp_ex extended;
	unsigned int implicit_flags;
	unsigned int receives;
	bool has_failed;
	int batch_error;
	int batch_signals;
	struct entry *batch;
} __attribute__((aligned(128)));

/* libibverbs' table of a provider's functions. The gate must find out its layout. */
struct operations {
	void *newer_operations[3];
	struct ibv_ah *(*create_ah)(struct ibv_pd *, struct ibv_ah_attr *);
	void *create_cq;
	struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *, struct ibv_cq_init_attr_ex *);
	void *create_flow;
	struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
	struct ibv_qp *(*create_qp_ex)(struct ibv_context *, struct ibv_qp_init_attr_ex *);
	int (*destroy_qp)(struct ibv_qp *);
	int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
	int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
	int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
	int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
};

static struct ibv_device devices[] = {{.name = "fake0"}, {.name = "fake1"}};

#define NEW(type) ((type *)memset(aligned_alloc(_Alignof(type), sizeof(type)), 0, sizeof(type)))

/* A program may define this, to run another thread in the middle of a read's post or of a poll for two. */
void interlude(void) __attribute__((weak));

static inline void add_entry(struct ibv_cq *cq, struct entry entry)
{
	struct fake_cq *fake = (struct fake_cq *)cq;

	fake->entries[fake->added++ % CQ_ENTRIES] = entry;
}

/* A send goes to the QP itself. A failure, and all after it, completes whether it was signaled or not. */
__attribute__((noinline)) static void run_request(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
	struct fake_qp *fake = (struct fake_qp *)qp;
	struct entry entry = {request->wr_id, qp->qp_num};

	if (interlude && request->opcode == IBV_WR_RDMA_READ)
		interlude();
	if (fake->has_failed)
		entry.status = IBV_WC_WR_FLUSH_ERR;
	else if (request->opcode == IBV_WR_RDMA_READ && request->wr.rdma.rkey == BAD_KEY)
		entry.status = IBV_WC_REM_ACCESS_ERR;
	else if (request->opcode == IBV_WR_LOCAL_INV)
		entry.opcode = IBV_WC_LOCAL_INV;
	else if (request->opcode == IBV_WR_SEND && fake->receives && fake->receives--)
		add_entry(qp->recv_cq, (struct entry){request->wr_id, qp->qp_num, .opcode = IBV_WC_RECV});
	fake->has_failed = entry.status;
	if (entry.status || (request->send_flags | fake->implicit_flags) & IBV_SEND_SIGNALED)
		add_entry(qp->send_cq, entry);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad_wr)
{
	const struct fake_qp *fake = (struct fake_qp *)qp;

	/* Like EFA, it refuses in the wrong state, and like rxe it then names no request. */
	if (qp->state != IBV_QPS_RTS)
		return EINVAL;
	for (; request; request = request->next) {
		if (request->num_sge > MOST_PIECES) {
			*bad_wr = request;
			return ENOMEM;
		}
		if (request->opcode != IBV_WR_RDMA_WRITE || fake->has_failed)
			run_request(qp, request);
		else if ((request->send_flags | fake->implicit_flags) & IBV_SEND_SIGNALED)
			add_entry(qp->send_cq, (struct entry){request->wr_id, qp->qp_num});
	}
	return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad_wr)
{
	((struct fake_qp *)qp)->receives++;
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	struct fake_cq *fake = (struct fake_cq *)cq;
	int found = 0;

	for (; found < most && fake->taken != fake->added; found++) {
		const struct entry *entry = &fake->entries[fake->taken++ % CQ_ENTRIES];

		completions[found] =
			(struct ibv_wc){entry->wr_id, entry->status, entry->opcode, .qp_num = entry->qp_num};
	}
	if (most == 2 && interlude)
		interlude();
	return found;
}

static const struct entry *current_entry(struct ibv_cq_ex *cq)
{
	const struct fake_cq *fake = (struct fake_cq *)cq;

	return &fake->entries[(fake->taken - 1) % CQ_ENTRIES];
}

static int next_poll(struct ibv_cq_ex *cq)
{
	struct fake_cq *fake = (struct fake_cq *)cq;

	if (fake->taken == fake->added)
		return ENOENT;
	fake->taken++;
	cq->wr_id = current_entry(cq)->wr_id;
	cq->status = current_entry(cq)->status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
	return next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq)
{
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return current_entry(cq)->opcode;
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return current_entry(cq)->qp_num;
}

/* Like mlx5, it has no function for a field that was not asked for. */
static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes)
{
	struct fake_cq *fake = NEW(struct fake_cq);

	fake->extended = (struct ibv_cq_ex){
		.context = context,
		.start_poll = start_poll,
		.next_poll = next_poll,
		.end_poll = end_poll,
		.read_opcode = read_opcode,
		.read_qp_num = attributes->wc_flags & IBV_WC_EX_WITH_QP_NUM ? read_qp_num : NULL,
	};
	return &fake->extended;
}

static void wr_start(struct ibv_qp_ex *qp)
{
	((struct fake_qp *)qp)->batch_error = ((struct fake_qp *)qp)->batch_signals = 0;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	const struct fake_qp *fake = (struct fake_qp *)qp;

	for (int at = 0; at < fake->batch_signals && !fake->batch_error; at++)
		add_entry(qp->qp_base.send_cq, fake->batch[at]);
	return fake->batch_error;
}

static int wr_complete_too_early(struct ibv_qp_ex *qp)
{
	return EINVAL;
}

static void wr_send(struct ibv_qp_ex *qp)
{
	struct fake_qp *fake = (struct fake_qp *)qp;

	if ((qp->wr_flags | fake->implicit_flags) & IBV_SEND_SIGNALED)
		fake->batch[fake->batch_signals++] = (struct entry){qp->wr_id, qp->qp_base.qp_num};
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
			    .recv_cq = attributes->recv_cq,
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
	fake->implicit_flags = attributes->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	fake->batch = calloc(MOST_IN_BATCH, sizeof(*fake->batch));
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

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return new_qp(pd->context, &(struct ibv_qp_init_attr_ex){.send_cq = attributes->send_cq,
								 .recv_cq = attributes->recv_cq,
								 .qp_type = attributes->qp_type,
								 .sq_sig_all = attributes->sq_sig_all});
}

/* mlx5 replaces wr_complete as the QP changes state. Like rxe, a reset leaves completions in the CQ. */
static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	struct fake_qp *fake = (struct fake_qp *)qp;

	qp->state = attributes->qp_state;
	for (; qp->state == IBV_QPS_ERR && fake->receives; fake->receives--)
		add_entry(qp->recv_cq, (struct entry){0, qp->qp_num, IBV_WC_WR_FLUSH_ERR});
	fake->has_failed = false;
	fake->extended.wr_complete = qp->state == IBV_QPS_RTS ? wr_complete : wr_complete_too_early;
	return 0;
}

/* Like siw, it leaves completions in the CQ, and gives the number to the next QP. */
static int destroy_qp(struct ibv_qp *qp)
{
	if (qp->qp_num == (uint32_t)qp->context->async_fd)
		qp->context->async_fd--;
	free(((struct fake_qp *)qp)->batch);
	free(qp);
	return 0;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	return NEW(struct ibv_ah);
}

static struct operations *private_operations(struct ibv_context *context)
{
	return (struct operations *)verbs_get_ctx(context)->priv;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return private_operations(pd->context)->create_qp(pd, attributes);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	return private_operations(qp->context)->modify_qp(qp, attributes, mask);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	return private_operations(qp->context)->destroy_qp(qp);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	return private_operations(pd->context)->create_ah(pd, attributes);
}

static struct ibv_cq_ex *create_cq_ex_in_library(struct ibv_context *context,
						 struct ibv_cq_init_attr_ex *attributes)
{
	return private_operations(context)->create_cq_ex(context, attributes);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return (struct ibv_qp_ex *)qp;
}

/* That of a later rdma-core than the headers': it has grown at the front. */
struct fake_context {
	void *newer_operations[5];
	struct verbs_context verbs;
};

void verbs_set_ops(struct fake_context *fake, const struct operations *operations)
{
	struct verbs_context *verbs = &fake->verbs;
	struct operations *private = (struct operations *)verbs->priv;
	void *nowhere;

#define SET(name, copy)                                                                                      \
	if (operations->name)                                                                                \
	copy = (void *)(private->name = operations->name)
	SET(create_ah, verbs->context.ops._compat_create_ah);
	SET(create_cq, verbs->context.ops._compat_create_cq);
	SET(create_cq_ex, nowhere);
	SET(create_flow, verbs->ibv_create_flow);
	SET(create_qp, verbs->context.ops._compat_create_qp);
	SET(create_qp_ex, verbs->create_qp_ex);
	SET(destroy_qp, verbs->context.ops._compat_destroy_qp);
	SET(modify_qp, verbs->context.ops._compat_modify_qp);
	SET(poll_cq, verbs->context.ops.poll_cq);
	SET(post_recv, verbs->context.ops.post_recv);
	SET(post_send, verbs->context.ops.post_send);
	(void)nowhere;
}

struct ibv_context *verbs_open_device(struct ibv_device *device, void *private_data)
{
	static int opened;
	struct fake_context *fake = NEW(struct fake_context);
	struct verbs_context *verbs = &fake->verbs;

	verbs->sz = sizeof(*fake);
	verbs->priv = (void *)NEW(struct operations);
	verbs->context = (struct ibv_context){
		.device = device,
		.async_fd = 1000 * opened++,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	/* Like mlx5 and hns, it sets its operations in several steps. */
	verbs_set_ops(fake, &(struct operations){.post_send = post_send, .create_qp_ex = new_qp});
	verbs_set_ops(fake, &(struct operations){.post_recv = post_recv,
						 .poll_cq = poll_cq,
						 .create_ah = create_ah,
						 .create_cq_ex = create_cq_ex,
						 .create_qp = create_qp,
						 .destroy_qp = destroy_qp,
						 .modify_qp = modify_qp});
	verbs->create_cq_ex = create_cq_ex_in_library;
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
	return ibv_cq_ex_to_cq(create_cq_ex(context, &(struct ibv_cq_init_attr_ex){}));
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){{[10] = 0xff, 0xff, 192, 0, 2, 1}};
	return 0;
}
