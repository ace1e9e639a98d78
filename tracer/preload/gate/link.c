// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Gets a region from the daemon or a recorder, and a new one when it is full or its cordon has a
 * successor.
 *
 * A lease that runs out means that the daemon is stalled or dead. While the socket is the same
 * file, the gate keeps its region and asks for nothing: a daemon that goes on again finds every
 * count there, and paces through the same memory at once.
 *
 * The gate waits for an answer only the first time that it asks a daemon, which is nearly always as
 * a device opens. If none comes, it leaves the request open and the program goes on, counting in
 * the region that it had or in private memory. Those counts are carried over when the answer comes.
 *
 * A process that has no daemon counts all the same, in a region that stands in for the daemon's: the
 * keeper's if there is one, and else private memory. lifetime.c hands those counts to the next daemon.
 */
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "request.h"

#define CHECK_INTERVAL_NS 100000000ULL
#define UNANSWERED_INTERVAL_NS 10000000ULL
#define REFUSED_INTERVAL_NS 2000000000ULL
/* The longest waits for a daemon that the gate has no reason yet to doubt. */
#define OPEN_WAIT_NS 2000000000ULL
#define POST_WAIT_NS 500000000ULL
/* Clocks that may be the same, and are no further apart than this, are taken to be. */
#define SAME_CLOCK_NS 50000000LL

struct link links[LINKS];
__u64 links_generation, next_check_ns;

/* The rest of a link, which only the holder of the lock uses. */
static struct registration {
	struct request request;
	__u64 asked_ns;
	__u64 listener;	     /* that was last asked */
	__u64 granter;	     /* the listener that gave the region */
	__u64 slow_listener; /* that refused or kept the gate waiting, and is not waited for again */
	__u64 retry_ns;	     /* of that one */
	__u64 replace_ns;    /* of a full region */
	struct gate_region *previous;
	bool is_unheard;   /* the gate reached nobody when it last looked */
	bool is_dead;	   /* nobody listened on the socket that it last asked at */
	bool counts_ahead; /* what the region gains is owed to the next */
	bool owes_carry;   /* the previous region may have gained since it was carried over */
	__s64 least_offset_ns, greatest_offset_ns;
} registrations[LINKS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_unknown_ucx;

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* A region that nobody reads, with no lease. `address` is that of one to replace, or NULL. */
static struct gate_region *private_region(struct gate_region *address)
{
	void *region = mmap(address, sizeof(*address), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0), -1, 0);

	return region == MAP_FAILED ? NULL : region;
}

/*
 * Frees a region's memory. Its addresses stay valid, since a thread may have slept through its
 * replacement.
 */
static void abandon(struct gate_region *region)
{
	if (region)
		private_region(region);
}

static void adopt(int number, struct gate_region *region)
{
	struct registration *registration = &registrations[number];
	struct link *link = &links[number];

	if (number == DAEMON && region)
		move_lifetime(region, registration->owes_carry);
	abandon(registration->previous);
	registration->previous = link->region;
	__atomic_store_n(&link->cells_taken, 0, __ATOMIC_RELAXED);
	__atomic_store_n(&link->region, region, __ATOMIC_RELEASE);
	__atomic_fetch_add(&link->generation, 1, __ATOMIC_RELEASE);
	__atomic_fetch_add(&links_generation, 1, __ATOMIC_RELEASE);
}

/*
 * In a time namespace, cordon's clock is ahead or behind by any amount. It made the region after it
 * was asked, which bounds the offset from above, and each time that it has written is past, which
 * bounds it from below. Erring low only makes a grant accrue that much later.
 */
static void follow_clock(int number, __u64 written_ns)
{
	struct registration *registration = &registrations[number];
	__s64 least_ns = MAX(registration->least_offset_ns, (__s64)(written_ns - clock_ns(CLOCK_MONOTONIC)));
	bool is_same = least_ns > -SAME_CLOCK_NS && least_ns <= 0 && registration->greatest_offset_ns >= 0;

	registration->least_offset_ns = least_ns;
	__atomic_store_n(&links[number].clock_offset_ns, is_same ? 0 : least_ns, __ATOMIC_RELAXED);
}

static void accept_region(int number, struct gate_region *region)
{
	struct registration *registration = &registrations[number];

	registration->least_offset_ns = INT64_MIN;
	registration->greatest_offset_ns = region->born_ns - registration->asked_ns;
	follow_clock(number, region->born_ns);
	/* A daemon that reads the old region too would count them twice. */
	registration->owes_carry = registration->counts_ahead &&
				   !(takes_lifetime(links[number].region) && takes_lifetime(region));
	adopt(number, region);
	if (registration->owes_carry)
		carry_over(number, registration->previous, region);
	registration->counts_ahead = false;
	registration->granter = registration->listener;
	registration->slow_listener = registration->replace_ns = 0;
	region->unknown_ucx = has_unknown_ucx;
	repeat_notes(number, region);
	__atomic_store_n(&region->adopted, 1, __ATOMIC_RELEASE);
}

