// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The gate's end of the sockets. Nothing here blocks for longer than its caller allows. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "handoff.h"
#include "request.h"

/* The keeper has an address, but no link of its own. */
#define KEEPER LINKS

static struct handoff_address addresses[LINKS + 1];

/* A name that is empty or too long leaves the link with no address. */
static void set_address(int link, bool is_abstract, const char *name, const char *suffix)
{
	struct sockaddr_un *socket = &addresses[link].socket;
	/* With the NUL that begins an abstract name, or ends a path. */
	size_t length = strlen(name) + strlen(suffix) + 1;

	if (!*name || length >= sizeof(socket->sun_path))
		return;
	socket->sun_family = AF_UNIX;
	strcpy(stpcpy(is_abstract ? socket->sun_path + 1 : socket->sun_path, name), suffix);
	addresses[link].size = offsetof(struct sockaddr_un, sun_path) + length;
}

/*
 * Runs as the gate loads, before the program can clear the environment; or sooner, if a library's
 * constructor opens a device.
 */
__attribute__((constructor)) void read_addresses(void)
{
	static bool is_read;

	if (is_read)
		return;
	is_read = true;

	const char *daemon = getenv(GATE_SOCKET_VARIABLE) ?: GATE_DEFAULT_SOCKET;
	const char *recorder = getenv(GATE_RECORDER_VARIABLE);

	set_address(DAEMON, false, daemon, "");
	set_address(KEEPER, false, daemon, GATE_KEEPER_SUFFIX);
	if (recorder)
		set_address(RECORDER, true, recorder, "");
	else
		set_address(RECORDER, false, daemon, GATE_RECORDER_SUFFIX);
}

bool has_path(int link)
{
	return *addresses[link].socket.sun_path;
}

/* A number that differs for each file, even from an earlier one of its name; 0 if there is none. */
static __u64 identify(int fd, const char *path)
{
	struct stat file;

	if (SYSTEM_CALL(SYS_newfstatat, fd, path, &file, AT_EMPTY_PATH) < 0)
		return 0;

	__u64 modified_ns = (__u64)file.st_mtim.tv_sec * SECOND_NS + file.st_mtim.tv_nsec;

	return (file.st_ino * GOLDEN_RATIO + file.st_dev + modified_ns) ?: 1;
}

__u64 identify_listener(int link)
{
	if (has_path(link))
		return identify(AT_FDCWD, addresses[link].socket.sun_path);
	return addresses[link].size;
}

enum outcome send_request(struct request *request, int link, char what)
{
	int fd = handoff_request(&addresses[link], &what, sizeof(what));

	if (fd == -EAGAIN)
		return UNANSWERED;
	if (fd < 0)
		return fd == -ECONNREFUSED ? NOBODY_LISTENS : UNREACHABLE;
	*request = (struct request){.is_open = true, .fd = fd, .file = identify(fd, "")};
	return UNANSWERED;
}

/* The program may have closed the descriptor, and opened a file of its own under that number. */
static bool is_ours(const struct request *request)
{
	return request->is_open && identify(request->fd, "") == request->file;
}

void drop_request(struct request *request)
{
	if (is_ours(request))
		SYSTEM_CALL(SYS_close, request->fd);
	request->is_open = false;
}

enum outcome take_answer(struct request *request, __u64 wait_ns, struct gate_region **region)
{
	char reply;

	if (!is_ours(request)) {
		request->is_open = false;
		return UNANSWERED;
	}
	if (!handoff_await(request->fd, wait_ns)) {
		/* Shows cordon that the process runs on meanwhile. */
		SYSTEM_CALL(SYS_shutdown, request->fd, SHUT_WR);
		return UNANSWERED;
	}

	int memory = handoff_receive(request->fd, &reply, sizeof(reply));

	*region = handoff_map(memory, sizeof(**region));
	drop_request(request);
	return *region ? ANSWERED : REFUSED;
}

struct gate_region *ask_keeper(__u64 wait_ns)
{
	struct request request = {};
	struct gate_region *region = NULL;

	if (identify_listener(KEEPER) && send_request(&request, KEEPER, GATE_REGISTER) == UNANSWERED)
		take_answer(&request, wait_ns, &region);
	drop_request(&request);
	return region;
}
