/*
 * Usage: alike_locks SEED
 * Many locks are used almost alike, in each of the ways that the library has a short cut for. Then
 * another thread takes each pair the other way round. Prints the number of pairs.
 */
#include <stdbool.h>

#include "../corpus/corpus.h"

#define BUCKETS 48
#define TOTALS 3
#define STEPS 20000
/* One step in this many may take a pair that is new. The rest repeat one. */
#define NOVELTY 150

static pthread_mutex_t buckets[2][BUCKETS], totals[2][TOTALS];
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static MUTEX(earlier);
/* On side 0, a bucket's lock is the outer one. On side 1 it is the inner. */
static bool was_taken[2][BUCKETS][TOTALS];

static void take(pthread_mutex_t *outer, pthread_mutex_t *inner)
{
	struct timespec past = {};

	switch (rand() % 16) {
	case 0: /* hand over hand */
		OK(pthread_mutex_lock(&earlier));
		OK(pthread_mutex_trylock(outer));
		OK(pthread_mutex_unlock(&earlier));
		break;
	case 1:
		OK(pthread_mutex_lock(&earlier));
		OK(pthread_mutex_lock(outer));
		OK(pthread_mutex_unlock(&earlier));
		break;
	case 2:
		OK(pthread_mutex_lock(outer));
		pthread_cond_timedwait(&never, outer, &past);
		break;
	default:
		OK(pthread_mutex_lock(outer));
	}
	OK(pthread_mutex_lock(inner));
	OK(pthread_mutex_unlock(inner));
	OK(pthread_mutex_unlock(outer));
}

static void forward(void)
{
	for (int step = 0; step < STEPS; step++) {
		int side = rand() % 2, bucket = rand() % BUCKETS, total = rand() % TOTALS;

		if (total && !was_taken[side][bucket][total] && rand() % NOVELTY)
			continue;
		was_taken[side][bucket][total] = true;
		if (side)
			take(&totals[side][total], &buckets[side][bucket]);
		else
			take(&buckets[side][bucket], &totals[side][total]);
	}
}

static int reversed_side, reversed_bucket, reversed_total;

static void backward(void)
{
	pthread_mutex_t *bucket = &buckets[reversed_side][reversed_bucket];
	pthread_mutex_t *total = &totals[reversed_side][reversed_total];

	if (reversed_side)
		nest(bucket, total);
	else
		nest(total, bucket);
}

int main(int count, char **arguments)
{
	int pairs = 0;

	assert(count == 2);
	srand(atoi(arguments[1]));
	in_thread(forward);
	for (reversed_side = 0; reversed_side < 2; reversed_side++) {
		for (reversed_bucket = 0; reversed_bucket < BUCKETS; reversed_bucket++) {
			for (reversed_total = 0; reversed_total < TOTALS; reversed_total++) {
				if (was_taken[reversed_side][reversed_bucket][reversed_total]) {
					in_thread(backward);
					pairs++;
				}
			}
		}
	}
	printf("%d\n", pairs);
}
