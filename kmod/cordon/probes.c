// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What Kbuild asks of the kernel's headers, for compat.h. It is no part of the module. */
#include <rdma/ib_verbs.h>
#include <rdma/rdma_user_rxe.h>

#ifdef PROBE_CORE_ALLOCATED_QP
size_t probe = offsetof(struct ib_device_ops, size_ib_qp);
#endif

#ifdef PROBE_RXE_QUEUE_BUF
size_t probe = sizeof(struct rxe_queue_buf);
#endif
