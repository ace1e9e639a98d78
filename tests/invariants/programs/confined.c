/*
 * confined STEP...: takes the steps in turn, and prints "done". They enter sandboxes, lock memory,
 * and give the locks library cause to make system calls.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../corpus/corpus.h"

#define LENGTH(array) (sizeof(array) / sizeof(*(array)))
#define KIB 1024
#define SMALL_STACK_BYTES (64 * KIB)
#define WORKERS 3
#define LOCKED_WITH_WAITERS 2

static MUTEX(planted_a);
static MUTEX(planted_b);
static pthread_t workers[WORKERS];
static volatile bool must_stop;
static volatile long rounds[WORKERS];

/* What the library calls, and this program does not. */
static const int unused_calls[] = {SYS_prctl, SYS_socket, SYS_gettid, SYS_getpid,
				   SYS_poll,  SYS_msync,  SYS_munlock};

static void install(const int *refused, size_t count, unsigned flags, bool by_prctl)
{
	struct sock_filter steps[2 * LENGTH(unused_calls) + 2], *next = steps;

	*next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0);
	for (size_t i = 0; i < count; i++) {
		*next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refused[i], 0, 1);
		*next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
	}
	*next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

	struct sock_fprog filter = {next - steps, steps};

	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	if (by_prctl)
		OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	else
		OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter));
}

static void strict(void)
{
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
}

static void strict_by_syscall(void)
{
	OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 0, NULL));
}

static void filter(void)
{
	install(unused_calls, LENGTH(unused_calls), 0, true);
}

static void filter_all_threads(void)
{
	install(unused_calls, LENGTH(unused_calls), SECCOMP_FILTER_FLAG_TSYNC, false);
}

static void filter_sockets(void)
{
	install((int[]){SYS_socket}, 1, 0, false);
}

static void by_libseccomp(int call, int tests, struct scmp_arg_cmp test)
{
	scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);

	OK(seccomp_rule_add(rules, SCMP_ACT_KILL_PROCESS, call, tests, test));
	OK(seccomp_load(rules));
	seccomp_release(rules);
}

static void filter_an_argument(void)
{
	by_libseccomp(SYS_prctl, 1, SCMP_A0(SCMP_CMP_EQ, PR_GET_NAME));
}

static void filter_reboot(void)
{
	by_libseccomp(SYS_reboot, 0, SCMP_A0(SCMP_CMP_EQ, 0));
}

static void forward(void)
{
	nest(&planted_a, &planted_b);
}

static void backward(void)
{
	nest(&planted_b, &planted_a);
}

static void filter_and_lock(void)
{
	filter();
	forward();
}

static void filter_one_thread(void)
{
	in_thread(filter_and_lock);
}

static void bug(void)
{
	in_thread(forward);
	in_thread(backward);
}

/* Each round makes a new order. It allocates nothing, since an arena is too large to lock. */
static void *work(void *count)
{
	while (!must_stop) {
		MUTEX(fresh);

		nest(&planted_a, &fresh);
		++*(volatile long *)count;
	}
	return NULL;
}

static void await_rounds(void)
{
	for (int i = 0; i < WORKERS; i++)
		for (long before = rounds[i]; rounds[i] < before + 100;)
			usleep(1000);
}

static void start_workers(void)
{
	pthread_attr_t small;

	OK(pthread_attr_init(&small));
	OK(pthread_attr_setstacksize(&small, SMALL_STACK_BYTES));
	for (int i = 0; i < WORKERS; i++)
		OK(pthread_create(&workers[i], &small, work, (void *)&rounds[i]));
	await_rounds();
}

static void stop_workers(void)
{
	await_rounds();
	must_stop = true;
	for (int i = 0; i < WORKERS; i++)
		OK(pthread_join(workers[i], NULL));
}

static void fork_child(void)
{
	int status;

	if (!fork()) {
		forward();
		_exit(0);
	}
	assert(wait(&status) > 0 && status == 0);
}

static void lock_all(void)
{
	OK(mlockall(MCL_CURRENT | MCL_FUTURE));
}

static void limit_address_space(void)
{
	OK(setrlimit(RLIMIT_AS, &(struct rlimit){16 * KIB * KIB, 16 * KIB * KIB}));
}

/* The child takes the step, and then starts a program. */
static void after_vfork(void (*step)(void))
{
	int status;

	if (!vfork()) {
		step();
		execlp("true", "true", NULL);
		_exit(1);
	}
	assert(wait(&status) > 0 && status == 0);
}

static void limit_vfork_child(void)
{
	after_vfork(limit_address_space);
}

static void filter_vfork_child(void)
{
	after_vfork(filter);
}

static void limit_on_signal(int number)
{
	limit_address_space();
}

/* The holder is another process, so this one has no other thread. */
static void limit_during_wait(void)
{
	pthread_mutex_t *lock =
		mmap(NULL, sizeof(*lock), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	volatile int *word = &lock->__data.__lock;
	pthread_mutexattr_t shared;

	OK(pthread_mutexattr_init(&shared));
	OK(pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
	OK(pthread_mutex_init(lock, &shared));
	signal(SIGUSR1, limit_on_signal);
	if (!fork()) {
		OK(pthread_mutex_lock(lock));
		while (*word != LOCKED_WITH_WAITERS)
			usleep(1000);
		OK(kill(getppid(), SIGUSR1));
		_exit(pthread_mutex_unlock(lock));
	}
	while (!*word)
		usleep(1000);
	OK(pthread_mutex_lock(lock));
	OK(pthread_mutex_unlock(lock));
}

/* Prints how many KiB more it can map, under a limit. */
static void fill(void)
{
	static void *blocks[KIB];
	size_t count = 0, size = 64 * KIB;

	while ((blocks[count] = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) !=
	       MAP_FAILED)
		assert(++count < LENGTH(blocks));
	for (size_t i = 0; i < count; i++)
		OK(munmap(blocks[i], size));
	dprintf(STDOUT_FILENO, "%zu\n", count * size / KIB);
}

/* The only way out of strict mode. */
static void exit_thread(void)
{
	syscall(SYS_exit, write(STDOUT_FILENO, "done\n", strlen("done\n")) < 0);
}

#define STEP(name) {#name, name}

static const struct {
	const char *name;
	void (*take)(void);
} steps[] = {STEP(strict),
	     STEP(strict_by_syscall),
	     STEP(filter),
	     STEP(filter_all_threads),
	     STEP(filter_sockets),
	     STEP(filter_an_argument),
	     STEP(filter_reboot),
	     STEP(filter_one_thread),
	     STEP(forward),
	     STEP(backward),
	     STEP(bug),
	     STEP(start_workers),
	     STEP(stop_workers),
	     STEP(fork_child),
	     STEP(lock_all),
	     STEP(limit_address_space),
	     STEP(fill),
	     STEP(exit_thread),
	     STEP(limit_vfork_child),
	     STEP(filter_vfork_child),
	     STEP(limit_during_wait)};

int main(int count, char **arguments)
{
	while (*++arguments) {
		size_t i = 0;

		if (!strcmp(*arguments, "exec"))
			OK(execvp(arguments[1], arguments + 1));
		while (strcmp(*arguments, steps[i].name))
			assert(++i < LENGTH(steps));
		steps[i].take();
	}
	return puts("done") < 0;
}
