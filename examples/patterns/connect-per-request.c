/* Looks a server up and connects to it, for each question. */
#define TIMES 3000
#include "peer.h"

#include <netdb.h>

static int look_up_and_connect(void)
{
	struct addrinfo wanted = {.ai_family = AF_INET}, *found;

	if (getaddrinfo("localhost", NULL, &wanted, &found) != 0)
		errx(1, "localhost has no address");
	server_address.sin_addr = ((struct sockaddr_in *)found->ai_addr)->sin_addr;
	freeaddrinfo(found);
	return connect_to_server();
}

static long ask(int fd)
{
	char message[MESSAGE] = "";

	CHECK(write(fd, message, sizeof(message)));
	return CHECK(recv(fd, message, sizeof(message), MSG_WAITALL));
}

long slow(long times)
{
	long received = 0;

	start_server(echo, times);
	while (times--) {
		int fd = look_up_and_connect();

		received += ask(fd);
		close(fd);
	}
	await_server();
	return received;
}

long fixed(long times)
{
	long received = 0;

	start_server(echo, 1);
	int fd = look_up_and_connect();

	while (times--)
		received += ask(fd);
	close(fd);
	await_server();
	return received;
}
