/*
 * Usage: known_endings MODE. Each mode takes signals and ends in a way of its own, and does so at the same
 * place among its calls whether or not strace is watching.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define STORM_SIGNALS 40000

static volatile int is_ready;

static void do_nothing(int number)
{
}

static void fault(void)
{
	int *volatile address = (int *)0x1234;

	*address = 1;
}

static void *spin(void *unused)
{
	sigset_t none;

	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	is_ready = 1;
	while (is_ready)
		;
	return NULL;
}

static void *become_true(void *unused)
{
	while (!is_ready)
		;
	execl("/bin/true", "true", "two words", "", NULL);
	abort();
}

static void start_spinner(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, spin, NULL);
	while (!is_ready)
		;
}

static void harmless(void)
{
	int ends[2];

	signal(SIGUSR1, do_nothing);
	signal(SIGPIPE, SIG_IGN);
	kill(getpid(), SIGUSR1);
	raise(SIGWINCH);
	signal(SIGRTMIN, do_nothing);
	sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_ptr = (void *)7});
	assert(!pipe(ends));
	close(ends[0]);
	assert(write(ends[1], "x", 1) < 0);
	exit(3);
}

static void child(void)
{
	if (!fork()) {
		usleep(100000);
		_exit(7);
	}
	wait(NULL);
}

static void dump_core(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_CORE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_CORE, &limit);
	start_spinner();
	fault();
}

/* The main thread blocks the signal, so the other takes it. */
static void terminate_other_thread(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	start_spinner();
	kill(getpid(), SIGTERM);
	for (;;)
		;
}

static void stop_and_continue(void)
{
	signal(SIGCHLD, SIG_IGN);

	pid_t pid = fork();

	if (!pid) {
		start_spinner();
		raise(SIGSTOP);
		_exit(0);
	}
	waitpid(pid, NULL, WUNTRACED);
	kill(pid, SIGCONT);
	wait(NULL);
}

static void exec_from_thread(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, become_true, NULL);
	is_ready = 1;
	for (;;)
		;
}

static void storm(void)
{
	signal(SIGURG, do_nothing);
	for (int sent = 0; sent < STORM_SIGNALS; sent++)
		raise(SIGURG);
	raise(SIGWINCH);
	fault();
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "harmless")) {
		harmless();
	} else if (!strcmp(mode, "child")) {
		child();
	} else if (!strcmp(mode, "fault")) {
		fault();
	} else if (!strcmp(mode, "core")) {
		dump_core();
	} else if (!strcmp(mode, "terminate")) {
		kill(getpid(), SIGTERM);
	} else if (!strcmp(mode, "terminate-other")) {
		terminate_other_thread();
	} else if (!strcmp(mode, "kill")) {
		kill(getpid(), SIGKILL);
	} else if (!strcmp(mode, "alarm")) {
		ualarm(200000, 0);
		pause();
	} else if (!strcmp(mode, "stop")) {
		stop_and_continue();
	} else if (!strcmp(mode, "exit-threads")) {
		start_spinner();
		return 5;
	} else if (!strcmp(mode, "exec-from-thread")) {
		exec_from_thread();
	} else if (!strcmp(mode, "storm")) {
		storm();
	} else {
		return 2;
	}
	return 0;
}
