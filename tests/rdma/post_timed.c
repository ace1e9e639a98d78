// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Usage: post_timed STEP...
 * Takes known times from post to completion. The program has a clock of its own, which the gate reads too and
 * which moves only when it says so. Its last lines are "took CLASS COUNT": how many of the requests that the
 * gate should time took each class of time. Every request has the same wr_id.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loopback.h"

#define US 1000UL
#define MS 1000000UL
#define SECOND 1000000000UL
/* At this pace, with up to MOST_IN_POST requests a post, the gate times every one. */
#define SLOW_NS (600 * US)
#define MOST_IN_POST 4
#define MOST_OUTSTANDING 1024
#define MOST_POLLED 8
#define WR_ID 7
#define BAD_KEY 0xbad
#define TOO_MANY_PIECES 100

static struct port port;
static struct ibv_cq_ex *extended_cq;
static uintptr_t heap_start;
static bool polls_aside, has_real_clock;
static unsigned long clock_ns, took[65];

/* One QP's signaled requests that await their completions. A time of 0 is one that must have no sample. */
static struct flight {
	struct ibv_qp *qp;
	bool signals_all;
	unsigned long first, end, posted_ns[MOST_OUTSTANDING];
} flights[3];

int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (has_real_clock || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
		return syscall(SYS_clock_gettime, clock, now);
	*now = (struct timespec){clock_ns / SECOND, clock_ns % SECOND};
	return 0;
}

static void open_flight(struct flight *flight, bool signals_all, qp_maker *maker)
{
	port.signals_all = flight->signals_all = signals_all;
	flight->qp = connect_to_itself(&port, create_qp(&port, IBV_QPT_RC, maker));
}

static void expect(struct flight *flight, unsigned int flags)
{
	if (flight->signals_all || flags & IBV_SEND_SIGNALED)
		flight->posted_ns[flight->end++ % MOST_OUTSTANDING] = clock_ns;
}

static void note(enum ibv_wc_status status, enum ibv_wc_opcode opcode, uint32_t number)
{
	struct flight *flight = flights;

	if (status != IBV_WC_SUCCESS)
		return (void)printf("failed with %d\n", status);
	if (opcode & IBV_WC_RECV || opcode == IBV_WC_LOCAL_INV)
		return;
	while (number && flight->qp->qp_num != number)
		flight++;

	unsigned long posted_ns = flight->posted_ns[flight->first++ % MOST_OUTSTANDING];

	if (posted_ns)
		took[clock_ns == posted_ns ? 0 : 64 - __builtin_clzl(clock_ns - posted_ns)]++;
}

static void *poll_here(void *limit)
{
	struct ibv_cq_ex *cq = extended_cq;
	struct ibv_wc completions[MOST_POLLED];
	long most = (long)limit, found = 0;

	if (!cq) {
		for (long count = ibv_poll_cq(port.cq, most, completions); found < count; found++)
			note(completions[found].status, completions[found].opcode, completions[found].qp_num);
	} else if (!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){})) {
		do
			note(cq->status, ibv_wc_read_opcode(cq),
			     cq->read_qp_num ? ibv_wc_read_qp_num(cq) : 0);
		while (++found < most && !ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	return (void *)found;
}

static long poll_up_to(long most)
{
	pthread_t thread;
	void *found;

	if (!polls_aside)
		return (long)poll_here((void *)most);
	MUST(!pthread_create(&thread, NULL, poll_here, (void *)most) && !pthread_join(thread, &found));
	return (long)found;
}

static void await(long completions)
{
	while (completions)
		completions -= poll_up_to(1);
}

static void post_one(struct flight *flight, enum ibv_wr_opcode opcode, uint32_t key)
{
	struct ibv_send_wr *refused, request = request_for(&port, opcode);

	request.wr_id = WR_ID;
	request.wr.rdma.rkey = key;
	MUST(!ibv_post_send(flight->qp, &request, &refused));
}

static void write_once(struct flight *flight)
{
	post_one(flight, IBV_WR_RDMA_WRITE, port.sink.lkey);
	expect(flight, IBV_SEND_SIGNALED);
}

/* Some are unsignaled, some move no data, and the provider refuses some lists part of the way. */
static void post_any_list(struct flight *flight)
{
	const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ,
					      IBV_WR_LOCAL_INV};
	struct ibv_sge pieces[TOO_MANY_PIECES] = {};
	struct ibv_send_wr *refused = NULL, list[MOST_IN_POST];
	int count = 1 + random() % MOST_IN_POST;

	for (int at = 0; at < count; at++) {
		list[at] = request_for(&port, opcodes[random() % 4]);
		list[at].wr_id = WR_ID;
		list[at].send_flags = random() % 3 ? IBV_SEND_SIGNALED : 0;
		list[at].next = at + 1 < count ? &list[at + 1] : NULL;
		if (random() % 10 == 0)
			list[at].sg_list = pieces, list[at].num_sge = TOO_MANY_PIECES;
	}
	post_receive(&port, flight->qp);
	ibv_post_send(flight->qp, list, &refused);
	for (const struct ibv_send_wr *request = list; request != refused; request = request->next)
		if (request->opcode != IBV_WR_LOCAL_INV)
			expect(flight, request->send_flags);
}

