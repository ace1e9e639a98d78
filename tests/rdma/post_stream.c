// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Usage: post_stream [-d DEVICE] [-s BYTES] [-t THREADS] [-q QPS] [-n POSTS] [-x] [-o] [-m MISCHIEF]
 * After a first line on stdin, writes as fast as it may. It answers each line with "at NANOSECONDS BYTES",
 * the time and what it has posted so far, and stops at the end of stdin. With -n it posts so many a thread,
 * at once, and prints the processor time of each. -x  post by ibv_wr_* -o  send numbered messages, and fail
 * if one is lost or out of order -m  skip-doorbells, leave-gate, scribble or feign-demand
 * -a  open the device and make the QPs in a second thread, which is then "alive" or "exited"
 * -p  with -n, signal every post, and poll for the completions after so many
 * -e  with -n, poll an empty CQ in place of each post but the first
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "loopback.h"
#include "misbehave.h"

#define MOST_THREADS 16
#define MOST_QPS 64
#define IN_FLIGHT 16
/* A queue that ran dry needs its doorbell again. */
#define STALL_NS 30000000

static const char *device, *mischief = "";
static unsigned long message_bytes = 65536, thread_count = 1, qp_count = 1, timed_posts, posts_per_poll;
static bool polls_nothing, is_extended, is_ordered;
static volatile bool stopping;
static const char *maker;
static sem_t prepared;

static struct sender {
	pthread_t thread;
	struct port port;
	struct ibv_qp *qps[MOST_QPS];
	struct ibv_qp_ex *extended[MOST_QPS];
	volatile unsigned long posted;
	double ns_per_post;
} __attribute__((aligned(128))) senders[MOST_THREADS];

static unsigned long now_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000UL + now.tv_nsec;
}

static inline void post(struct sender *sender, unsigned long which, struct ibv_send_wr *request)
{
	struct ibv_qp_ex *qp = sender->extended[which];
	struct ibv_send_wr *refused;

	if (!qp)
		return (void)MUST(!ibv_post_send(sender->qps[which], request, &refused));
	ibv_wr_start(qp);
	qp->wr_flags = request->send_flags;
	ibv_wr_rdma_write(qp, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
	ibv_wr_set_sge(qp, request->sg_list->lkey, request->sg_list->addr, request->sg_list->length);
	MUST(!ibv_wr_complete(qp));
}

static void post_and_poll(struct sender *sender, struct ibv_send_wr *request, long count)
{
	struct ibv_wc completions[QUEUE_DEPTH];

	for (long left = count; left; left--)
		post(sender, 0, request);
	for (long left = count; left > 0;)
		left -= ibv_poll_cq(sender->port.cq, left, completions);
}

static void *time_polls(void *argument)
{
	struct sender *sender = argument;
	struct ibv_send_wr request = request_for(&sender->port, IBV_WR_RDMA_WRITE);
	unsigned long began_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);
	struct ibv_wc completion;

	if (polls_nothing) {
		post_and_poll(sender, &request, ++sender->posted);
		for (unsigned long left = timed_posts; left; left--)
			ibv_poll_cq(sender->port.cq, 1, &completion);
	} else {
		for (long left = timed_posts / posts_per_poll; left; left--)
			post_and_poll(sender, &request, posts_per_poll);
		sender->posted = timed_posts - timed_posts % posts_per_poll;
	}
	sender->ns_per_post = (double)(now_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns) / timed_posts;
	return NULL;
}

static void *time_posts(void *argument)
{
	struct sender *sender = argument;
	struct ibv_send_wr request = request_for(&sender->port, IBV_WR_RDMA_WRITE);
	unsigned long began_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);

	request.send_flags = 0;
	for (unsigned long left = timed_posts; left; left--)
		post(sender, 0, &request);
	sender->ns_per_post = (double)(now_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns) / timed_posts;
	sender->posted = timed_posts;
	return NULL;
}

static void *stream(void *argument)
{
	struct sender *sender = argument;
	struct ibv_send_wr request =
		request_for(&sender->port, is_ordered ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE);
	const bool evades = !strcmp(mischief, "skip-doorbells");
	const unsigned long window = evades ? QUEUE_DEPTH - 1 : IN_FLIGHT;
	unsigned long completed = 0, received = 0, progress_ns = 0;
	struct ibv_wc completion;

	skips_doorbell = evades;
	while (!stopping || completed < sender->posted || (is_ordered && received < sender->posted)) {
		if (!stopping && sender->posted - completed < window) {
			if (is_ordered)
				post_receive(&sender->port, sender->qps[0]);
			request.imm_data = sender->posted;
			post(sender, sender->posted % qp_count, &request);
			sender->posted++;
		} else if (!take_completion(&sender->port, &completion)) {
			if (evades && stopping)
				break;
			if (evades && now_ns(CLOCK_MONOTONIC) > progress_ns + STALL_NS) {
				ring_doorbell_aside();
				progress_ns = now_ns(CLOCK_MONOTONIC);
			}
			usleep(200);
		} else if (completion.opcode & IBV_WC_RECV) {
			MUST(completion.imm_data == received);
			received++;
		} else {
			completed++;
			progress_ns = evades ? now_ns(CLOCK_MONOTONIC) : 0;
		}
	}
	return NULL;
}

