// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Facts that cordon needs once: whom each QP is connected to, whom address handles lead to, and on
 * which devices the program polls. Each takes a cell when it arises, and again in every new region,
 * so that a daemon which starts later learns them too.
 */
#include <string.h>

#include "lanes.h"

/* Four times what a job's row lists. */
#define MOST_HANDLE_PEERS 256
/* Leaves most of a region for counts, however many QPs there are. */
#define MOST_QP_PEERS (GATE_CELLS / 4)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct handle_peer {
	unsigned int device;
	struct peer peer;
} handle_peers[MOST_HANDLE_PEERS];
static unsigned int handle_peer_count;
static __u64 polled_devices;
/* How many QPs have been offered to each link's region. */
static __u64 qp_peer_counts[LINKS];

struct note {
	unsigned int opcode;
	unsigned int device;
	__u32 qp;
	struct peer peer;
};

/* Returns false if the region has had its share of QPs. A full one's successor gets the note. */
static bool write_note(int link, struct gate_region *region, struct note note)
{
	if (!reads_completions(region) || note.device == NO_DEVICE)
		return true;
	if (note.qp != GATE_NO_QP &&
	    __atomic_fetch_add(&qp_peer_counts[link], 1, __ATOMIC_RELAXED) >= MOST_QP_PEERS)
		return false;

	__u64 key = kind_of(note.opcode, 0) | (__u64)note.peer.kind << GATE_KEY_CLASS_SHIFT |
		    (__u64)note.device << GATE_KEY_DEVICE_SHIFT | note.qp;
	struct gate_peer_cell *cell = (struct gate_peer_cell *)take_cell(link, region, key);

	if (cell) {
		memcpy(cell->address, note.peer.address, sizeof(cell->address));
		__atomic_store_n(&cell->is_written, 1, __ATOMIC_RELEASE);
	}
	return true;
}

/* The fact must be stored first. A region that comes meanwhile then gets it, from here or repeat_notes. */
static bool publish(struct note note)
{
	bool is_taken = true;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	for (int link = 0; link < LINKS; link++)
		is_taken &= write_note(link, pace_load(links[link].region), note);
	return is_taken;
}

/* A route that leaves the subnet, as every RoCE route does, has a GID. */
static struct peer peer_of(const struct ibv_ah_attr *route)
{
	struct peer peer = {};

	if (route->is_global &&
	    (route->grh.dgid.global.subnet_prefix || route->grh.dgid.global.interface_id)) {
		peer.kind = GATE_PEER_GID;
		memcpy(peer.address, route->grh.dgid.raw, sizeof(peer.address));
	} else if (route->dlid) {
		peer.kind = GATE_PEER_LID;
		peer.address[0] = route->dlid;
	}
	return peer;
}

void note_connection(struct send_queue *queue, const struct ibv_qp *qp, const struct ibv_ah_attr *route)
{
	struct peer peer = peer_of(route);

	if (peer.kind == GATE_PEER_NONE)
		return;
	/* The process may never post, and a daemon may have started since it opened the device. */
	check_thread();
	if (queue) {
		pthread_mutex_lock(&queue->lock);
		queue->peer = peer;
		pthread_mutex_unlock(&queue->lock);
	}
	/* The job then still learns of a new address. */
	if (!publish((struct note){GATE_OPCODE_PEER, device_of(qp->context), qp->qp_num, peer}))
		note_address_handle(device_of(qp->context), route);
}

static bool is_known(unsigned int device, const struct peer *peer)
{
	for (const struct handle_peer *known = handle_peers; known < handle_peers + handle_peer_count;
	     known++)
		if (known->device == device && known->peer.kind == peer->kind &&
		    !memcmp(known->peer.address, peer->address, sizeof(peer->address)))
			return true;
	return false;
}

void note_address_handle(unsigned int device, const struct ibv_ah_attr *route)
{
	struct peer peer = peer_of(route);

	if (peer.kind == GATE_PEER_NONE || pace_load(handle_peer_count) == MOST_HANDLE_PEERS)
		return;
	pthread_mutex_lock(&lock);

	bool is_new = handle_peer_count < MOST_HANDLE_PEERS && !is_known(device, &peer);

	if (is_new) {
		handle_peers[handle_peer_count] = (struct handle_peer){device, peer};
		__atomic_store_n(&handle_peer_count, handle_peer_count + 1, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&lock);
	if (is_new)
		publish((struct note){GATE_OPCODE_PEER, device, GATE_NO_QP, peer});
}

void note_polling(unsigned int device)
{
	__u64 bit = device == NO_DEVICE ? 0 : 1ULL << device;

	if (bit & ~pace_load(polled_devices) &&
	    bit & ~__atomic_fetch_or(&polled_devices, bit, __ATOMIC_RELEASE))
		publish((struct note){GATE_OPCODE_POLLED, device});
}

struct repetition {
	int link;
	struct gate_region *region;
};

static bool repeat_peer(struct send_queue *queue, void *data)
{
	struct repetition *repetition = data;

	pthread_mutex_lock(&queue->lock);

	struct note note = {GATE_OPCODE_PEER, queue->device, queue->number, queue->peer};

	pthread_mutex_unlock(&queue->lock);
	return note.peer.kind == GATE_PEER_NONE || write_note(repetition->link, repetition->region, note);
}

void repeat_notes(int link, struct gate_region *region)
{
	if (!reads_completions(region))
		return;
	__atomic_store_n(&qp_peer_counts[link], 0, __ATOMIC_RELAXED);
	for (unsigned int device = 0; device < GATE_DEVICES; device++)
		if (pace_load(polled_devices) >> device & 1)
			write_note(link, region, (struct note){GATE_OPCODE_POLLED, device});
	for (unsigned int at = 0; at < pace_load(handle_peer_count); at++) {
		const struct handle_peer *known = &handle_peers[at];

		write_note(link, region,
			   (struct note){GATE_OPCODE_PEER, known->device, GATE_NO_QP, known->peer});
	}
	visit_send_queues(repeat_peer, &(struct repetition){link, region});
}

void forget_notes(void)
{
	pthread_mutex_init(&lock, NULL);
	handle_peer_count = 0;
	polled_devices = 0;
}
