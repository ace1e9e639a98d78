/*
 * Scenarios whose waits are known by construction, or measured by the program itself: timed_waits SCENARIO.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define US 1000L
#define MS 1000000L
#define SECOND 1000000000L
#define PAGE 4096
/* A function that is to be named as a call site keeps its frame. */
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static void require(int holds, const char *what)
{
	if (!holds) {
		perror(what);
		exit(99);
	}
}

static long now_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec timespec_of(long ns)
{
	return (struct timespec){ns / SECOND, ns % SECOND};
}

static inline __attribute__((always_inline)) void nap(long ns)
{
	struct timespec length = timespec_of(ns);

	nanosleep(&length, NULL);
}

static void spin(long ns)
{
	for (long end = now_ns(CLOCK_MONOTONIC) + ns; now_ns(CLOCK_MONOTONIC) < end;)
		continue;
}

static pthread_t start(void *(*run)(void *))
{
	pthread_t thread;

	require(!pthread_create(&thread, NULL, run, NULL), "pthread_create");
	return thread;
}

static long runnable_ns(void)
{
	FILE *file = fopen("/proc/thread-self/schedstat", "r");
	long cpu, runnable;

	require(file && fscanf(file, "%ld %ld", &cpu, &runnable) == 2, "schedstat");
	fclose(file);
	return runnable;
}

/* Advances only while the thread sleeps. */
static long asleep_ns(void)
{
	/* The three readings belong together only if the thread kept its CPU between them. */
	for (;;) {
		long runnable = runnable_ns();
		long off_cpu = now_ns(CLOCK_MONOTONIC) - now_ns(CLOCK_THREAD_CPUTIME_ID);

		if (runnable == runnable_ns())
			return off_cpu - runnable;
	}
}

static int ends[2];

static void *drain_slowly(void *unused)
{
	static char buffer[1 << 16];

	while (read(ends[0], buffer, sizeof(buffer)) > 0)
		nap(20 * US);
	return NULL;
}

static void *compete(void *unused)
{
	for (;;)
		spin(SECOND);
	return NULL;
}

/* Prints the time asleep of three parts, each of which uses one call, and then the main thread's totals. */
static void blocked(void)
{
	/*
	 * Sleeps after work that the scheduler has yet to count. They are known by their length, since
	 * asleep_ns() would include whatever a hypervisor takes from the work.
	 */
	for (int i = 0; i < 200; i++) {
		spin(700 * US);
		nap(MS);
	}
	printf("clock_nanosleep %ld\n", 200 * (MS + prctl(PR_GET_TIMERSLACK)));

	/* One call that sleeps hundreds of times, and faults pages in between. */
	size_t size = 32 << 20;
	char *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(!pipe(ends), "pipe");
	start(drain_slowly);

	long before = asleep_ns();

	require(write(ends[1], zeros, size) == (ssize_t)size, "write");
	printf("write %ld\n", asleep_ns() - before);

	/* Sleeps after which the thread must wait for its CPU. */
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	require(!sched_setaffinity(0, sizeof(one), &one), "sched_setaffinity");
	start(compete);
	require(!sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){}), "sched_setscheduler");
	before = asleep_ns();
	for (int i = 0; i < 60; i++)
		poll(NULL, 0, 1);
	printf("poll %ld\n", asleep_ns() - before);

	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	printf("cpu %ld\nrunnable %ld\nfaults %ld\n", now_ns(CLOCK_THREAD_CPUTIME_ID), runnable_ns(),
	       usage.ru_minflt);
}

