/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Everything that crosses between the BPF programs and user space, with one header for each job. The Rust
 * types are generated from this file, so no struct in it may have implicit padding.
 */
#pragma once

#include "common.h"

#include "invariants.h"
#include "lifecycle_records.h"
#include "lock_channel.h"
#include "lock_holds.h"
#include "rdma.h"
#include "syscall_extras.h"
#include "syscalls.h"
