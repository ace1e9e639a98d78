/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The program's limits on memory, against which the library's counts too. */
#pragma once

#include "common.h"

/* Whether the address space is so limited that the program might miss the library's share. */
bool is_address_space_tight(void);