/* Children that each work for less than a tick. Prints the CPU time of them all. */
static void brief(void)
{
	for (int i = 0; i < 50; i++) {
		if (!fork()) {
			long cpu_ns = now_ns(CLOCK_THREAD_CPUTIME_ID);

			/* It reads only a clock that leaves the scheduler's count as it is. */
			for (long last = now_ns(CLOCK_MONOTONIC); cpu_ns < MS;) {
				long now = now_ns(CLOCK_MONOTONIC);

				cpu_ns += now - last < 20 * US ? now - last : 0;
				last = now;
			}
			_exit(0);
		}
		wait(NULL);
	}

	struct rusage usage;

	getrusage(RUSAGE_CHILDREN, &usage);
	printf("children %ld\n", (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * SECOND +
					 (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * US);
}

static void timeouts(void)
{
	/* Each wait but the sleeps ends at once: the pipe has room, and the futex another value. */
	int word = 0;
	struct timespec time = timespec_of(3 * MS);
	struct timeval interval = {2, 500};
	fd_set writable = {};

	require(!pipe(ends) && dup2(ends[1], 40) == 40, "pipe");
	FD_SET(40, &writable);
	syscall(SYS_nanosleep, &time, NULL);
	syscall(SYS_select, 41, NULL, &writable, NULL, &interval);
	syscall(SYS_pselect6, 41, NULL, &writable, NULL, NULL, NULL);

	struct pollfd fds[] = {{40, POLLOUT}, {40, POLLOUT}};

	syscall(SYS_poll, fds, 2, -1);
	syscall(SYS_ppoll, fds, 1, &(struct timespec){}, NULL, 0);
	syscall(SYS_futex, &word, FUTEX_WAIT, 1, &time);
	syscall(SYS_futex, &word, FUTEX_WAIT, 1, NULL);
	syscall(SYS_futex, &word, FUTEX_WAKE, 1, &time);
	syscall(SYS_futex, &word, FUTEX_WAIT, 1, (void *)8);
	time = timespec_of(now_ns(CLOCK_MONOTONIC) + 500 * SECOND);
	syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, 1, &time, NULL, -1);
	time = timespec_of(now_ns(CLOCK_REALTIME) + 700 * SECOND);
	syscall(SYS_futex, &word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 1, &time, NULL, -1);
	syscall(SYS_clock_nanosleep, CLOCK_PROCESS_CPUTIME_ID, TIMER_ABSTIME, &(struct timespec){0, 1}, NULL);

	/* i386's nanosleep, whose fields have 32 bits. */
	int32_t *low = mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	long number = 162;

	low[1] = 2 * MS;
	low[2] = low[3] = -1;
	asm volatile("int $0x80" : "+a"(number) : "b"(low), "c"(0) : "memory", "r8", "r9", "r10", "r11");
}

/* Makes a listener and both ends of a connection to it, at descriptors 50 to 52. Prints the port. */
static void connect_to_self(void)
{
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, peer;
	socklen_t size = sizeof(address);
	int on = 1;

	dup2(socket(AF_INET, SOCK_STREAM, 0), 50);
	dup2(socket(AF_INET, SOCK_STREAM, 0), 51);
	require(!bind(50, &address, size) && !listen(50, 8) && !getsockname(50, &address, &size), "listen");
	require(!connect(51, &address, size), "connect");
	require(dup2(accept(50, &peer, &size), 52) == 52, "accept");
	require(!setsockopt(51, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "setsockopt");
	printf("port %d\nclient_port %d\n", ntohs(address.sin_port), ntohs(peer.sin_port));
}

static void *return_at_once(void *unused)
{
	return NULL;
}

static void sockets(void)
{
	connect_to_self();
	require(write(51, "x", 1) == 1 && write(52, "y", 1) == 1, "write");
	setsockopt(51, IPPROTO_TCP, TCP_CONGESTION, "secret", 6);

	/* The address is what counts, so these are given to a descriptor that is no socket. */
	struct sockaddr_un local = {AF_UNIX, "no-such.sock\0secret"};
	struct sockaddr_in6 ipv6 = {AF_INET6, htons(80), 0, IN6ADDR_LOOPBACK_INIT};

	connect(-1, &local, sizeof(local));
	memcpy(local.sun_path, "\0namesecret", 11);
	connect(-1, &local, offsetof(struct sockaddr_un, sun_path) + 5);
	sendto(-1, "secret", 6, 0, &ipv6, sizeof(ipv6));

	epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, 51, &(struct epoll_event){EPOLLIN | EPOLLET});
	pthread_join(start(return_at_once), NULL);
}

SITE static void often(void)
{
	nap(100 * US);
}

SITE static void seldom(void)
{
	nap(3 * MS);
}

SITE static void only_once(void)
{
	nap(50 * MS);
}

static void sites(void)
{
	for (int i = 0; i < 6000; i++) {
		often();
		if (i % 20 == 0)
			seldom();
		if (i == 4000)
			only_once();
	}
}

SITE static void *await_reply(void *unused)
{
	char byte;

	pthread_setname_np(pthread_self(), "client");
	require(read(51, &byte, 1) == 1, "read");
	return NULL;
}

SITE static void await_cue(void)
{
	char byte;

	require(read(STDIN_FILENO, &byte, 1) == 1, "read");
}

SITE static void await_nothing(void)
{
	pause();
}

/* One thread sleeps throughout. The other sleeps until a line comes, and then again. */
static void stuck(void)
{
	connect_to_self();
	start(await_reply);
	fflush(stdout);
	await_cue();
	puts("cued");
	fflush(stdout);
	await_nothing();
}

static const struct {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	{"blocked", blocked}, {"brief", brief}, {"timeouts", timeouts},
	{"sockets", sockets}, {"sites", sites}, {"stuck", stuck},
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < sizeof(scenarios) / sizeof(*scenarios); i++) {
		if (!strcmp(argv[1], scenarios[i].name)) {
			scenarios[i].run();
			return 0;
		}
	}
	fputs("usage: timed_waits SCENARIO\n", stderr);
	return 2;
}
