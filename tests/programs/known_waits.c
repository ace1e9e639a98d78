/* Usage: known_waits MODE. In each mode, where the time goes is known by construction. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000
#define THREADS 3
#define ROUNDS 10
#define ROUND_MS 20
#define PAGE_BYTES 4096

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_came = PTHREAD_COND_INITIALIZER;
static _Atomic int done;

static long cpu_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Uses this much CPU time, nearly all of it outside the kernel. */
static void compute(long ms)
{
	long until = cpu_us() + ms * MS;

	while (cpu_us() < until)
		for (volatile int i = 0; i < 500000; i++)
			;
}

static __attribute__((noinline)) void *nap_often(void *unused)
{
	for (int i = 0; i < ROUNDS; i++)
		usleep(ROUND_MS * MS);
	return unused;
}

static void *await_work(void *unused)
{
	pthread_setname_np(pthread_self(), "spare");
	pthread_mutex_lock(&mutex);
	while (!done)
		pthread_cond_wait(&work_came, &mutex);
	pthread_mutex_unlock(&mutex);
	return unused;
}

static void *tick(void *unused)
{
	while (!done)
		usleep(2 * MS);
	return unused;
}

static void *contend(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		pthread_mutex_lock(&mutex);
		compute(5);
		pthread_mutex_unlock(&mutex);
		usleep(100);
	}
	return unused;
}

static void compute_for_a_while(void)
{
	compute(ROUNDS * ROUND_MS);
}

static void nap_for_a_while(void)
{
	nap_often(NULL);
}

/* Runs `work`, if any, beside some threads, and then joins them. */
static void beside(void *(*thread_main)(void *), void (*work)(void))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert(!pthread_create(&threads[i], NULL, thread_main, NULL));
	if (work) {
		work();
		pthread_mutex_lock(&mutex);
		done = 1;
		pthread_cond_broadcast(&work_came);
		pthread_mutex_unlock(&mutex);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void touch_pages(void)
{
	size_t bytes = 5000 * PAGE_BYTES;
	char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert(pages != MAP_FAILED);
	madvise(pages, bytes, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < bytes; at += PAGE_BYTES)
		pages[at] = 1;
}

static void read_zeros(void)
{
	static char zeros[1 << 20];
	FILE *source = fopen("/dev/zero", "r");
	long until = cpu_us() + 300 * MS;

	while (cpu_us() < until)
		assert(fread(zeros, sizeof(zeros), 1, source) == 1);
}

static void be_stopped(void)
{
	pid_t child = fork();

	if (!child) {
		raise(SIGSTOP);
		_exit(0);
	}
	waitpid(child, NULL, WUNTRACED);
	nap_for_a_while();
	kill(child, SIGCONT);
	wait(NULL);
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

/* Prints its port, and answers one client. It takes a while over each request. */
static void serve(void)
{
	struct sockaddr_in address = loopback(0);
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	char byte;

	alarm(120);
	assert(!bind(listener, (void *)&address, size) && !listen(listener, 1));
	assert(!getsockname(listener, (void *)&address, &size));
	printf("%d\n", ntohs(address.sin_port));
	fflush(stdout);

	int client = accept(listener, NULL, NULL);

	while (read(client, &byte, 1) == 1) {
		usleep(ROUND_MS * MS);
		assert(write(client, &byte, 1) == 1);
	}
}

/* Reads the server's port from standard input. */
static void ask(void)
{
	struct pollfd server = {socket(AF_INET, SOCK_STREAM, 0), POLLIN};
	char byte = 0;
	int port;

	assert(scanf("%d", &port) == 1);

	struct sockaddr_in address = loopback(port);

	assert(!connect(server.fd, (void *)&address, sizeof(address)));
	for (int i = 0; i < ROUNDS; i++) {
		assert(write(server.fd, &byte, 1) == 1);
		poll(&server, 1, -1);
		assert(read(server.fd, &byte, 1) == 1);
	}
}

static long long ns_of(struct timeval time)
{
	return time.tv_sec * 1000000000ll + time.tv_usec * 1000ll;
}

/* Prints the kernel's own counts, as JSON. */
static void print_usage(void)
{
	FILE *schedstat = fopen("/proc/self/schedstat", "r");
	long long on_cpu_ns, runnable_ns;
	struct rusage usage;

	assert(schedstat && fscanf(schedstat, "%lld %lld", &on_cpu_ns, &runnable_ns) == 2);
	getrusage(RUSAGE_SELF, &usage);
	printf("{\"user_ns\": %lld, \"system_ns\": %lld, \"runnable_ns\": %lld, \"page_faults\": %ld}\n",
	       ns_of(usage.ru_utime), ns_of(usage.ru_stime), runnable_ns, usage.ru_minflt + usage.ru_majflt);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "mixed")) {
		compute_for_a_while();
		read_zeros();
		touch_pages();
		nap_for_a_while();
		print_usage();
	} else if (!strcmp(mode, "faults")) {
		touch_pages();
	} else if (!strcmp(mode, "pool")) {
		beside(await_work, compute_for_a_while);
	} else if (!strcmp(mode, "timers")) {
		beside(tick, compute_for_a_while);
	} else if (!strcmp(mode, "naps")) {
		beside(tick, nap_for_a_while);
	} else if (!strcmp(mode, "napping-workers")) {
		beside(nap_often, NULL);
	} else if (!strcmp(mode, "lock")) {
		beside(contend, NULL);
	} else if (!strcmp(mode, "stopped")) {
		be_stopped();
	} else if (!strcmp(mode, "serve")) {
		serve();
	} else if (!strcmp(mode, "ask")) {
		ask();
	} else {
		return 2;
	}
	return 0;
}
