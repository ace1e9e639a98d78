/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* cordon's own use of a device. Each function returns NULL, or the step that failed, with errno set. */
#pragma once

#include "bpf_events.h"

/* Calls back with each function that posts on this device: its address, its `enum verb_hook`, and any opcode.
 */
const char *cordon_locate_verbs(const char *device, void (*found)(void *, u64 address, u32 hook, u32 opcode),
				void *data);

/* The ways in which programs find ibv_open_device. */
enum cordon_opening {
	CORDON_OPEN_LINKED,
	CORDON_OPEN_DLSYM,
	CORDON_OPEN_DLVSYM,
};

/* Writes so many messages to itself through the device's first active port, and waits for each to complete.
 */
const char *cordon_send_loopback(const char *device, enum cordon_opening opening, u32 messages, u32 size);

/* The same, for so many milliseconds. Gives the payload's rate. */
const char *cordon_time_loopback(const char *device, u32 milliseconds, u32 size, u64 *bytes_per_second);
