/*
 * A function with a barrier is called in a critical section, which keeps the others from reaching it.
 * Shows: OpenMP barrier
 * Shows: for OpenMP lock
 */
#include "../corpus.h"

static int total;

static __attribute__((noinline)) void add_and_synchronise(void)
{
	total++;
#pragma omp barrier
}

int main(void)
{
	ready();
#pragma omp parallel num_threads(3)
	{
#pragma omp critical
		add_and_synchronise();
	}
	return total;
}