/* Some batches are given up, and the provider refuses some. */
static void post_any_batch(struct flight *flight)
{
	struct ibv_qp_ex *qp = VERB(ibv_qp_to_qp_ex)(flight->qp);
	unsigned long end_before = flight->end;
	bool is_given_up = random() % 10 == 0;

	ibv_wr_start(qp);
	for (int left = 1 + random() % MOST_IN_POST; left; left--) {
		qp->wr_id = WR_ID;
		qp->wr_flags = random() % 3 ? IBV_SEND_SIGNALED : 0;
		expect(flight, qp->wr_flags);
		ibv_wr_rdma_write(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_inline_data(qp, (void *)port.source.addr, random() % 20 ? 8 : 9999);
	}
	if (is_given_up)
		ibv_wr_abort(qp);
	if (is_given_up || ibv_wr_complete(qp))
		flight->end = end_before;
}

/* On this many QPs, which share a CQ with their receives. */
static void mix(int count)
{
	for (int at = 0; at < count; at++)
		open_flight(&flights[at], at == 1, at == 2 ? NULL : extended_maker(&port));
	for (int round = 0; round < 1500; round++) {
		struct flight *flight = &flights[random() % count];

		if (flight->end - flight->first < 16 && random() % 2)
			(flight != &flights[2] && random() % 2 ? post_any_batch : post_any_list)(flight);
		else
			poll_up_to(1 + random() % MOST_POLLED);
		clock_ns += SLOW_NS << random() % 4;
	}
	while (poll_up_to(MOST_POLLED))
		;
}

static void ping(unsigned long count, unsigned long takes_ns)
{
	if (!flights->qp)
		open_flight(flights, false, NULL);
	while (count--) {
		write_once(flights);
		clock_ns += takes_ns;
		await(1);
	}
}

/* Deep queues that drain slowly. The last requests of each wait longest. */
static void burst(void)
{
	ping(0, 0);
	for (int round = 0; round < 300; round++) {
		for (int at = 0; at < 1000; at++)
			write_once(flights);
		for (int at = 0; at < 1000; at++, clock_ns += 3 * US)
			await(1);
	}
}

static void change_state(enum ibv_qp_state state)
{
	MUST(!VERB(ibv_modify_qp)(flights->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

static void reset(void)
{
	change_state(IBV_QPS_RESET);
	connect_to_itself(&port, flights->qp);
}

static void replace(void)
{
	MUST(!VERB(ibv_destroy_qp)(flights->qp));
	open_flight(flights, false, NULL);
}

static void *post_untimed(void *opcode)
{
	post_one(flights, (long)opcode, port.sink.lkey);
	flights->posted_ns[flights->end++ % MOST_OUTSTANDING] = 0;
	clock_ns += SECOND;
	return NULL;
}

static void *(*intruder)(void *);
static long intruders_argument;

void interlude(void)
{
	void *(*action)(void *) = intruder;
	pthread_t thread;

	intruder = NULL;
	MUST(!action || (!pthread_create(&thread, NULL, action, (void *)intruders_argument) &&
			 !pthread_join(thread, NULL)));
}

/* Another thread's request overtakes this one's on its way into the queue. */
static void overtake_post(void)
{
	intruder = post_untimed, intruders_argument = IBV_WR_RDMA_WRITE;
	post_untimed((void *)IBV_WR_RDMA_READ);
	await(2);
}

/* Another thread takes the third completion, and returns with it before this one does with the first two. */
static void overtake_poll(void)
{
	for (int at = 0; at < 3; at++)
		post_untimed((void *)IBV_WR_RDMA_WRITE);
	intruder = poll_here, intruders_argument = 1;
	MUST(poll_up_to(2) == 2);
}

/* A completion stays in the CQ, where it could pass for a later request's. None of these may be timed. */
static void post_across(void (*change)(void))
{
	for (int at = 0; at < 20; at++) {
		post_untimed((void *)IBV_WR_RDMA_WRITE);
		if (at)
			await(1);
		else
			change();
	}
	await(1);
}

/* One read fails, and the five writes behind it are flushed. */
static void fail(void)
{
	/* The QP that refuses it goes into error too. If it were the same one, it would only flush. */
	struct ibv_qp *peer = connect_to(&port, create_qp(&port, IBV_QPT_RC, NULL), flights->qp->qp_num);

	change_state(IBV_QPS_RESET);
	connect_to(&port, flights->qp, peer->qp_num);
	post_one(flights, IBV_WR_RDMA_READ, BAD_KEY);
	for (int at = 0; at < 5; at++)
		post_one(flights, IBV_WR_RDMA_WRITE, port.sink.lkey);
	await(6);
}

static void tear_down(void)
{
	post_receive(&port, flights->qp);
	change_state(IBV_QPS_ERR);
	await(1);
}

/* To an IPv6 address, a LID, and by an address handle. The first QP is gone at once. */
static void connect_widely(void)
{
	struct port far = port;

	inet_pton(AF_INET6, "2001:db8::7", &far.self.grh.dgid);
	MUST(!VERB(ibv_destroy_qp)(connect_to_itself(&far, create_qp(&far, IBV_QPT_RC, NULL))));
	inet_pton(AF_INET6, "::ffff:198.51.100.9", &far.self.grh.dgid);
	MUST(VERB(ibv_create_ah)(far.pd, &far.self));
	far.self = (struct ibv_ah_attr){.dlid = 12, .port_num = 1};
	connect_to_itself(&far, create_qp(&far, IBV_QPT_RC, NULL));
}

static void extend_cq(uint64_t fields)
{
	struct ibv_cq_init_attr_ex attributes = {.cqe = 4 * QUEUE_DEPTH, .wc_flags = fields};

	extended_cq = MUST(ibv_create_cq_ex(port.context, &attributes));
	port.cq = ibv_cq_ex_to_cq(extended_cq);
}

/* Each batch's completion is ready at once, but under a limit the pacer holds the thread first. */
static void post_held(void)
{
	has_real_clock = true;
	open_flight(flights, false, extended_maker(&port));

	struct ibv_qp_ex *qp = VERB(ibv_qp_to_qp_ex)(flights->qp);

	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int round = 0; round < 5; round++) {
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, port.sink.lkey, port.sink.addr);
		ibv_wr_set_sge(qp, port.source.lkey, port.source.addr, port.source.length);
		MUST(!ibv_wr_complete(qp));
		await(1);
		post_one(flights, IBV_WR_RDMA_WRITE, port.sink.lkey);
		await(1);
	}
}

/* After ibv_fork_init, a child lacks each page that holds a part of a registered buffer. */
static long resident_kib(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	long pages;

	MUST(file && fscanf(file, "%*d %ld", &pages) == 1 && !fclose(file));
	return pages * getpagesize() / 1024;
}

/* As a server does that has a QP for each connection. Each is made before the last goes, so numbers rise. */
static void churn(void)
{
	ping(1, SLOW_NS);

	long before_kib = resident_kib();

	for (int made = 0; made < 10000; made++) {
		struct ibv_qp *last = flights->qp;

		open_flight(flights, false, NULL);
		MUST(!VERB(ibv_destroy_qp)(last));
		ping(1, SLOW_NS);
	}
	MUST(resident_kib() - before_kib < 10000);
}

static void fork_without_heap(void)
{
	uintptr_t page = getpagesize();
	/* The heap's first page is left, since the C library's own handler may touch it. */
	uintptr_t first = (heap_start + 2 * page) & -page, end = (uintptr_t)sbrk(0) & -page;
	int status;

	MUST(first < end && !madvise((void *)first, end - first, MADV_DONTFORK));
	if (!fork())
		_exit(0);
	MUST(wait(&status) > 0 && status == 0);
}

static void take_step(const char *step)
{
	unsigned long count, takes_us;

#define STEP(name, action)                                                                                   \
	if (!strcmp(step, name))                                                                             \
	return (void)(action)
	STEP("wait", (puts("waiting"), fflush(stdout), getchar(), clock_ns += SECOND));
	STEP("extended-cq", extend_cq(IBV_WC_EX_WITH_QP_NUM));
	STEP("unnumbered-cq", extend_cq(0));
	STEP("aside", polls_aside = true);
	STEP("mix-1", mix(1));
	STEP("mix-3", mix(3));
	STEP("second-qp", open_flight(&flights[1], false, NULL));
	STEP("burst", burst());
	STEP("reset", reset());
	STEP("replace", replace());
	STEP("across-reset", post_across(reset));
	STEP("across-replace", post_across(replace));
	STEP("overtake-post", overtake_post());
	STEP("overtake-poll", overtake_poll());
	STEP("churn", churn());
	STEP("fail", fail());
	STEP("tear-down", tear_down());
	STEP("connect", connect_widely());
	STEP("fork-without-heap", fork_without_heap());
	STEP("held", post_held());
	if (sscanf(step, "%lux%lu", &count, &takes_us) == 2)
		return ping(count, takes_us * US);
	if (sscanf(step, "slow-one-in-%lu", &count) != 1)
		errx(2, "no step is called %s", step);
	for (unsigned long round = 0; round < 2000000 / count; round++)
		ping(count - 1, 3 * US / 2), ping(1, 48 * US);
}

int main(int argc, char **argv)
{
	struct timespec now;

	alarm(300);
	heap_start = (uintptr_t)sbrk(0);
	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	clock_ns = now.tv_sec * SECOND + now.tv_nsec;
	port = open_port(NULL, 4096);
	for (char **step = argv + 1; *step; step++)
		take_step(*step);
	for (int class = 0; class <= 64; class ++)
		if (took[class])
			printf("took %d %lu\n", class, took[class]);
}
