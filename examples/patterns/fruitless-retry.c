/* Waits so many times 10 us for a timer, while it also watches a pipe whose writer has gone. */
#define TIMES 20000
#include "example.h"

#include <poll.h>
#include <stdbool.h>
#include <sys/timerfd.h>

static long await_timer(long times, bool handles_hang_up)
{
	struct itimerspec delay = {.it_value = {times / 100000, times % 100000 * 10000}};
	int timer = CHECK(timerfd_create(CLOCK_MONOTONIC, 0)), ends[2];
	long expirations;

	CHECK(pipe(ends));
	close(ends[1]);
	struct pollfd watched[] = {{timer, POLLIN, 0}, {ends[0], POLLIN, 0}};

	CHECK(timerfd_settime(timer, 0, &delay, NULL));
	while (!watched[0].revents) {
		CHECK(poll(watched, 2, -1));
		if (handles_hang_up && watched[1].revents & POLLHUP)
			watched[1].fd = -1;
	}
	CHECK(read(timer, &expirations, sizeof(expirations)));
	return expirations;
}

long slow(long times)
{
	return await_timer(times, false);
}

long fixed(long times)
{
	return await_timer(times, true);
}
