/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What one gated process shares with cordon. The process connects to the socket and sends GATE_REGISTER; the
 * answer is one byte, with a sealed memfd that holds a gate_region. Neither side keeps the connection after
 * that. A process that goes on without the answer, to pick it up later, shuts down its own direction of the
 * connection.
 */
#pragma once

#include "pacer.h"

/* A job may outlive many daemons, so a change of layout needs a new request beside this one. */
#define GATE_REGISTER 1
#define GATE_WAKE 2

#define GATE_DEFAULT_SOCKET "/run/cordon/cordon.sock"
#define GATE_SOCKET_VARIABLE "CORDON_SOCKET"
/* An abstract socket's name, where `record` or `top` listens for the command that it started. */
#define GATE_RECORDER_VARIABLE "CORDON_RECORDER"
/* Without that, one that attaches to running processes listens beside the daemon's socket. */
#define GATE_RECORDER_SUFFIX ".recorder"
/* So does the keeper, which gives out regions while no daemon runs. They have no lease. */
#define GATE_KEEPER_SUFFIX ".keeper"

/* A lease runs for this long from its renewal. */
#define GATE_LEASE_NS 1000000000

#define GATE_DEVICES 64
#define GATE_CELLS 32768
#define GATE_DEVICE_NAME_LEN 64

/* A cell's key, from the low bits up: QP number, device, size class, opcode, and a bit that is always set. */
#define GATE_KEY_DEVICE_SHIFT 32
#define GATE_KEY_CLASS_SHIFT 40
#define GATE_KEY_OPCODE_SHIFT 48
#define GATE_KEY_USED_SHIFT 56
#define GATE_OPCODE_RECEIVE 255
/*
 * Cells with these opcodes hold something other than posts. A cordon that does not know one would count it as
 * traffic, so a process writes it only to a region that has its feature.
 */
#define GATE_OPCODE_FIRST_RESERVED 240
#define GATE_FEATURE_LIFETIME 1	   /* opcodes 240 to 247 */
#define GATE_FEATURE_COMPLETIONS 2 /* opcodes 248 to 254 */
/* A device's base: what the process posted before it had this region, and the part of that which were reads.
 */
#define GATE_OPCODE_BASE_POSTED 240
#define GATE_OPCODE_BASE_FETCHED 241
/* UCX does not give its QPs' numbers. No program can post on this one, which is the subnet manager's. */
#define GATE_NO_QP 0

/* The bits of lifetime_flags. */
#define GATE_LIFETIME_HAS_BASE 1
#define GATE_LIFETIME_LEFT 2 /* the process has gone on to another region */
#define GATE_LIFETIME_LOST 4 /* the base lacks some posts */

/* Only one thread adds to a cell, which has a cache line to itself. Cells are taken in order, and never
 * freed. */
struct gate_cell {
	__u64 key;
	__u64 bytes;
	__u64 messages;
	/* The process's own note of what it has carried over to a later region. */
	__u64 carried_bytes;
	__u64 carried_messages;
	/* cordon's note of those two as they were before anything was carried, if the gate writes no base. */
	__u64 passed_bytes;
	__u64 passed_messages;
	__u64 padding;
};

/*
 * The cells of GATE_FEATURE_COMPLETIONS, whose keys use the QP number for other values.
 *
 * LATENCY: the bits needed to write the nanoseconds. `messages` counts samples, and `bytes` the requests that
 *          they stand for.
 * FAILURE: an ibv_wc_status. `messages` counts completions.
 * POLLED:  nothing. The gate has seen a completion on the device.
 * PEER:    a QP's number, or GATE_NO_QP for an address handle. The size class is a gate_peer_kind.
 */
#define GATE_OPCODE_FIRST_OF_COMPLETIONS 248
#define GATE_OPCODE_LATENCY 248
#define GATE_OPCODE_FAILURE 249
#define GATE_OPCODE_POLLED 250
#define GATE_OPCODE_PEER 251
/* "off" leaves completions alone, and "failures" counts those but times nothing. */
#define GATE_COMPLETIONS_VARIABLE "CORDON_COMPLETIONS"

enum gate_peer_kind {
	GATE_PEER_NONE,
	GATE_PEER_GID,
	GATE_PEER_LID,
};

/* Lies over a gate_cell. It is written once, and never carried over. */
struct gate_peer_cell {
	__u64 key;
	__u64 unused;
	__u64 is_written;
	__u64 address[2]; /* a GID's bytes, or a LID in the first word */
};

struct gate_device {
	__u8 name[GATE_DEVICE_NAME_LEN];
	struct pacer pacer;
};

struct gate_region {
	/* Written by cordon. */
	__u64 lease_ns; /* past this, the process looks for a new daemon; 0 once the region is not read */
	__u64 born_ns;
	__u64 governed; /* a device's first post waits for a grant */
	__u64 recorder_listens;
	__u64 features; /* GATE_FEATURE bits, written before the region is sent */
	__u64 separator[3];
	/* Written by the process. */
	__u64 named_devices;   /* a bit for each device whose name is here */
	__u64 sending_devices; /* and for each that it has sent on */
	__u64 uncounted;
	__u64 carried_uncounted;
	__u64 adopted;	   /* it has picked up the answer, and handed in what it counted meanwhile */
	__u64 unknown_ucx; /* it has a direct transport that the gate could not hook */
	__u64 image; /* changes with fork and exec, which begin the base anew; 0 if the gate keeps no base */
	__u64 lifetime_flags;
	struct gate_device devices[GATE_DEVICES];
	struct gate_cell cells[GATE_CELLS];
};
