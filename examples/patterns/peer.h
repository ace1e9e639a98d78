/* For the examples that talk to a child process of their own, over TCP on loopback. */
#pragma once

#include "example.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define MESSAGE 32

static struct sockaddr_in server_address;

static inline int listen_on_loopback(void)
{
	int fd = CHECK(socket(AF_INET, SOCK_STREAM, 0));
	socklen_t size = sizeof(server_address);

	server_address.sin_family = AF_INET;
	server_address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	CHECK(bind(fd, (struct sockaddr *)&server_address, size));
	CHECK(listen(fd, 16));
	CHECK(getsockname(fd, (struct sockaddr *)&server_address, &size));
	return fd;
}

static inline int connect_to_server(void)
{
	int fd = CHECK(socket(AF_INET, SOCK_STREAM, 0));

	CHECK(connect(fd, (struct sockaddr *)&server_address, sizeof(server_address)));
	return fd;
}

/* Sends back what it reads, until the connection ends. */
static inline void echo(int fd)
{
	char data[4096];
	long length;

	while ((length = CHECK(read(fd, data, sizeof(data)))) > 0)
		CHECK(write(fd, data, length));
}

/* Starts a child that takes so many connections, one after another, and then exits. */
static inline void start_server(void (*serve)(int fd), long connections)
{
	int listener = listen_on_loopback();

	if (CHECK(fork()) > 0) {
		close(listener);
		return;
	}
	while (connections--) {
		int fd = CHECK(accept(listener, NULL, NULL));

		serve(fd);
		close(fd);
	}
	_exit(0);
}

static inline void await_server(void)
{
	CHECK(wait(NULL));
}
