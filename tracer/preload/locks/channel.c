// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "channel.h"

#include <linux/futex.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "aside.h"
#include "futex_lock.h"
#include "handoff.h"
#include "proc_self.h"
#include "thread.h"

/* How long a program waits for a cordon that has stopped reading, before it carries on without. */
#define READER_TIMEOUT_NS (5 * SECOND_NS)
/* The holder may be waiting for the reader, or be stopped by a debugger or a garbage collector. */
#define LOCK_TIMEOUT_NS (READER_TIMEOUT_NS + SECOND_NS)
/* cordon is woken each time that this much has been written. */
#define WAKE_BYTES (CHANNEL_RING_BYTES / 8)
#define INIT_PID 1
#define CONNECT_NAP_MS 10

struct lock_channel *channel;

/*
 * On a page that the kernel zeroes in the child of a fork, where its holder does not exist. The
 * library's fork handler is not enough: the program's may run first, and _Fork() runs none.
 */
static struct futex_lock *table_lock;
/* On the same page, so only a child that shares this memory sees it. NULL if the page is not zeroed. */
static u32 *memory_owner;
static u32 process, visible_pid;
static bool shares_cordons_pids;
/* The last wait for a lock was in vain, so there is no other until a try succeeds. */
static bool is_stalled;

static struct channel_tokens *find_tokens(char **variables)
{
	char *value = find_variable(variables, CHANNEL_VARIABLE "=");

	return value && strlen(value) == sizeof(struct channel_tokens) ? (void *)value : NULL;
}

void channel_hide_from_new_programs(void)
{
	extern char **environ;
	char *value = (char *)find_tokens(environ);

	if (value)
		*value = 0;
}

/*
 * A seccomp filter cannot be read back. Those that cordon itself runs under, as in a container, allow
 * what it needs. Finding out takes only calls that the loader has just made.
 */
static bool is_in_unknown_sandbox(char **variables)
{
	const char *digit = find_variable(variables, FILTERS_VARIABLE "=") ?: "";
	u64 cordons_filters = 0;

	for (; *digit; digit++)
		cordons_filters = cordons_filters * 10 + *digit - '0';
	/* Before Linux 5.9, there is only the mode. */
	return status_number(cordons_filters ? "Seccomp_filters:" : "Seccomp:") > cordons_filters;
}

/* A burst of new programs can fill the listener's queue for a moment. */
static int request_until(const struct handoff_address *address, const void *password, u64 deadline_ns)
{
	for (;;) {
		int socket = handoff_request(address, password, CHANNEL_TOKEN_BYTES);

		if (socket != -EAGAIN || clock_ns(CLOCK_MONOTONIC) >= deadline_ns)
			return socket;
		SYSTEM_CALL(SYS_poll, NULL, 0, CONNECT_NAP_MS);
	}
}

/* Returns the memory's descriptor, or -1. */
static int ask_for_memory(const struct channel_tokens *tokens, struct channel_reply *reply)
{
	struct handoff_address address = {
		.socket.sun_family = AF_UNIX,
		.size = offsetof(struct sockaddr_un, sun_path) + 1 + CHANNEL_TOKEN_BYTES,
	};
	int memory = -1;

	memcpy(address.socket.sun_path + 1, tokens->socket_name, CHANNEL_TOKEN_BYTES);

	u64 deadline_ns = clock_ns(CLOCK_MONOTONIC) + READER_TIMEOUT_NS;
	int socket = request_until(&address, tokens->password, deadline_ns);
	long long left_ns = deadline_ns - clock_ns(CLOCK_MONOTONIC);

	if (socket < 0)
		return -1;
	if (handoff_await(socket, MAX(left_ns, 0)))
		memory = handoff_receive(socket, reply, sizeof(*reply));
	SYSTEM_CALL(SYS_close, socket);
	return memory;
}

static bool make_table_lock(void)
{
	table_lock = reserve(PAGE_BYTES);
	if (!table_lock)
		return false;
	/* If a sandbox refuses this, there is still the fork handler. */
	if (!SYSTEM_CALL(SYS_madvise, table_lock, PAGE_BYTES, MADV_WIPEONFORK))
		memory_owner = (u32 *)(table_lock + 1);
	return true;
}

/* Keeps no descriptor, so the program can neither close it nor notice it. */
bool channel_open(char **variables)
{
	const struct channel_tokens *tokens = find_tokens(variables);
	struct channel_reply reply;
	int memory = tokens && !is_in_unknown_sandbox(variables) ? ask_for_memory(tokens, &reply) : -1;

	if (memory < 0)
		return false;
	/* In a user namespace, the listener's uid may have shown nothing. */
	if (memcmp(reply.proof, tokens->proof, CHANNEL_TOKEN_BYTES) || !make_table_lock()) {
		SYSTEM_CALL(SYS_close, memory);
		return false;
	}

	futex_lock_init();
	visible_pid = reply.visible_pid;
	shares_cordons_pids = visible_pid == SYSTEM_CALL(SYS_getpid);
	channel = handoff_map(memory, CHANNEL_BYTES);
	return channel;
}

void channel_register_process(enum process_start start)
{
	struct process_info self = {.pid = SYSTEM_CALL(SYS_getpid), .visible_pid = visible_pid};
	struct lock_event event = {.kind = LOCK_EVENT_PROCESS, .value = start};

	if (start == STARTED_BY_FORK) {
		/* This child is the first process of a new PID namespace. */
		if (self.pid == INIT_PID)
			shares_cordons_pids = false;
		self.visible_pid = shares_cordons_pids ? self.pid : 0;
	}
	if (memory_owner)
		*memory_owner = self.pid;
	SYSTEM_CALL(SYS_prctl, PR_GET_NAME, self.comm);
	process = ADD(channel->processes, 1);
	channel_send(event, &self, sizeof(self));
}