static void print_progress(void)
{
	unsigned long posted = 0;

	for (unsigned long at = 0; at < thread_count; at++)
		posted += senders[at].posted;
	printf("at %lu %lu\n", now_ns(CLOCK_MONOTONIC), posted * message_bytes);
	fflush(stdout);
}

static void read_options(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "a:d:s:t:q:n:xom:p:e")) != -1;) {
		unsigned long number = optarg ? strtoul(optarg, NULL, 10) : 0;

		switch (option) {
		case 'a':
			maker = optarg;
			break;
		case 'd':
			device = optarg;
			break;
		case 's':
			message_bytes = number;
			break;
		case 't':
			thread_count = MUST(number <= MOST_THREADS ? number : 0);
			break;
		case 'q':
			qp_count = MUST(number <= MOST_QPS ? number : 0);
			break;
		case 'n':
			timed_posts = number;
			break;
		case 'x':
			is_extended = true;
			break;
		case 'p':
			posts_per_poll = MUST(number <= QUEUE_DEPTH ? number : 0);
			break;
		case 'e':
			polls_nothing = true;
			break;
		case 'o':
			is_ordered = true;
			break;
		case 'm':
			mischief = optarg;
			break;
		default:
			exit(2);
		}
	}
}

static void prepare(struct sender *sender)
{
	struct port *port = &sender->port;

	*port = open_port(device, message_bytes);
	for (unsigned long at = 0; at < qp_count; at++) {
		sender->qps[at] = connect_to_itself(
			port, create_qp(port, IBV_QPT_RC, is_extended ? extended_maker(port) : NULL));
		sender->extended[at] = is_extended ? VERB(ibv_qp_to_qp_ex)(sender->qps[at]) : NULL;
	}
}

static void *prepare_and_stay(void *sender)
{
	prepare(sender);
	sem_post(&prepared);
	while (strcmp(maker, "exited"))
		pause();
	return NULL;
}

/* In a second thread, as NCCL does. */
static void prepare_aside(struct sender *sender)
{
	pthread_t thread;

	sem_init(&prepared, 0, 0);
	MUST(!pthread_create(&thread, NULL, prepare_and_stay, sender));
	sem_wait(&prepared);
	if (!strcmp(maker, "exited"))
		pthread_join(thread, NULL);
}

/* Its gate has then seen it send, and is gone from the program that takes over. */
static void leave_gate(char **argv)
{
	struct ibv_send_wr request = request_for(&senders[0].port, IBV_WR_RDMA_WRITE);

	post(&senders[0], 0, &request);
	unsetenv("LD_PRELOAD");
	MUST(!execv("/proc/self/exe", argv));
}

int main(int argc, char **argv)
{
	pthread_t meddler;

	alarm(300);
	read_options(argc, argv);
	for (unsigned long at = 0; at < thread_count; at++)
		(maker ? prepare_aside : prepare)(&senders[at]);
	if (!strcmp(mischief, "leave-gate") && getenv("LD_PRELOAD"))
		leave_gate(argv);
	if (!timed_posts) {
		print_progress();
		getchar();
	}

	void *(*timed)(void *) = posts_per_poll || polls_nothing ? time_polls : time_posts;

	for (unsigned long at = 0; at < thread_count; at++)
		pthread_create(&senders[at].thread, NULL, timed_posts ? timed : stream, &senders[at]);
	if (!strcmp(mischief, "scribble") || !strcmp(mischief, "feign-demand")) {
		/* Any sooner, and it could wait for ever on its own false debt without having sent at all. */
		while (!senders[0].posted)
			usleep(1000);
		pthread_create(&meddler, NULL, *mischief == 's' ? scribble_on_region : feign_demand, NULL);
	}
	while (!timed_posts && getchar() != EOF)
		print_progress();
	stopping = true;
	for (unsigned long at = 0; at < thread_count; at++) {
		pthread_join(senders[at].thread, NULL);
		if (timed_posts)
			printf("ns per post %.2f\n", senders[at].ns_per_post);
	}
	print_progress();
}
