// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The gate's end of the sockets. Nothing here blocks for longer than its caller allows. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "request.h"

/* What a user namespace shows for a user that it does not map. */
#define UNMAPPED_UID 65534

static struct sockaddr_un addresses[LINKS];
static socklen_t address_sizes[LINKS];

static void set_address(int link, bool is_abstract, const char *name, const char *suffix)
{
	size_t length = strlen(name) + strlen(suffix);

	if (*name && length + 1 < sizeof(addresses[link].sun_path)) {
		addresses[link].sun_family = AF_UNIX;
		strcpy(stpcpy(addresses[link].sun_path + is_abstract, name), suffix);
		address_sizes[link] = offsetof(struct sockaddr_un, sun_path) + length + 1;
	}
}

/* As the gate loads, before the program can clear the environment; or sooner, if a library's constructor
 * opens a device. */
__attribute__((constructor)) void read_addresses(void)
{
	static bool is_read;

	if (is_read)
		return;
	is_read = true;

	const char *daemon = getenv(GATE_SOCKET_VARIABLE) ?: GATE_DEFAULT_SOCKET;
	const char *recorder = getenv(GATE_RECORDER_VARIABLE);

	set_address(DAEMON, false, daemon, "");
	set_address(RECORDER, recorder, recorder ?: daemon, recorder ? "" : GATE_RECORDER_SUFFIX);
}

bool has_path(int link)
{
	return *addresses[link].sun_path;
}

/* Tells a file from others, and from an earlier one of its name; 0 if there is none. glibc exports stat only
 * since 2.33. */
static __u64 identify(int fd, const char *path)
{
	struct stat file;

	if (syscall(SYS_newfstatat, fd, path, &file, AT_EMPTY_PATH))
		return 0;
	return (scatter(file.st_ino, 64) + file.st_dev + file.st_mtim.tv_sec * 1000000000ULL +
		file.st_mtim.tv_nsec)
		       ?: 1;
}

__u64 identify_listener(int link)
{
	return has_path(link) ? identify(AT_FDCWD, addresses[link].sun_path) : address_sizes[link];
}

/* Once a recorder has gone, any user can take its abstract name. */
static bool is_stranger(int link, int fd)
{
	struct ucred peer;

	return !has_path(link) &&
	       (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ||
		(peer.uid && peer.uid != geteuid() && peer.uid != UNMAPPED_UID));
}

enum outcome send_request(struct request *request, int link, char what)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	enum outcome outcome = NOBODY_LISTENS;

	if (fd < 0)
		return outcome;
	if (connect(fd, (struct sockaddr *)&addresses[link], address_sizes[link])) {
		/* Its queue of connections is full. */
		if (errno == EAGAIN)
			outcome = UNANSWERED;
	} else if (!is_stranger(link, fd)) {
		/* A recorder answers without listening, and may have hung up already. */
		send(fd, &what, 1, MSG_NOSIGNAL);
		*request = (struct request){.is_open = true, .fd = fd, .file = identify(fd, "")};
		return UNANSWERED;
	}
	close(fd);
	return outcome;
}

/* The program may have closed the descriptor, and opened a file of its own under that number. */
static bool is_ours(const struct request *request)
{
	return request->is_open && identify(request->fd, "") == request->file;
}

void drop_request(struct request *request)
{
	if (is_ours(request))
		close(request->fd);
	request->is_open = false;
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

	if (recvmsg(fd, &message, MSG_CMSG_CLOEXEC) != 1 || !(header = CMSG_FIRSTHDR(&message)) ||
	    header->cmsg_type != SCM_RIGHTS)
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

static bool becomes_readable(int fd, __u64 wait_ns)
{
	__u64 deadline_ns = clock_ns(CLOCK_MONOTONIC) + wait_ns;
	int ready;

	do {
		__s64 left_ns = deadline_ns - clock_ns(CLOCK_MONOTONIC);

		ready = poll(&(struct pollfd){fd, POLLIN}, 1, left_ns > 0 ? left_ns / 1000000 : 0);
	} while (ready < 0 && errno == EINTR);
	return ready > 0;
}

enum outcome take_answer(struct request *request, __u64 wait_ns, struct gate_region **region)
{
	if (!is_ours(request)) {
		request->is_open = false;
		return UNANSWERED;
	}
	if (!becomes_readable(request->fd, wait_ns)) {
		/* Tells cordon that the process runs on meanwhile. */
		shutdown(request->fd, SHUT_WR);
		return UNANSWERED;
	}
	*region = receive_region(request->fd);
	drop_request(request);
	return *region ? ANSWERED : REFUSED;
}
