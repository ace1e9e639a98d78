/* A server sends each reply as a header and then a body. */
#define TIMES 30
#include "peer.h"

static char header[100], body[200];

static void send_replies(int fd)
{
	char request[MESSAGE];

	while (CHECK(read(fd, request, sizeof(request))) > 0) {
		CHECK(write(fd, header, sizeof(header)));
		CHECK(write(fd, body, sizeof(body)));
	}
}

static void send_replies_at_once(int fd)
{
	CHECK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
	send_replies(fd);
}

static long ask(void (*serve)(int fd), long times)
{
	char request[MESSAGE] = "", reply[sizeof(header) + sizeof(body)];
	long received = 0;

	start_server(serve, 1);
	int fd = connect_to_server();

	while (times--) {
		CHECK(write(fd, request, sizeof(request)));
		received += CHECK(recv(fd, reply, sizeof(reply), MSG_WAITALL));
	}
	close(fd);
	await_server();
	return received;
}

long slow(long times)
{
	return ask(send_replies, times);
}

long fixed(long times)
{
	return ask(send_replies_at_once, times);
}
