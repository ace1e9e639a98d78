// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Gets a region from the daemon or a recorder, and a new one when its lease runs out or it is full. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "gate.h"

#define CHECK_INTERVAL_NS 100000000ULL
#define ANSWER_TIMEOUT_S 2
/* A daemon that hangs or refuses may cost the job one part in so many of its time. */
#define MOST_PATIENCE 20
#define REFUSED_INTERVAL_NS 2000000000ULL
/* The two clocks are further apart than this only across a time namespace. */
#define SAME_CLOCK_NS 10000000000LL
/* What a user namespace shows for a user that it does not map. */
#define UNMAPPED_UID 65534

struct link links[LINKS];
__u64 next_check_ns;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_un addresses[LINKS];
static socklen_t address_sizes[LINKS];
static char device_names[GATE_DEVICES][GATE_DEVICE_NAME_LEN];

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

unsigned int device_number(const char *name)
{
	unsigned int device = 0;

	take_lock();
	while (device < GATE_DEVICES && *device_names[device] && strcmp(device_names[device], name))
		device++;
	if (device < GATE_DEVICES)
		strncpy(device_names[device], name, GATE_DEVICE_NAME_LEN - 1);
	drop_lock();
	return device;
}

void name_device(struct gate_region *region, unsigned int device)
{
	if (!(pace_load(region->named_devices) >> device & 1)) {
		/* Several threads may be writing the same name. */
		for (int at = 0; at < GATE_DEVICE_NAME_LEN; at++)
			__atomic_store_n(&region->devices[device].name[at], device_names[device][at],
					 __ATOMIC_RELAXED);
		__atomic_fetch_or(&region->named_devices, 1ULL << device, __ATOMIC_RELEASE);
	}
}

/* Once a recorder has gone, any user can take its abstract name. */
static bool is_stranger(int link, int fd)
{
	struct ucred peer;

	return !*addresses[link].sun_path &&
	       (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ||
		(peer.uid && peer.uid != geteuid() && peer.uid != UNMAPPED_UID));
}

/* Returns the connection, or -1. */
static int request(int link, char what, int flags)
{
	const struct timeval timeout = {ANSWER_TIMEOUT_S};
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);

	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	if (connect(fd, (struct sockaddr *)&addresses[link], address_sizes[link]) || is_stranger(link, fd)) {
		close(fd);
		return -1;
	}
	/* A recorder answers without listening, and may have hung up already. */
	send(fd, &what, 1, MSG_NOSIGNAL);
	return fd;
}

static struct gate_region *receive_region(int fd)
{
	char answer, control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8)));
	struct msghdr message = {.msg_iov = &(struct iovec){&answer, 1},
				 .msg_iovlen = 1,
				 .msg_control = control,
				 .msg_controllen = sizeof(control)};
	const struct cmsghdr *header;
	void *region = MAP_FAILED;
	int memory, seals;

	if (TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC)) != 1 ||
	    !(header = CMSG_FIRSTHDR(&message)) || header->cmsg_type != SCM_RIGHTS)
		return NULL;
	memcpy(&memory, CMSG_DATA(header), sizeof(memory));
	/* Memory that its giver could shrink would end the program with SIGBUS. */
	seals = fcntl(memory, F_GET_SEALS);
	if (seals > 0 && seals & F_SEAL_SHRINK && lseek(memory, 0, SEEK_END) == sizeof(struct gate_region))
		region =
			mmap(NULL, sizeof(struct gate_region), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	close(memory);
	return region == MAP_FAILED ? NULL : region;
}

/* Frees a region's memory. Its addresses stay valid, since a thread may have slept through its replacement.
 */