bool is_vfork_child(void)
{
	if (!memory_owner || !pin())
		return false;

	u32 owner = *memory_owner;

	unpin();
	return owner && owner != SYSTEM_CALL(SYS_getpid);
}

void channel_send_aside(enum aside_reason reason)
{
	const char *name = program_name();

	channel_send((struct lock_event){.kind = LOCK_EVENT_STOOD_ASIDE, .value = reason}, name,
		     strlen(name));
}

void channel_register_aside(enum aside_reason reason)
{
	channel_register_process(STARTED_UNCHECKED);
	channel_send_aside(reason);
	STORE(is_aside, true);
	channel_unmap_ring();
}

void channel_unmap_ring(void)
{
	SYSTEM_CALL(SYS_munmap, (char *)channel + CHANNEL_RING_OFFSET, CHANNEL_RING_BYTES);
}

u32 channel_process(void)
{
	return process;
}

void channel_count_loss(void)
{
	ADD(channel->lost, 1);
}

INLINE u32 own_tid(void)
{
	return LIKELY(current) ? current->tid : SYSTEM_CALL(SYS_gettid);
}

INLINE u64 lock_timeout_ns(void)
{
	return is_stalled ? 0 : LOCK_TIMEOUT_NS;
}

static NOINLINE void give_up_on_lock(void)
{
	is_stalled = true;
	channel_count_loss();
}

/* An event counts only once the head has moved, so a killed writer leaves nothing half done. */
INLINE bool lock_ring(u32 tid)
{
	if (!futex_lock_take_robust(&channel->writer_lock, tid, lock_timeout_ns())) {
		give_up_on_lock();
		return false;
	}
	is_stalled = false;
	return true;
}

INLINE bool take_both_locks(void)
{
	u32 tid = own_tid();

	if (!futex_lock_take(table_lock, tid, lock_timeout_ns())) {
		give_up_on_lock();
		return false;
	}
	if (!lock_ring(tid)) {
		futex_lock_release(table_lock, tid);
		return false;
	}
	return true;
}

bool channel_lock(void)
{
	if (LOAD(channel->closed) || !pin())
		return false;
	if (take_both_locks())
		return true;
	unpin();
	return false;
}

void channel_unlock(void)
{
	u32 tid = own_tid();

	futex_lock_release_robust(&channel->writer_lock, tid);
	futex_lock_release(table_lock, tid);
	unpin();
}

void channel_reset_lock(void)
{
	*table_lock = (struct futex_lock){};
}

void channel_abandon_lock(void)
{
	futex_lock_release(table_lock, own_tid());
}

void channel_wake_reader(void)
{
	if (!pin())
		return;
	if (!__atomic_exchange_n(&channel->read_requested, true, __ATOMIC_SEQ_CST))
		SYSTEM_CALL(SYS_futex, &channel->read_requested, FUTEX_WAKE, 1);
	unpin();
}

/* Once one writer has waited in vain, none waits again until cordon has read more. */
static NOINLINE bool wait_for_room(u64 end)
{
	u64 deadline_ns = clock_ns(CLOCK_MONOTONIC) + READER_TIMEOUT_NS;
	struct timespec nap = {.tv_sec = 1};

	for (;;) {
		u64 tail = LOAD(channel->tail);

		if (end - tail <= CHANNEL_RING_BYTES)
			return true;
		if (LOAD(channel->stalled_at) == tail + 1 || LOAD(channel->closed) ||
		    clock_ns(CLOCK_MONOTONIC) > deadline_ns) {
			STORE(channel->stalled_at, tail + 1);
			return false;
		}
		channel_wake_reader();
		SYSTEM_CALL(SYS_futex, &channel->tail, FUTEX_WAIT, (u32)tail, &nap);
	}
}

INLINE void copy_in(u64 position, const void *bytes, size_t size)
{
	char *ring = (char *)channel + CHANNEL_RING_OFFSET;
	size_t offset = position % CHANNEL_RING_BYTES;
	size_t room = CHANNEL_RING_BYTES - offset;

	if (LIKELY(size <= room)) {
		memcpy(ring + offset, bytes, size);
	} else {
		memcpy(ring + offset, bytes, room);
		memcpy(ring, bytes + room, size - room);
	}
}

bool channel_write(struct lock_event event, const void *payload, size_t size)
{
	u64 head = LOAD(channel->head);
	u64 end = head + sizeof(event) + roundup(size, CHANNEL_ALIGNMENT);

	if (end - LOAD(channel->tail) > CHANNEL_RING_BYTES && !wait_for_room(end)) {
		channel_count_loss();
		return false;
	}

	event.size = size;
	event.process = process;
	copy_in(head, &event, sizeof(event));
	if (size)
		copy_in(head + sizeof(event), payload, size);
	STORE(channel->head, end);

	if (head / WAKE_BYTES != end / WAKE_BYTES)
		channel_wake_reader();
	return true;
}

void channel_send(struct lock_event event, const void *payload, size_t size)
{
	if (LOAD(channel->closed) || !pin())
		return;

	u32 tid = own_tid();

	if (lock_ring(tid)) {
		channel_write(event, payload, size);
		futex_lock_release_robust(&channel->writer_lock, tid);
	}
	unpin();
}
