/*
 * A signal handler allocates, having interrupted the allocator.
 * Shows: the lock of one of malloc's arenas, which it seems to have held when a signal handler
 */
#include <malloc.h>
#include <signal.h>

#include "../corpus.h"

#define UNCACHED_BYTES 4096

static void *volatile block;

static void allocate(int signal)
{
	(void)signal;
	block = malloc(UNCACHED_BYTES);
}

static void do_nothing(void)
{
}

int main(void)
{
	int ends[2];

	/* A program that never had a second thread takes no lock. */
	in_thread(do_nothing);
	ready();
	/* The statistics are written with the arena locked, and writing them raises SIGPIPE. */
	signal(SIGPIPE, allocate);
	OK(pipe(ends));
	OK(close(ends[0]));
	dup2(ends[1], STDERR_FILENO);
	malloc_stats();
}