static void abandon(struct gate_region *region)
{
	if (region)
		mmap(region, sizeof(*region), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

static void adopt(struct link *link, struct gate_region *region)
{
	abandon(link->previous);
	link->previous = link->region;
	__atomic_store_n(&link->cells_taken, 0, __ATOMIC_RELAXED);
	__atomic_store_n(&link->region, region, __ATOMIC_RELEASE);
	__atomic_fetch_add(&link->generation, 1, __ATOMIC_RELEASE);
}

static void connect_link(int number)
{
	struct link *link = &links[number];
	__u64 began_ns = clock_ns(CLOCK_MONOTONIC);
	int fd = request(number, GATE_REGISTER, 0);
	struct gate_region *region = fd < 0 ? NULL : receive_region(fd);
	__u64 now_ns = clock_ns(CLOCK_MONOTONIC);

	if (fd >= 0)
		close(fd);
	if (region) {
		__s64 offset_ns = region->born_ns - now_ns;

		link->clock_offset_ns = llabs(offset_ns) > SAME_CLOCK_NS ? offset_ns : 0;
		link->patience = 0;
		adopt(link, region);
	} else if (fd >= 0) {
		link->retry_ns = now_ns + REFUSED_INTERVAL_NS + (now_ns - began_ns) * link->patience;
		/* It grows by steps, since the daemon may only be slow to start. */
		link->patience = MIN(2 * link->patience + 1, MOST_PATIENCE);
	}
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

static bool is_live(const struct link *link)
{
	return link->region &&
	       clock_ns(CLOCK_MONOTONIC_COARSE) + link->clock_offset_ns < pace_load(link->region->lease_ns);
}

/* A daemon says when a recorder listens beside it, which spares the process the calls that would look. */
static bool may_listen(int number)
{
	if (number == RECORDER && *addresses[RECORDER].sun_path && is_live(&links[DAEMON]))
		return address_sizes[number] && pace_load(links[DAEMON].region->recorder_listens);
	return address_sizes[number];
}

void check_links(void)
{
	take_lock();
	if (clock_ns(CLOCK_MONOTONIC_COARSE) >= next_check_ns) {
		for (int number = 0; number < LINKS; number++) {
			const struct link *link = &links[number];

			if (!is_live(link) && may_listen(number) &&
			    clock_ns(CLOCK_MONOTONIC_COARSE) >= link->retry_ns)
				UNNOTICED(connect_link(number));
		}
		__atomic_store_n(&next_check_ns, clock_ns(CLOCK_MONOTONIC_COARSE) + CHECK_INTERVAL_NS,
				 __ATOMIC_RELEASE);
	}
	drop_lock();
}

void replace_full_region(int number, __u64 generation)
{
	struct link *link = &links[number];

	take_lock();
	if (link->generation == generation && clock_ns(CLOCK_MONOTONIC) >= link->retry_ns) {
		link->retry_ns = clock_ns(CLOCK_MONOTONIC) + CHECK_INTERVAL_NS;
		UNNOTICED(connect_link(number));
		if (link->generation != generation)
			link->retry_ns = 0;
	}
	drop_lock();
}

void wake_daemon(void)
{
	UNNOTICED({
		int fd = request(DAEMON, GATE_WAKE, SOCK_NONBLOCK);

		if (fd >= 0)
			close(fd);
	});
}

/* The regions are the parent's. The child gets its own when it first posts. */
static void after_fork_in_child(void)
{
	for (struct link *link = links; link < links + LINKS; link++) {
		if (link->region) {
			adopt(link, NULL);
			abandon(link->previous);
		}
		link->retry_ns = 0;
	}
	next_check_ns = 0;
	drop_lock();
}

static void set_address(int link, bool is_abstract, const char *name, const char *suffix)
{
	size_t length = strlen(name) + strlen(suffix);

	if (*name && length + 1 < sizeof(addresses[link].sun_path)) {
		addresses[link].sun_family = AF_UNIX;
		strcpy(stpcpy(addresses[link].sun_path + is_abstract, name), suffix);
		address_sizes[link] = offsetof(struct sockaddr_un, sun_path) + length + 1;
	}
}

/* The environment is read now, before the program can clear it. */
__attribute__((constructor)) static void start(void)
{
	const char *daemon = getenv(GATE_SOCKET_VARIABLE) ?: GATE_DEFAULT_SOCKET;
	const char *recorder = getenv(GATE_RECORDER_VARIABLE);

	set_address(DAEMON, false, daemon, "");
	set_address(RECORDER, recorder, recorder ?: daemon, recorder ? "" : GATE_RECORDER_SUFFIX);
	at_fork(take_lock, drop_lock, after_fork_in_child);
}
