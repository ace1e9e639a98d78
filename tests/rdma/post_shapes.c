// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Usage: post_shapes [wait] SHAPE...
 * Posts in every way that a source could miscount. It prints each result that it sees, and then "sent BYTES
 * MESSAGES" for what was accepted, which it knows from the completions.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loopback.h"

#define BUFFER_BYTES 65536
#define ROUNDS 20

static struct port port;
static unsigned long long sent_bytes, sent_messages;

static void await_sends(unsigned int messages, unsigned int bytes)
{
	struct ibv_wc completion;

	sent_bytes += bytes;
	sent_messages += messages;
	while (messages)
		messages -= take_completion(&port, &completion) && !(completion.opcode & IBV_WC_RECV);
}

static struct ibv_qp *ready_qp(enum ibv_qp_type type, qp_maker *maker)
{
	return connect_to_itself(&port, create_qp(&port, type, maker));
}

static struct ibv_sge piece(uint32_t length)
{
	return (struct ibv_sge){port.source.addr, length, port.source.lkey};
}

static void post(struct ibv_qp *qp, struct ibv_send_wr *list)
{
	struct ibv_send_wr untouched, *refused = &untouched;

	errno = EDOM;
	int error = ibv_post_send(qp, list, &refused);

	printf("post: %d, errno %d, refused %ld\n", error, errno,
	       refused == &untouched ? -2
	       : refused	     ? (long)refused->wr_id
				     : -1);
}

/* A list of a long write in many pieces, an inline send, a read and an empty write. */
static void post_lists(void)
{
	struct ibv_qp *qp = ready_qp(IBV_QPT_RC, NULL);
	struct ibv_sge pieces[] = {piece(1), piece(20), piece(300), piece(4000), piece(50000)};
	struct ibv_send_wr list[] = {request_for(&port, IBV_WR_RDMA_WRITE), request_for(&port, IBV_WR_SEND),
				     request_for(&port, IBV_WR_RDMA_READ),
				     request_for(&port, IBV_WR_RDMA_WRITE)};

	list[0].sg_list = pieces, list[0].num_sge = 5, list[0].next = &list[1];
	list[1].sg_list = &pieces[1], list[1].send_flags |= IBV_SEND_INLINE, list[1].next = &list[2];
	list[2].sg_list = &pieces[3], list[2].next = &list[3];
	list[3].num_sge = 0;
	for (int round = 0; round < ROUNDS; round++) {
		post_receive(&port, qp);
		post(qp, list);
		await_sends(4, 54321 + 20 + 4000);
	}
}

static void post_unreliably(void)
{
	struct ibv_qp *connected = ready_qp(IBV_QPT_UC, NULL), *datagrams = ready_qp(IBV_QPT_UD, NULL);
	struct ibv_sge pieces[] = {piece(9000), piece(700)};
	struct ibv_send_wr write = request_for(&port, IBV_WR_RDMA_WRITE),
			   send = request_for(&port, IBV_WR_SEND);

	write.sg_list = &pieces[0];
	send.sg_list = &pieces[1];
	send.wr.ud = (typeof(send.wr.ud)){MUST(VERB(ibv_create_ah)(port.pd, &port.self)), datagrams->qp_num,
					  QUEUE_KEY};
	for (int round = 0; round < ROUNDS; round++) {
		post_receive(&port, datagrams);
		post(connected, &write);
		post(datagrams, &send);
		await_sends(2, 9700);
	}
}

/* The second of three has too many pieces. */
static void post_partly(void)
{
	struct ibv_qp *qp = ready_qp(IBV_QPT_RC, NULL);
	struct ibv_sge pieces[100];
	struct ibv_send_wr list[3];

	for (int at = 0; at < 100; at++)
		pieces[at] = piece(111);
	for (int at = 0; at < 3; at++) {
		list[at] = request_for(&port, IBV_WR_RDMA_WRITE);
		list[at].wr_id = at, list[at].sg_list = pieces, list[at].next = at < 2 ? &list[at + 1] : NULL;
	}
	list[1].num_sge = 100;
	for (int round = 0; round < ROUNDS; round++) {
		post(qp, list);
		await_sends(1, 111);
		post(qp, &list[1]);
	}
}

static void post_too_early(void)
{
	struct ibv_send_wr request = request_for(&port, IBV_WR_RDMA_WRITE);

	post(create_qp(&port, IBV_QPT_RC, NULL), &request);
}

