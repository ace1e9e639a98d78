/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Reports which files are mapped where, since the process may be gone when cordon reads an event.
 */
#pragma once

#include "common.h"

/* False for want of memory. */
bool maps_init(void);
/* Reads the mappings now, while the program has yet to enter a sandbox. */
void maps_read(void);
/* Only after enter(). Without the channel's lock, the answer is only a hint. */
bool maps_have(u64 address);
/* Has them read again before they are next reported, if this code lies outside them. */
void maps_expect(u64 address);
void maps_invalidate(void);
/* Needs the channel's lock. */
void maps_report(void);
