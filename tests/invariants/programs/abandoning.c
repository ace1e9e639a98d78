/* abandoning LOCK STEP...: makes one mutex, and takes the steps with it in turn. */
#include <string.h>

#include "../corpus/corpus.h"

/* Longer than a wait must be to count as stuck. */
#define LONG_SECONDS 4

static MUTEX(global);
static __thread MUTEX(thread_local);
static pthread_mutex_t *lock; /* NULL for each thread's own */

static void take(void)
{
	OK(pthread_mutex_lock(lock ?: &thread_local));
}

static void abandon(void)
{
	in_thread(take);
}

static void take_and_hide(void)
{
	lock = mmap(NULL, sizeof(*lock), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	take();
	OK(mprotect(lock, sizeof(*lock), PROT_NONE));
}

static void time_out(void)
{
	struct timespec deadline = after_ms(CLOCK_REALTIME, 500);

	assert(pthread_mutex_timedlock(lock, &deadline) == ETIMEDOUT);
}

static void run_on(void)
{
	sleep(LONG_SECONDS);
}

static void exit_program(void)
{
	exit(0);
}

int main(int count, char **arguments)
{
	MUTEX(on_stack);

	if (!strcmp(arguments[1], "stack"))
		lock = &on_stack;
	if (!strcmp(arguments[1], "global"))
		lock = &global;
	if (!strcmp(arguments[1], "heap"))
		lock = calloc(1, sizeof(*lock));

	for (char **step = arguments + 2; *step; step++) {
		if (!strcmp(*step, "use"))
			take(), OK(pthread_mutex_unlock(lock));
		else if (!strcmp(*step, "take"))
			take();
		else if (!strcmp(*step, "abandon"))
			abandon();
		else if (!strcmp(*step, "abandon-unreadable"))
			in_thread(take_and_hide);
		else if (!strcmp(*step, "abandon-at-exit"))
			atexit(abandon);
		else if (!strcmp(*step, "wait-in-thread"))
			start(take);
		else if (!strcmp(*step, "start-sleeper"))
			start(run_on);
		else if (!strcmp(*step, "time-out"))
			time_out();
		else if (!strcmp(*step, "run-on"))
			run_on();
		else if (!strcmp(*step, "exit-in-thread"))
			in_thread(exit_program);
		else
			pthread_exit(NULL);
	}
}