/* Each round has a batch that goes, one that is given up, and one that fails. */
static void post_batches(qp_maker *maker)
{
	struct ibv_qp_ex *qp = VERB(ibv_qp_to_qp_ex)(ready_qp(IBV_QPT_RC, maker));
	/* Equal, since rdma-core's rxe provider takes the first piece's length for every piece's. */
	struct ibv_sge pieces[] = {piece(1005), piece(1005)};

	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int round = 0; round < ROUNDS; round++) {
		post_receive(&port, &qp->qp_base);
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_sge(qp, port.source.lkey, port.source.addr, 30000);
		ibv_wr_rdma_read(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_sge_list(qp, 2, pieces);
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, port.source.lkey, port.source.addr, 5);
		qp->wr_flags |= IBV_SEND_INLINE;
		ibv_wr_rdma_write(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_inline_data(qp, (void *)port.source.addr, 40);
		qp->wr_flags &= ~IBV_SEND_INLINE;
		printf("batch: %d\n", ibv_wr_complete(qp));
		await_sends(4, 32055);

		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_sge(qp, port.source.lkey, port.source.addr, 777);
		ibv_wr_abort(qp);

		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_inline_data(qp, (void *)port.source.addr, BUFFER_BYTES);
		printf("overlong batch: %d\n", ibv_wr_complete(qp));
	}
}

/* As a program linked to the provider's library would find it. */
static void *direct_constructor(const char *library, const char *name)
{
	MUST(dlopen(library, RTLD_NOW | RTLD_GLOBAL));
	return MUST(dlsym(RTLD_DEFAULT, name));
}

static struct ibv_qp *make_by_mlx5(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes)
{
	struct ibv_qp *(*create)(void *, void *, void *) =
		direct_constructor("libmlx5.so.1", "mlx5dv_create_qp");

	return create(context, attributes, NULL);
}

static struct ibv_qp *make_by_efa(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes)
{
	struct ibv_qp *(*create)(void *, void *, void *, uint32_t) =
		direct_constructor("libefa.so.1", "efadv_create_qp_ex");

	return create(context, attributes, NULL, 0);
}

/* More QPs than a region has cells. Only the fake provider has room for them. */
static void post_on_many(void)
{
	struct ibv_send_wr *refused, request = request_for(&port, IBV_WR_RDMA_WRITE);

	for (int made = 0; made < 40000; made++) {
		MUST(!ibv_post_send(ready_qp(IBV_QPT_RC, NULL), &request, &refused));
		await_sends(1, BUFFER_BYTES);
	}
}

/* Closes every descriptor, as a daemon does, and posts while sockets of its own have their numbers. */
static void post_after_closing(void)
{
	int ends[8];

	for (int fd = STDERR_FILENO + 1; fd < 64; fd++)
		close(fd);
	for (int at = 0; at < 8; at += 2)
		MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, &ends[at]));
	for (int at = 0; at < 8; at++)
		MUST(write(ends[at], "x", 1) == 1);
	usleep(150000);
	post_unreliably();
	for (int at = 0; at < 8; at++)
		MUST(read(ends[at], &(char){0}, 1) == 1 && write(ends[at], "x", 1) == 1);
}

/* The child does the shapes that follow, with a port of its own, and the parent ends after it. */
static bool is_parent_after_fork(void)
{
	int status;

	fflush(stdout);
	if (fork())
		return MUST(wait(&status) > 0 && !status);
	sent_bytes = sent_messages = 0;
	port = open_port(NULL, BUFFER_BYTES);
	return false;
}

/* A new program in the same process does the shapes that follow this one. */
static void exec_with(char **shape)
{
	printf("sent %llu %llu\n", sent_bytes, sent_messages);
	fflush(stdout);
	MUST(!execv("/proc/self/exe", shape));
}

int main(int argc, char **argv)
{
	alarm(300);
	port = open_port(getenv("DEVICE"), BUFFER_BYTES);
	for (char **shape = argv + 1; *shape; shape++) {
		if (!strcmp(*shape, "wait"))
			puts("waiting"), fflush(stdout), getchar();
		else if (!strcmp(*shape, "lists"))
			post_lists();
		else if (!strcmp(*shape, "unreliable"))
			post_unreliably();
		else if (!strcmp(*shape, "partly"))
			post_partly();
		else if (!strcmp(*shape, "too-early"))
			post_too_early();
		else if (!strcmp(*shape, "many"))
			post_on_many();
		else if (!strcmp(*shape, "no-descriptors"))
			MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){}));
		else if (!strcmp(*shape, "closing"))
			post_after_closing();
		else if (!strcmp(*shape, "batches"))
			post_batches(extended_maker(&port));
		else if (!strcmp(*shape, "mlx5"))
			post_batches(make_by_mlx5);
		else if (!strcmp(*shape, "efa"))
			post_batches(make_by_efa);
		else if (!strcmp(*shape, "exec"))
			exec_with(shape);
		else if (strcmp(*shape, "fork"))
			errx(2, "no shape is called %s", *shape);
		else if (is_parent_after_fork())
			break;
	}
	printf("sent %llu %llu\n", sent_bytes, sent_messages);
}
