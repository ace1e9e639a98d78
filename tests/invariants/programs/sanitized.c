/* sanitized MODE: nests locks in threads, correctly, and then makes one mistake for a checker to find. */
#include <limits.h>
#include <string.h>

#include "../corpus/corpus.h"

static MUTEX(planted_a);
static MUTEX(planted_b);
static int shared;

static void forward(void)
{
	nest(&planted_a, &planted_b);
}

static void backward(void)
{
	nest(&planted_b, &planted_a);
}

static void race(void)
{
	*(volatile int *)&shared = 1;
}

/* The only pointer to the lock goes with the thread's stack. */
static void leak(void)
{
	pthread_mutex_t *lock = calloc(1, sizeof(*lock));

	nest(lock, &planted_a);
}

static void race_in_turn(void)
{
	pthread_t thread = start(race);

	while (!__atomic_load_n(&shared, __ATOMIC_RELAXED))
		continue;
	race();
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
		race_in_turn();
	if (!strcmp(mode, "leak"))
		in_thread(leak);
	if (!strcmp(mode, "uninitialised") && *block)
		count = 0;
	if (!strcmp(mode, "overflow"))
		shared = INT_MAX - 1 + count;
	if (!strcmp(mode, "free-twice"))
		free(block);
	free(block);
	return puts("done") < 0;
}
