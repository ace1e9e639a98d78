/* Stamps each event with the time, and counts those that are in order. */
#define TIMES 500000
#include "example.h"

#include <sys/syscall.h>
#include <time.h>

static long nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long stamp(void)
{
	struct timespec now;

	CHECK(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now));
	return nanoseconds(now);
}

static long stamp_through_libc(void)
{
	struct timespec now;

	CHECK(clock_gettime(CLOCK_MONOTONIC, &now));
	return nanoseconds(now);
}

static long count_in_order(long times, long (*read_clock)(void))
{
	long last = 0, in_order = 0;

	for (long i = 0; i < times; i++) {
		long now = read_clock();

		in_order += now >= last;
		last = now;
	}
	return in_order;
}

long slow(long times)
{
	return count_in_order(times, stamp);
}

long fixed(long times)
{
	return count_in_order(times, stamp_through_libc);
}
