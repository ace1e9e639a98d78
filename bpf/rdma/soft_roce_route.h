/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Where a Soft-RoCE queue pair keeps its peer's address. */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

union rxe_gid {
	u8 raw[GID_LEN];
};

struct rxe_global_route {
	union rxe_gid dgid;
};

struct rxe_av {
	struct rxe_global_route grh;
};

#pragma clang attribute pop

/* For the includer's own struct rxe_qp, which must have `pri_av`. */
#define PEER_GID_OF(qp) ((void *)(qp) + bpf_core_field_offset(struct rxe_qp, pri_av.grh.dgid))
