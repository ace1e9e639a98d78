/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The C that the RDMA sources meet outside BPF. The Rust types are generated from this file. */
#include <linux/devlink.h>
#include <linux/if_link.h>
#include <rdma/rdma_netlink.h>

#include "gate_region.h"
#include "loopback.h"
