/* The team waits at a barrier for one slow member. */
#include <omp.h>

#include "../corpus.h"

int main(int argc, char **argv)
{
#pragma omp parallel num_threads(4)
	{
		if (omp_get_thread_num() == 3) {
			ready();
			sleep(atoi(argv[1]));
		}
#pragma omp barrier
	}
}
