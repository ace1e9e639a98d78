/* An event loop waits for each message on a pipe. */
#define TIMES 100000
#include "example.h"

#include <stdbool.h>
#include <sys/epoll.h>

static void watch(int epoll, int operation, int fd)
{
	CHECK(epoll_ctl(epoll, operation, fd, &(struct epoll_event){.events = EPOLLIN}));
}

static long pass_messages(long times, bool watches_once)
{
	int epoll = CHECK(epoll_create1(0)), ends[2];
	struct epoll_event event;
	char message[32] = "";
	long received = 0;

	CHECK(pipe(ends));
	for (long i = 0; i < times; i++) {
		CHECK(write(ends[1], message, sizeof(message)));
		if (!watches_once || i == 0)
			watch(epoll, EPOLL_CTL_ADD, ends[0]);
		CHECK(epoll_wait(epoll, &event, 1, -1));
		if (!watches_once)
			watch(epoll, EPOLL_CTL_DEL, ends[0]);
		received += CHECK(read(ends[0], message, sizeof(message)));
	}
	return received;
}

long slow(long times)
{
	return pass_messages(times, false);
}

long fixed(long times)
{
	return pass_messages(times, true);
}
