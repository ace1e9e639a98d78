/*
 * Usage: lock_orders SHAPE ORDERS [bug|endless]
 *
 * Takes about this many lock orders, in a graph of one of the shapes below. Only the tangles can
 * deadlock. With `bug`, two more threads then take the first lock and one other in opposite orders.
 * With `endless` they do so first, and at the end it prints "ready" and goes on for a minute.
 */
#include <stdint.h>
#include <string.h>

#include "../corpus/corpus.h"

#define THREADS 4
#define FEW 300
/* How many orders there are to each lock, where there are many. */
#define SPARSE 10
#define ENDLESS_SECONDS 60

static MUTEX(outer);
static MUTEX(other);
static RWLOCK(table);
static pthread_mutex_t *locks;
/* An order of the locks that is not that of their addresses. */
static long *shuffled;
static long orders, lock_count, next_order;
static uint64_t random_state;

static long below(long limit)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return (random_state >> 32) % limit;
}

static void pair(long first, long second)
{
	nest(&locks[first], &locks[second]);
}

static void any_pair(long order)
{
	long first = below(lock_count);

	pair(first, (first + 1 + below(lock_count - 1)) % lock_count);
}

static void guarded(long order)
{
	OK(pthread_mutex_lock(&outer));
	any_pair(order);
	OK(pthread_mutex_unlock(&outer));
}

/* The guard is not the outermost lock, and each lock also leads to one outside it. */
static void half_guarded(long order)
{
	OK(pthread_rwlock_rdlock(&table));
	guarded(order);
	OK(pthread_rwlock_unlock(&table));
	nest(&locks[below(lock_count)], &other);
}

static void choose_ascending(long *low, long *high)
{
	long one = below(lock_count), another = (one + 1 + below(lock_count - 1)) % lock_count;

	*low = one < another ? one : another;
	*high = one < another ? another : one;
}

static void ascending(long order)
{
	long low, high;

	choose_ascending(&low, &high);
	pair(low, high);
}

static void descending(long order)
{
	long low, high;

	choose_ascending(&low, &high);
	pair(high, low);
}

static void by_key(long order)
{
	long low, high;

	choose_ascending(&low, &high);
	pair(shuffled[low], shuffled[high]);
}

static void hub(long order)
{
	pair(0, order + 1);
}

static void two_way_hub(long order)
{
	if (order % 2)
		pair(0, order + 1);
	else
		pair(order + 1, 0);
}

static void link_of_chain(long link)
{
	pair(shuffled[link], shuffled[link + 1]);
}

static void chain_backwards(long order)
{
	link_of_chain(orders - 1 - order);
}

static void chain_in_pieces(long order)
{
	if (shuffled[order] < orders)
		link_of_chain(shuffled[order]);
}

/* Each link goes between the one before and a fixed end. */
static void ladder(long order)
{
	if (order % 2)
		pair(shuffled[order / 2 + 1], shuffled[orders]);
	else
		link_of_chain(order / 2);
}

enum lock_supply {
	FEW_LOCKS,
	MANY_LOCKS,
	A_LOCK_EACH
};

static const struct shape {
	const char *name;
	void (*take)(long order);
	enum lock_supply supply;
} shapes[] = {
	{"guarded-few", guarded, FEW_LOCKS},
	{"guarded-many", guarded, MANY_LOCKS},
	{"half-guarded", half_guarded, MANY_LOCKS},
	{"ascending", ascending, MANY_LOCKS},
	{"descending", descending, MANY_LOCKS},
	{"by-key-few", by_key, FEW_LOCKS},
	{"by-key-many", by_key, MANY_LOCKS},
	{"hub", hub, A_LOCK_EACH},
	{"two-way-hub", two_way_hub, A_LOCK_EACH},
	{"chain-forwards", link_of_chain, A_LOCK_EACH},
	{"chain-backwards", chain_backwards, A_LOCK_EACH},
	{"chain-in-pieces", chain_in_pieces, A_LOCK_EACH},
	{"ladder", ladder, A_LOCK_EACH},
	{"tangle-few", any_pair, FEW_LOCKS},
	{"tangle-many", any_pair, MANY_LOCKS},
	{},
};
static const struct shape *shape;

static void take_share(void)
{
	for (long i = 0; i < orders / THREADS; i++)
		shape->take(next_order++);
}

static void take_all(void)
{
	next_order = 0;
	for (int thread = 0; thread < THREADS; thread++)
		in_thread(take_share);
}

static void forward(void)
{
	nest(&locks[0], &other);
}

static void backward(void)
{
	nest(&other, &locks[0]);
}

static void plant_bug(void)
{
	in_thread(forward);
	in_thread(backward);
}

static void make_locks(void)
{
	long counts[] = {[FEW_LOCKS] = FEW, [MANY_LOCKS] = orders / SPARSE, [A_LOCK_EACH] = orders + 1};

	lock_count = counts[shape->supply];
	locks = calloc(lock_count, sizeof(*locks));
	shuffled = calloc(lock_count, sizeof(*shuffled));
	for (long i = 0; i < lock_count; i++) {
		long swapped = below(i + 1);

		shuffled[i] = shuffled[swapped];
		shuffled[swapped] = i;
	}
}

int main(int argc, char **argv)
{
	assert(argc >= 3);
	for (shape = shapes; strcmp(shape->name, argv[1]); shape++)
		assert(shape[1].name);
	orders = atol(argv[2]);
	make_locks();

	const char *extra = argc > 3 ? argv[3] : "";

	if (!strcmp(extra, "endless")) {
		alarm(ENDLESS_SECONDS);
		plant_bug();
		take_all();
		ready();
		for (;;)
			take_all();
	}
	take_all();
	if (!strcmp(extra, "bug"))
		plant_bug();
}
