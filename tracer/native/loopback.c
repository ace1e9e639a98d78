// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * libibverbs is opened at run time, so cordon starts on a host without it. This runs in a child process that
 * exits straight after, which frees everything, and keeps a provider's faults away from the daemon.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "loopback.h"

#define COMPLETION_TIMEOUT_S 10
#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define VERB(name) ((typeof(name) *)dlsym(library, #name))

static void *library;
static struct ibv_context *context;
static struct ibv_pd *domain;
static struct ibv_cq *completions;

static void *find_opener(enum cordon_opening opening)
{
	if (opening == CORDON_OPEN_DLSYM)
		return VERB(ibv_open_device);
	/* The loader binds a linked program's call in the same way: by version, in the global scope. */
	return dlvsym(opening == CORDON_OPEN_LINKED ? RTLD_DEFAULT : library, "ibv_open_device",
		      "IBVERBS_1.1");
}

static const char *open_device(const char *name, enum cordon_opening opening)
{
	typeof(ibv_open_device) *open;

	errno = ENOENT;
	if (!(library = dlopen("libibverbs.so.1",
			       RTLD_NOW | (opening == CORDON_OPEN_LINKED ? RTLD_GLOBAL : RTLD_LOCAL))))
		return "load libibverbs.so.1";
	if (!(open = find_opener(opening)))
		return "find ibv_open_device in libibverbs.so.1";
	for (struct ibv_device **device = VERB(ibv_get_device_list)(NULL); device && *device; device++)
		if (!strcmp((*device)->name, name))
			context = open(*device);
	if (!context)
		return "open the device, which needs its libibverbs provider and /dev/infiniband";
	domain = VERB(ibv_alloc_pd)(context);
	completions = VERB(ibv_create_cq)(context, 4, NULL, NULL, 0);
	return domain && completions ? NULL : "create a completion queue";
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, u64 operations)
{
	struct ibv_qp_init_attr_ex attributes = {
		.send_cq = completions,
		.recv_cq = completions,
		.cap = {.max_send_wr = 4, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
		.qp_type = type,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = domain,
		.send_ops_flags = operations,
	};
	struct verbs_context *extended = verbs_get_ctx_op(context, create_qp_ex);

	if (!operations)
		return VERB(ibv_create_qp)(domain, (struct ibv_qp_init_attr *)&attributes);
	return extended ? extended->create_qp_ex(context, &attributes) : NULL;
}

/* Returns the port's number, or 0. */
static int active_port(struct ibv_port_attr *port)
{
	for (int number = 1; !VERB(ibv_query_port)(context, number, (void *)port); number++)
		if (port->state == IBV_PORT_ACTIVE)
			return number;
	errno = ENETDOWN;
	return 0;
}

/* On RoCE only some of a port's addresses can be routed to; an IPv4 one is the likeliest. */
static int choose_address(int port, int table_size, union ibv_gid *chosen)
{
	int best = 0;

	for (int index = 0; index < table_size; index++) {
		union ibv_gid address;

		if (!VERB(ibv_query_gid)(context, port, index, &address) && address.global.interface_id &&
		    (!index || !address.global.subnet_prefix)) {
			best = index;
			*chosen = address;
		}
	}
	return best;
}

static const char *connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port = {};
	int number = active_port(&port);
	struct ibv_qp_attr state = {
		.port_num = number,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = port.active_mtu,
		.dest_qp_num = qp->qp_num,
		.ah_attr = {.dlid = port.lid, .port_num = number, .grh.hop_limit = 1},
		.timeout = 18,
		.retry_cnt = 7,
	};
	const struct {
		enum ibv_qp_state state;
		int attributes;
	} steps[] = {
		{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
		{IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
		{IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
				      IBV_QP_MAX_QP_RD_ATOMIC},
	};

	if (!number)
		return "find an active port";
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
		state.ah_attr.is_global = 1;
		state.ah_attr.grh.sgid_index =
			choose_address(number, port.gid_tbl_len, &state.ah_attr.grh.dgid);
	}
	for (int step = 0; step < LENGTH(steps); step++) {
		state.qp_state = steps[step].state;
		if ((errno = VERB(ibv_modify_qp)(qp, &state, IBV_QP_STATE | steps[step].attributes)))
			return "connect a queue pair to itself";
	}
	return NULL;
}

const char *cordon_locate_verbs(const char *device, void (*found)(void *, u64, u32, u32), void *data)
{
	const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};
	const char *failure = open_device(device, CORDON_OPEN_DLSYM);

	if (failure)
		return failure;
	found(data, (u64)context->ops.post_send, HOOK_POST_SEND, 0);
	/* mlx5 has functions for each type of QP, and sets only those that are asked for. */
	for (int type = 0; type < LENGTH(types); type++) {
		for (u64 operation = 1; operation <= IBV_QP_EX_WITH_SEND_WITH_INV; operation <<= 1) {
			struct ibv_qp *plain = create_qp(types[type], operation);
			struct ibv_qp_ex *qp = plain ? VERB(ibv_qp_to_qp_ex)(plain) : NULL;

			if (!qp)
				continue;
			/* It also changes wr_complete once the QP is ready. */
			if (types[type] == IBV_QPT_RC)
				connect_to_itself(plain);
			found(data, (u64)qp->wr_start, HOOK_START, 0);
			found(data, (u64)qp->wr_complete, HOOK_COMPLETE, 0);
			found(data, (u64)qp->wr_set_sge, HOOK_SGE, 0);
			found(data, (u64)qp->wr_set_sge_list, HOOK_SGE_LIST, 0);
			found(data, (u64)qp->wr_set_inline_data, HOOK_INLINE, 0);
			found(data, (u64)qp->wr_set_inline_data_list, HOOK_INLINE_LIST, 0);
			found(data, (u64)qp->wr_rdma_write, HOOK_REQUEST, IBV_WR_RDMA_WRITE);
			found(data, (u64)qp->wr_rdma_write_imm, HOOK_REQUEST, IBV_WR_RDMA_WRITE_WITH_IMM);
			found(data, (u64)qp->wr_send, HOOK_REQUEST, IBV_WR_SEND);
			found(data, (u64)qp->wr_send_imm, HOOK_REQUEST, IBV_WR_SEND_WITH_IMM);
			found(data, (u64)qp->wr_send_inv, HOOK_REQUEST, IBV_WR_SEND_WITH_INV);
			found(data, (u64)qp->wr_rdma_read, HOOK_REQUEST, IBV_WR_RDMA_READ);
			found(data, (u64)qp->wr_atomic_cmp_swp, HOOK_REQUEST, IBV_WR_ATOMIC_CMP_AND_SWP);
			found(data, (u64)qp->wr_atomic_fetch_add, HOOK_REQUEST, IBV_WR_ATOMIC_FETCH_AND_ADD);
			VERB(ibv_destroy_qp)(plain);
		}
	}
	return NULL;
}