static bool is_live(int number)
{
	const struct link *link = &links[number];

	return link->region &&
	       clock_ns(CLOCK_MONOTONIC_COARSE) + link->clock_offset_ns < pace_load(link->region->lease_ns);
}

/*
 * Whether this listener gave the region and has not ended its lease, so that it reads it whenever
 * it runs.
 */
static bool is_read_by(int number, __u64 listener)
{
	return links[number].region && listener == registrations[number].granter &&
	       pace_load(links[number].region->lease_ns);
}

/* From now until the answer. */
static void count_ahead(int number)
{
	if (registrations[number].counts_ahead || is_read_by(number, registrations[number].listener))
		return;
	if (links[number].region)
		carry_over(number, links[number].region, NULL);
	else
		adopt(number, private_region(NULL));
	registrations[number].counts_ahead = links[number].region;
}

static void await_answer(int number, __u64 wait_ns)
{
	struct registration *registration = &registrations[number];
	struct gate_region *region;
	enum outcome outcome = take_answer(&registration->request, wait_ns, &region);

	if (outcome == ANSWERED)
		return accept_region(number, region);
	registration->slow_listener = registration->listener;
	if (outcome == UNANSWERED)
		return count_ahead(number);
	registration->counts_ahead = false;
	registration->retry_ns = clock_ns(CLOCK_MONOTONIC_COARSE) + REFUSED_INTERVAL_NS;
}

static void ask(int number, __u64 listener, __u64 wait_ns)
{
	struct registration *registration = &registrations[number];
	bool is_slow = listener && listener == registration->slow_listener;

	if (is_slow && clock_ns(CLOCK_MONOTONIC_COARSE) < registration->retry_ns)
		return;
	registration->asked_ns = clock_ns(CLOCK_MONOTONIC);

	enum outcome outcome = send_request(&registration->request, number, GATE_REGISTER);

	registration->is_unheard = outcome != UNANSWERED;
	registration->is_dead = outcome == NOBODY_LISTENS;
	if (registration->is_unheard)
		return;
	registration->listener = listener;
	await_answer(number, is_slow ? 0 : wait_ns);
}

/*
 * A daemon says when a recorder listens beside it, which spares the process the calls that would
 * look.
 */
static bool may_listen(int number)
{
	if (number == RECORDER && has_path(RECORDER) && is_live(DAEMON))
		return pace_load(links[DAEMON].region->recorder_listens);
	return true;
}

static void finish_carry(int number)
{
	if (registrations[number].owes_carry)
		carry_over(number, registrations[number].previous, links[number].region);
	registrations[number].owes_carry = false;
}

/* So that a dead daemon's last terms go on holding the process. */
static void copy_pacers(const struct gate_region *from, struct gate_region *to)
{
	for (int device = 0; device < GATE_DEVICES; device++)
		if (pace_load(from->devices[device].pacer.version))
			to->devices[device].pacer = from->devices[device].pacer;
}

static void stand_in_for_daemon(void)
{
	struct gate_region *region = registrations[DAEMON].is_unheard ? ask_keeper(POST_WAIT_NS) : NULL;

	finish_carry(DAEMON);
	if (!region && !(region = private_region(NULL)))
		return;
	if (links[DAEMON].region)
		copy_pacers(links[DAEMON].region, region);
	adopt(DAEMON, region);
}

static void follow_listener(int number, __u64 wait_ns)
{
	struct registration *registration = &registrations[number];
	__u64 listener = identify_listener(number);
	bool is_asked = registration->request.is_open && listener == registration->listener;

	if (!listener) {
		registration->is_unheard = true;
	} else if (!is_asked && !is_read_by(number, listener)) {
		drop_request(&registration->request);
		ask(number, listener, wait_ns);
	}
}

static void check_link(int number, __u64 wait_ns)
{
	struct registration *registration = &registrations[number];

	finish_carry(number);
	if (registration->request.is_open)
		await_answer(number, 0);

	__u64 lease_ns = links[number].region ? pace_load(links[number].region->lease_ns) : 0;

	if (lease_ns)
		follow_clock(number, lease_ns - GATE_LEASE_NS);
	if (!is_live(number) && may_listen(number))
		follow_listener(number, wait_ns);
	if (number == DAEMON && !links[DAEMON].region)
		stand_in_for_daemon();
}

