/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Other checkers that may be in the program: the sanitizers, and Valgrind.
 *
 * The library works beside ASan, LSan and UBSan. It stands aside for TSan, MSan and Valgrind, which
 * would report its doings as the program's. That is enough if their hooks come before the library's.
 * But TSan as a shared library comes after, and would find the library's frames on each stack. So the
 * program is then started again without the library, before any of its own code has run.
 */
#pragma once

#include "common.h"

/* May start the program again. It is safe while a sanitizer is starting. */
void leave_if_in_the_way(void);
/* Whether there is one to stand aside for. */
bool find_other_checker(enum aside_reason *reason);
/* False for a block that a sanitizer's allocator would complain of being asked about. */
bool may_ask_size(const void *block);