/* A write from one half of a buffer to the other, through a queue pair that is connected to itself. */
struct loopback_write {
	struct ibv_qp *qp;
	struct ibv_sge sge;
	struct ibv_send_wr request;
};

static const char *prepare_write(struct loopback_write *write, const char *device,
				 enum cordon_opening opening, u32 size)
{
	const char *failure = open_device(device, opening);
	char *buffer = calloc(2, size);
	struct ibv_mr *memory;

	write->qp = failure ? NULL : create_qp(IBV_QPT_RC, 0);
	if (failure || !write->qp || (failure = connect_to_itself(write->qp)))
		return failure ?: "create a queue pair";
	if (!(memory = VERB(ibv_reg_mr)(domain, buffer, 2 * size,
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)))
		return "register memory, which needs `ulimit -l`";

	write->sge = (struct ibv_sge){(u64)buffer, size, memory->lkey};
	write->request = (struct ibv_send_wr){
		.sg_list = &write->sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {(u64)buffer + size, memory->rkey},
	};
	return NULL;
}

static const char *write_and_wait(struct loopback_write *write)
{
	struct ibv_wc done = {.status = IBV_WC_RESP_TIMEOUT_ERR};
	time_t deadline = time(NULL) + COMPLETION_TIMEOUT_S;
	struct ibv_send_wr *refused;

	if ((errno = ibv_post_send(write->qp, &write->request, &refused)))
		return "post a write";
	while (!ibv_poll_cq(completions, 1, &done) && time(NULL) < deadline)
		;
	errno = EIO;
	return done.status == IBV_WC_SUCCESS ? NULL : "complete a write";
}

const char *cordon_send_loopback(const char *device, enum cordon_opening opening, u32 messages, u32 size)
{
	struct loopback_write write;
	const char *failure = prepare_write(&write, device, opening, size);

	while (!failure && messages--)
		failure = write_and_wait(&write);
	return failure;
}

static double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

const char *cordon_time_loopback(const char *device, u32 milliseconds, u32 size, u64 *bytes_per_second)
{
	struct loopback_write write;
	const char *failure = prepare_write(&write, device, CORDON_OPEN_DLSYM, size);
	double began = seconds_now(), elapsed = 0;
	u64 bytes = 0;

	while (!failure && elapsed * 1000 < milliseconds) {
		failure = write_and_wait(&write);
		bytes += size;
		elapsed = seconds_now() - began;
		*bytes_per_second = bytes / elapsed;
	}
	return failure;
}
