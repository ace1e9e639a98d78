/*
 * Sleeps for ever in a signal handler, under functions that keep frame pointers, and whose variables are full
 * of old return addresses or have never been touched. It is built without optimisation.
 */
#include <signal.h>

#include "../corpus/corpus.h"

static void litter(int depth)
{
	if (depth > 0)
		litter(depth - 1);
}

static void inner(void)
{
	__attribute__((unused)) volatile char unset[1 << 20];

	pause();
}

static void middle(void)
{
	__attribute__((unused)) volatile char unset[512];

	inner();
}

static void outer(int signal)
{
	litter(100);
	middle();
}

int main(void)
{
	ready();
	signal(SIGUSR1, outer);
	raise(SIGUSR1);
}
