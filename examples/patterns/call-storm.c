/* Rolls dice, and asks the kernel for each random byte. */
#define TIMES 200000
#include "example.h"

#include <sys/random.h>

static long roll(unsigned char random)
{
	return random % 6 + 1;
}

static unsigned char random_byte(void)
{
	unsigned char byte;

	CHECK(getrandom(&byte, sizeof(byte), 0));
	return byte;
}

long slow(long times)
{
	long fair = 0;

	while (times--)
		fair += roll(random_byte()) <= 6;
	return fair;
}

long fixed(long times)
{
	unsigned char pool[256];
	long fair = 0;

	for (long i = 0; i < times; i++) {
		if (i % sizeof(pool) == 0)
			CHECK(getrandom(pool, sizeof(pool), 0));
		fair += roll(pool[i % sizeof(pool)]) <= 6;
	}
	return fair;
}
