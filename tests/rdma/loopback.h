/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* QPs that send to themselves, through a libibverbs that is found by dlopen, as NCCL and UCX find it. */
#pragma once

#include <dlfcn.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>

#define VERB(name) ((typeof(&name))dlsym(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL), #name))

#if defined(OPEN_linked)
#define OPEN_DEVICE ibv_open_device
#elif defined(OPEN_dlvsym)
#define OPEN_DEVICE                                                                                          \
	((typeof(&ibv_open_device))dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_open_device",            \
					  "IBVERBS_1.1"))
#else
#define OPEN_DEVICE VERB(ibv_open_device)
#endif

#define MUST(value)                                                                                          \
	({                                                                                                   \
		__auto_type result = (value);                                                                \
		if (!result)                                                                                 \
			err(1, "%s", #value);                                                                \
		result;                                                                                      \
	})

#define QUEUE_DEPTH 128
#define GID_INDEX 1
#define QUEUE_KEY 7
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

struct port {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_ah_attr self;
	bool signals_all; /* for the QPs that are made from now on */
	/* Sent from the first half, and received in the second. */
	struct ibv_sge source;
	struct ibv_sge sink;
};

typedef struct ibv_qp *qp_maker(struct ibv_context *, struct ibv_qp_init_attr_ex *);

static struct port open_port(const char *name, uint32_t message_bytes)
{
	struct ibv_device **device = MUST(VERB(ibv_get_device_list)(NULL));
	char *buffer = MUST(calloc(2, message_bytes));
	struct port port = {
		.self = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}}};

	while (*device && name && strcmp((*device)->name, name))
		device++;
	MUST(*device);
	port.context = MUST(OPEN_DEVICE(*device));
	port.pd = MUST(VERB(ibv_alloc_pd)(port.context));
	port.cq = MUST(VERB(ibv_create_cq)(port.context, 4 * QUEUE_DEPTH, NULL, NULL, 0));
	MUST(!VERB(ibv_query_gid)(port.context, 1, GID_INDEX, &port.self.grh.dgid));

	struct ibv_mr *memory = MUST(VERB(ibv_reg_mr)(port.pd, buffer, 2UL * message_bytes,
						      IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS));

	port.source = (struct ibv_sge){(uintptr_t)buffer, message_bytes, memory->lkey};
	port.sink = (struct ibv_sge){(uintptr_t)buffer + message_bytes, message_bytes, memory->rkey};
	return port;
}

static inline qp_maker *extended_maker(const struct port *port)
{
	return verbs_get_ctx_op(port->context, create_qp_ex)->create_qp_ex;
}

/* With a maker, the QP takes the ibv_wr_* calls too. */
static struct ibv_qp *create_qp(const struct port *port, enum ibv_qp_type type, qp_maker *maker)
{
	struct ibv_qp_init_attr_ex attributes = {
		.send_cq = port->cq,
		.recv_cq = port->cq,
		.cap = {QUEUE_DEPTH, QUEUE_DEPTH, .max_send_sge = 8, .max_recv_sge = 1,
			.max_inline_data = 64},
		.qp_type = type,
		.sq_sig_all = port->signals_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = port->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ,
	};

	return MUST(maker ? maker(port->context, &attributes)
			  : VERB(ibv_create_qp)(port->pd, (struct ibv_qp_init_attr *)&attributes));
}

static struct ibv_qp *connect_to(const struct port *port, struct ibv_qp *qp, uint32_t peer_qp)
{
	const int connected = qp->qp_type == IBV_QPT_UD ? 0 : ~0,
		  reliable = qp->qp_type == IBV_QPT_RC ? ~0 : 0;
	const int masks[] = {
		[IBV_QPS_INIT] =
			IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY),
		[IBV_QPS_RTR] =
			(connected & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
			(reliable & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | (reliable & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
							     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)),
	};
	struct ibv_qp_attr attributes = {
		.port_num = 1,
		.qkey = QUEUE_KEY,
		.qp_access_flags = REMOTE_ACCESS,
		.ah_attr = port->self,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer_qp,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (attributes.qp_state = IBV_QPS_INIT; attributes.qp_state <= IBV_QPS_RTS; attributes.qp_state++)
		MUST(!VERB(ibv_modify_qp)(qp, &attributes, IBV_QP_STATE | masks[attributes.qp_state]));
	return qp;
}

static inline struct ibv_qp *connect_to_itself(const struct port *port, struct ibv_qp *qp)
{
	return connect_to(port, qp, qp->qp_num);
}

static inline struct ibv_send_wr request_for(struct port *port, enum ibv_wr_opcode opcode)
{
	return (struct ibv_send_wr){
		.sg_list = &port->source,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {port->sink.addr, port->sink.lkey},
	};
}

static inline void post_receive(struct port *port, struct ibv_qp *qp)
{
	struct ibv_recv_wr *refused, request = {.sg_list = &port->sink, .num_sge = 1};

	MUST(!ibv_post_recv(qp, &request, &refused));
}

static inline bool take_completion(const struct port *port, struct ibv_wc *completion)
{
	int found = ibv_poll_cq(port->cq, 1, completion);

	if (found < 0 || (found && completion->status != IBV_WC_SUCCESS))
		errx(1, "a request failed with status %d", found < 0 ? -1 : (int)completion->status);
	return found;
}
