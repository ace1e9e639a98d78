/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The library's own memory. It counts against the program's limits, so anything large is mapped when
 * it is first needed, and listed so that it can be given back. Leak checkers and garbage collectors
 * do not search it for pointers, as they would a static array.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zeroed pages that cost nothing until they are touched, or NULL. */
void *reserve(size_t bytes);
/* Gives the pointer at `place`, which the first caller sets to such memory. It takes no lock. */
void *reserve_once(void *place, size_t bytes);
/* Gives whole pages back. They stay mapped, as zeroes, for readers that take no lock. */
void wipe(void *memory, size_t bytes);
/* Whether the page of any address, such as a lock's, is still there. */
bool is_mapped(const void *address);
/* The same, and the page is not PROT_NONE. */
bool is_readable(const void *address);

size_t memory_reserved_bytes(void);
/* Undoes mlockall for all that is reserved, now and later. */
void memory_unlock(void);
/* Has memory_give_back() leave the part between two offsets, of what reserve(bytes) gave. */
void memory_keep(void *memory, size_t bytes, size_t from, size_t to);
/* Unmaps all the rest. No thread may use the library's tables again. */
void memory_give_back(void);
