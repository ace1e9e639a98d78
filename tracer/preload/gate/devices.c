// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Numbers the devices that the process opens, and tells each region their names. */
#include <string.h>
#include <sys/param.h>

#include "gate.h"

static char device_names[GATE_DEVICES][GATE_DEVICE_NAME_LEN];

unsigned int number_device(const char *name, size_t length)
{
	char padded[GATE_DEVICE_NAME_LEN] = {};
	unsigned int device = 0;

	memcpy(padded, name, MIN(length, sizeof(padded) - 1));
	while (device < GATE_DEVICES && *device_names[device] && strcmp(device_names[device], padded))
		device++;
	if (device < GATE_DEVICES && !*device_names[device])
		memcpy(device_names[device], padded, sizeof(padded));
	return device;
}

void name_device(struct gate_region *region, unsigned int device)
{
	if (!(pace_load(region->named_devices) >> device & 1)) {
		/* Several threads may be writing the same name. */
		for (int at = 0; at < GATE_DEVICE_NAME_LEN; at++)
			__atomic_store_n(&region->devices[device].name[at], device_names[device][at],
					 __ATOMIC_RELAXED);
		__atomic_fetch_or(&region->named_devices, 1ULL << device, __ATOMIC_RELEASE);
	}
}
