/*
 * Sleeps for ever under functions that keep frame pointers, and whose variables are full of old return
 * addresses. It is built without optimisation.
 */
#include "../corpus/corpus.h"

static void litter(int depth)
{
	if (depth > 0)
		litter(depth - 1);
}

static void inner(void)
{
	__attribute__((unused)) volatile char unset[512];

	pause();
}

static void outer(void)
{
	litter(100);
	inner();
}

int main(void)
{
	ready();
	outer();
}
