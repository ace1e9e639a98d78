/*
 * Two sections take two locks in opposite orders.
 * Shows: OpenMP lock `rows`
 * Shows: OpenMP lock `columns`
 */
#include <omp.h>

#include "../corpus.h"

static omp_lock_t rows, columns;

int main(void)
{
	omp_init_lock(&rows);
	omp_init_lock(&columns);
	ready();
#pragma omp parallel num_threads(2)
	{
		int is_first = omp_get_thread_num() == 0;

		omp_set_lock(is_first ? &rows : &columns);
#pragma omp barrier
		omp_set_lock(is_first ? &columns : &rows);
		omp_unset_lock(&rows);
		omp_unset_lock(&columns);
	}
}
