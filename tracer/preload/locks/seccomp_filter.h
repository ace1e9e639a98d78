/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Whether a seccomp filter allows all the system calls of the library. The filter is run on each
 * call's number. The arguments are unknown, so a test of one is followed both ways.
 */
#pragma once

#include <linux/filter.h>

#include "common.h"

bool filter_allows_library(const struct sock_fprog *filter);
