/* Asks for one answer for every 20 times. Each takes 2 ms to come. */
#define TIMES 1000
#include "example.h"

#include <sys/timerfd.h>

#define TIMES_PER_ANSWER 20
#define ANSWER_NS 2000000
#define NAP_US 20000

static long await_answer(int fd)
{
	long answer;

	while (read(fd, &answer, sizeof(answer)) < 0)
		usleep(NAP_US);
	return answer;
}

static long block_for_answer(int fd)
{
	long answer;

	CHECK(read(fd, &answer, sizeof(answer)));
	return answer;
}

static long ask(long times, int flags, long (*get_answer)(int))
{
	struct itimerspec delay = {.it_value.tv_nsec = ANSWER_NS};
	int fd = CHECK(timerfd_create(CLOCK_MONOTONIC, flags));
	long sum = 0;

	for (long i = 0; i < times / TIMES_PER_ANSWER; i++) {
		CHECK(timerfd_settime(fd, 0, &delay, NULL));
		sum += get_answer(fd);
	}
	return sum;
}

long slow(long times)
{
	return ask(times, TFD_NONBLOCK, await_answer);
}

long fixed(long times)
{
	return ask(times, 0, block_for_answer);
}
