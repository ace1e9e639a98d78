/*
 * Usage: hazards MODE...
 * Runs each mode. `bug` plants one reversed order, so a test can see that the check outlived what came
 * before.
 */
#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

#include "../corpus/corpus.h"

static MUTEX(planted_a);
static MUTEX(planted_b);
static MUTEX(outer);
static MUTEX(inner);
static volatile bool is_done;
static volatile sig_atomic_t signals_handled;

static void forward(void)
{
	nest(&planted_a, &planted_b);
}

static void backward(void)
{
	nest(&planted_b, &planted_a);
}

static void bug(void)
{
	in_thread(forward);
	in_thread(backward);
}

/* New locks every time, which keeps the library in its slow paths. */
static void use_new_locks(void)
{
	pthread_mutex_t *pair = calloc(2, sizeof(*pair));

	nest(&pair[0], &pair[1]);
	free(pair);
}

/* Mixes the calls that the library hooks with those that it does not. */
static void allocations(void)
{
	void *blocks[] = {malloc(100), calloc(1, 100), aligned_alloc(64, 128), memalign(64, 100)};

	for (size_t i = 0; i < sizeof(blocks) / sizeof(*blocks); i++) {
		assert(malloc_usable_size(blocks[i]) >= 100);
		free(realloc(blocks[i], 200));
	}
}

static void churn(void)
{
	while (!is_done)
		use_new_locks();
}

static void beside_churn(void (*work)(void), int times)
{
	pthread_t other = (is_done = false, start(churn));

	while (times--)
		work();
	is_done = true;
	OK(pthread_join(other, NULL));
}

static void await_success(pid_t child)
{
	int status;

	assert(waitpid(child, &status, 0) == child && status == 0);
}

static void in_child(void (*work)(void))
{
	pid_t child = fork();

	if (!child) {
		work();
		_exit(0);
	}
	await_success(child);
}

static void exec_true(void)
{
	execlp("true", "true", NULL);
	abort();
}

static void start_children(void)
{
	char *arguments[] = {"true", NULL};
	pid_t child;

	in_child(use_new_locks);
	in_child(exec_true);
	OK(posix_spawnp(&child, "true", NULL, NULL, arguments, environ));
	await_success(child);
	assert(execl("/nonexistent", "", NULL) < 0 && errno == ENOENT);
}

static void forks(void)
{
	beside_churn(start_children, 20);
}

static void bug_in_child(void)
{
	in_child(bug);
}

static void on_alarm(int number)
{
	pthread_mutex_t pair[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

	nest(&pair[0], &pair[1]);
	signals_handled++;
}

static void signals(void)
{
	struct itimerval often = {{0, 200}, {0, 200}}, never = {};

	signal(SIGALRM, on_alarm);
	OK(setitimer(ITIMER_REAL, &often, NULL));
	while (signals_handled < 1000)
		use_new_locks();
	OK(setitimer(ITIMER_REAL, &never, NULL));
}

#ifndef STATIC
/* Each load takes the plugin's locks the other way round, but they are new locks each time. */
static void use_plugin(void)
{
	static int loads;
	void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);

	assert(plugin);
	in_thread(dlsym(plugin, loads++ % 2 ? "forward" : "backward"));
	OK(dlclose(plugin));
}

static void plugins(void)
{
	beside_churn(use_plugin, 20);
}
#endif

static void wait_for_inner(void)
{
	OK(pthread_mutex_lock(&inner));
	OK(pthread_mutex_unlock(&inner));
}

/* One thread waits 300 ms or so for `inner`. */
static void contend(void)
{
	OK(pthread_mutex_lock(&inner));
	pthread_t waiter = start(wait_for_inner);

	while (__atomic_load_n(&inner.__data.__lock, __ATOMIC_RELAXED) != 2)
		usleep(1000);
	usleep(300000);
	OK(pthread_mutex_unlock(&inner));
	OK(pthread_join(waiter, NULL));
}

/* Holds more locks than the library follows, which loses events. */
static void overflow(void)
{
	static pthread_mutex_t locks[2100];

	for (int i = 0; i < 2100; i++)
		OK(pthread_mutex_trylock(&locks[i]));
	for (int i = 2100; i--;)
		OK(pthread_mutex_unlock(&locks[i]));
}

static void await_line(void)
{
	puts("waiting");
	fflush(stdout);
	getchar();
}

static void backward_under_outer(void)
{
	OK(pthread_mutex_lock(&outer));
	backward();
	OK(pthread_mutex_unlock(&outer));
}

/*
 * No bug: `outer` guards both orders. But one who attaches during the wait does not see it taken.
 */
static void guarded_from_before(void)
{
	OK(pthread_mutex_lock(&outer));
	await_line();
	forward();
	OK(pthread_mutex_unlock(&outer));
	in_thread(backward_under_outer);
}

#define MODE(function) {#function, function}

static const struct mode {
	const char *name;
	void (*run)(void);
} modes[] = {
	MODE(bug),
	MODE(allocations),
	MODE(forks),
	MODE(bug_in_child),
	MODE(signals),
	MODE(contend),
	MODE(overflow),
	MODE(await_line),
	MODE(guarded_from_before),
#ifndef STATIC
	MODE(plugins),
#endif
	{},
};

int main(int count, char **arguments)
{
	for (int i = 1; i < count; i++) {
		const struct mode *mode = modes;

		while (strcmp(mode->name, arguments[i]))
			assert((++mode)->name);
		mode->run();
	}
	puts("done");
}
