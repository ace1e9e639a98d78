/*
 * A plain MPI program. Rank 0 sends messages of BYTES to rank 1 for SECONDS.
 * Rank 1 checks each, and prints "running" at the first and "received TOTAL RATE" after the last.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum tag {
	MORE,
	LAST
};

static void send_for(char *buffer, int bytes, double seconds)
{
	double began = 0;
	enum tag tag = MORE;

	for (unsigned int number = 0; tag == MORE; number++) {
		/* The first message makes the connection. */
		if (number == 1)
			began = MPI_Wtime();
		if (number && MPI_Wtime() - began > seconds)
			tag = LAST;
		memset(buffer, number, bytes);
		MPI_Send(buffer, bytes, MPI_BYTE, 1, tag, MPI_COMM_WORLD);
	}
}

static void receive_all(char *buffer, int bytes)
{
	MPI_Status status = {.MPI_TAG = MORE};
	long messages = 0;
	double began = 0;

	for (; status.MPI_TAG == MORE; messages++) {
		MPI_Recv(buffer, bytes, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		if (buffer[0] != (char)messages || buffer[bytes - 1] != (char)messages)
			MPI_Abort(MPI_COMM_WORLD, 3);
		if (!messages) {
			began = MPI_Wtime();
			puts("running");
			fflush(stdout);
		}
	}
	printf("received %ld %.0f\n", messages * bytes, (messages - 1) * bytes / (MPI_Wtime() - began));
}

int main(int argc, char **argv)
{
	int bytes = argc == 3 ? atoi(argv[1]) : 0, rank;
	char *buffer = bytes > 0 ? malloc(bytes) : NULL;

	if (!buffer) {
		fputs("usage: mpi_stream BYTES SECONDS\n", stderr);
		return 2;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0)
		send_for(buffer, bytes, atof(argv[2]));
	else
		receive_all(buffer, bytes);
	MPI_Finalize();
	return 0;
}
