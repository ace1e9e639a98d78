/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What link.c needs of request.c. */
#pragma once

#include "gate.h"

#pragma GCC visibility push(hidden)

/* A connection that awaits its answer. */
struct request {
	bool is_open;
	int fd;
	__u64 file;
};

enum outcome {
	NOBODY_LISTENS, /* on a socket that is there */
	UNREACHABLE,	/* there is no socket, or this process cannot use it */
	UNANSWERED,
	REFUSED,
	ANSWERED,
};

void read_addresses(void);
/* Whether the link's socket is a file, and not an abstract name. */
bool has_path(int link);
/* Differs for each daemon or recorder that binds the link's socket; 0 if there is no socket. */
__u64 identify_listener(int link);

enum outcome send_request(struct request *request, int link, char what);
/* The request stays open if it is UNANSWERED, unless the program has closed it. */
enum outcome take_answer(struct request *request, __u64 wait_ns, struct gate_region **region);
void drop_request(struct request *request);
/* A region from the keeper, or NULL if none answers in this time. */
struct gate_region *ask_keeper(__u64 wait_ns);

#pragma GCC visibility pop