/* The program sees neither a changed errno nor a new point of cancellation. */
#define UNNOTICED(statement)                                                                                 \
	do {                                                                                                 \
		int saved_errno = errno, cancellation;                                                       \
                                                                                                             \
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);                               \
		statement;                                                                                   \
		pthread_setcancelstate(cancellation, NULL);                                                  \
		errno = saved_errno;                                                                         \
	} while (0)

static void check_if_due(__u64 wait_ns)
{
	__u64 interval_ns = CHECK_INTERVAL_NS;

	if (clock_ns(CLOCK_MONOTONIC_COARSE) < next_check_ns)
		return;
	for (int number = 0; number < LINKS; number++) {
		UNNOTICED(check_link(number, wait_ns));
		if (registrations[number].request.is_open)
			interval_ns = UNANSWERED_INTERVAL_NS;
	}
	update_lifetime(false);
	__atomic_store_n(&next_check_ns, clock_ns(CLOCK_MONOTONIC_COARSE) + interval_ns, __ATOMIC_RELEASE);
}

void check_links(void)
{
	take_lock();
	check_if_due(POST_WAIT_NS);
	drop_lock();
}

/* Whether no daemon will renew the region's lease. A stalled one may. */
static bool has_no_daemon(void)
{
	if (!pace_load(links[DAEMON].region->lease_ns))
		return true;
	/* One that this process only cannot reach goes on renewing it. */
	return registrations[DAEMON].is_dead || (registrations[DAEMON].is_unheard && !is_live(DAEMON));
}

void replace_full_region(int number, __u64 generation)
{
	struct registration *registration = &registrations[number];
	__u64 now_ns = clock_ns(CLOCK_MONOTONIC_COARSE);

	take_lock();
	if (links[number].generation == generation && !registration->request.is_open) {
		/* Only a request tells a dead daemon from a stalled one, which is not waited for. */
		if ((is_live(number) || number == DAEMON) && now_ns >= registration->replace_ns) {
			registration->replace_ns = now_ns + CHECK_INTERVAL_NS;
			UNNOTICED(ask(number, identify_listener(number), is_live(number) ? POST_WAIT_NS : 0));
		}
		if (number == DAEMON && links[DAEMON].generation == generation &&
		    !registration->request.is_open && has_no_daemon())
			UNNOTICED(stand_in_for_daemon());
	}
	drop_lock();
}

void wake_daemon(void)
{
	struct request request = {};

	UNNOTICED({
		send_request(&request, DAEMON, GATE_WAKE);
		drop_request(&request);
	});
}

/* The regions are the parent's. The child gets its own when it first posts. */
static void after_fork_in_child(void)
{
	for (int number = 0; number < LINKS; number++) {
		struct registration *registration = &registrations[number];
		bool is_silent = links[number].region && !is_live(number);

		UNNOTICED(drop_request(&registration->request));
		if (links[number].region) {
			adopt(number, NULL);
			abandon(registration->previous);
		}
		*registration =
			(struct registration){.slow_listener = is_silent ? registration->listener : 0};
	}
	forget_lifetime();
	next_check_ns = 0;
	drop_lock();
}

/* A process that has been idle since its answer came, or since a new daemon began, has yet to hand in its
 * counts. */
__attribute__((destructor)) static void before_exit(void)
{
	if (!pace_load(links_generation) || pthread_mutex_trylock(&lock))
		return;
	for (int number = 0; number < LINKS; number++) {
		finish_carry(number);
		if (registrations[number].request.is_open)
			UNNOTICED(await_answer(number, 0));
	}
	if (links[DAEMON].region && identify_listener(DAEMON) != registrations[DAEMON].listener)
		UNNOTICED(follow_listener(DAEMON, POST_WAIT_NS));
	update_lifetime(true);
	drop_lock();
}

static void start(void)
{
	read_addresses();
	at_fork(take_lock, drop_lock, after_fork_in_child);
	start_threads();
	start_send_queues();
}

unsigned int open_device(const char *name, size_t length)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	/* Not before, so that a program with no use for RDMA is left as it is. */
	pthread_once(&once, start);
	take_lock();

	unsigned int device = number_device(name, length);

	/* So that the first post finds all ready. */
	check_if_due(OPEN_WAIT_NS);
	drop_lock();
	return device;
}

void report_unknown_ucx(void)
{
	take_lock();
	has_unknown_ucx = true;
	for (int number = 0; number < LINKS; number++)
		if (links[number].region)
			links[number].region->unknown_ucx = true;
	drop_lock();
}
