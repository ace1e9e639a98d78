/* Fills a scratch buffer for each item. */
#define TIMES 2000
#include "example.h"

#include <string.h>
#include <sys/mman.h>

#define SCRATCH_BYTES (256 << 10)

static char *new_scratch(void)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS;

	return (char *)CHECK((long)mmap(NULL, SCRATCH_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0));
}

static long fill(char *scratch, long item)
{
	memset(scratch, item % 100, SCRATCH_BYTES);
	return ((volatile char *)scratch)[item % SCRATCH_BYTES];
}

long slow(long times)
{
	long sum = 0;

	for (long i = 0; i < times; i++) {
		char *scratch = new_scratch();

		sum += fill(scratch, i);
		CHECK(munmap(scratch, SCRATCH_BYTES));
	}
	return sum;
}

long fixed(long times)
{
	char *scratch = new_scratch();
	long sum = 0;

	for (long i = 0; i < times; i++)
		sum += fill(scratch, i);
	return sum;
}
