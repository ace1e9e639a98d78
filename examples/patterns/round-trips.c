/* Fetches many small values from a server. */
#define TIMES 20000
#include "peer.h"

#define BATCH 128

static long fetch_values(int fd, long count)
{
	static char messages[BATCH * MESSAGE];

	CHECK(write(fd, messages, count * MESSAGE));
	return CHECK(recv(fd, messages, count * MESSAGE, MSG_WAITALL));
}

static long fetch_in_batches(long times, long batch)
{
	long received = 0;

	start_server(echo, 1);
	int fd = connect_to_server();

	for (; times > 0; times -= batch)
		received += fetch_values(fd, times < batch ? times : batch);
	close(fd);
	await_server();
	return received;
}

long slow(long times)
{
	return fetch_in_batches(times, 1);
}

long fixed(long times)
{
	return fetch_in_batches(times, BATCH);
}
