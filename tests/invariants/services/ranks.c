/* An MPI job. For each `w` in the pipe `orders`, the ranks add up numbers. An `s` stops them. */
#include <mpi.h>
#include <stdio.h>

#define TERMS 1000

int main(int count, char **arguments)
{
	int rank, ranks, threading, order = 0;

	MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &threading);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	FILE *orders = rank ? NULL : fopen("orders", "r+");

	for (;;) {
		int total = 0;

		if (!rank)
			order = getc(orders);
		MPI_Bcast(&order, 1, MPI_INT, 0, MPI_COMM_WORLD);
		if (order == 's')
			return MPI_Finalize();
		for (int term = rank, sum; term < TERMS; term += ranks) {
			MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
			total += sum;
		}
		if (!rank) {
			FILE *answer = fopen("answer", "w");

			fprintf(answer, "%d\n", total);
			fclose(answer);
		}
	}
}
