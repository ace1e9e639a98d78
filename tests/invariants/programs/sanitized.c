/* sanitized MODE: nests locks in threads, correctly, and then makes one mistake for a checker to find. */
#include <limits.h>
#include <string.h>

#include "../corpus/corpus.h"

static MUTEX(planted_a);
static MUTEX(planted_b);
static int turn, sum;
static long racy;

static void forward(void)
{
	nest(&planted_a, &planted_b);
}

static void backward(void)
{
	nest(&planted_b, &planted_a);
}

/* Relaxed, so that the turns fix the order of the writes without making them safe. */
static void await_turn(int number)
{
	while (__atomic_load_n(&turn, __ATOMIC_RELAXED) != number)
		sched_yield();
}

static void write_in_turn(int number)
{
	await_turn(number);
	*(volatile long *)&racy = number;
	__atomic_store_n(&turn, number + 1, __ATOMIC_RELAXED);
}

static void write_first(void)
{
	write_in_turn(0);
	await_turn(2);
}

/* The only pointer to the lock goes with the thread's stack. */
static void leak(void)
{
	pthread_mutex_t *lock = calloc(1, sizeof(*lock));

	nest(lock, &planted_a);
}

static void race(void)
{
	pthread_t thread = start(write_first);

	write_in_turn(1);
	OK(pthread_join(thread, NULL));
}

int main(int count, char **arguments)
{
	const char *mode = arguments[1];
	pthread_t threads[] = {start(forward), start(forward)};
	int *volatile block = malloc(sizeof(*block));

	OK(pthread_join(threads[0], NULL));
	OK(pthread_join(threads[1], NULL));
	if (!strcmp(mode, "order"))
		in_thread(backward);
	if (!strcmp(mode, "race"))
		race();
	if (!strcmp(mode, "leak"))
		in_thread(leak);
	if (!strcmp(mode, "uninitialised") && *block)
		count = 0;
	if (!strcmp(mode, "overflow"))
		sum = INT_MAX - 1 + count;
	if (!strcmp(mode, "free-twice"))
		free(block);
	free(block);
	return puts("done") < 0;
}
