/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Describes the sockets that the target had open before tracing began. It only reads the kernel's memory.
 * Borrowing a descriptor with pidfd_getfd() would move its socket into cordon's network cgroups, and
 * /proc/net does not show TCP_NODELAY.
 *
 * calls.bpf.c includes this after target.h.
 */
#pragma once

#include <bpf/bpf_endian.h>

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define IPPROTO_TCP 6
#define TCP_LISTEN 10
#define TCP_NAGLE_OFF 1
#define IPV4_BYTES 4
#define IPV6_BYTES 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct in6_addr {
	u8 bytes[IPV6_BYTES];
};

struct sock_common {
	u32 skc_daddr;
	u32 skc_rcv_saddr;
	u16 skc_dport;
	u16 skc_num;
	unsigned short skc_family;
	unsigned char skc_state;
	struct in6_addr skc_v6_daddr;
	struct in6_addr skc_v6_rcv_saddr;
};

struct sock {
	struct sock_common __sk_common;
	u16 sk_type;
	u16 sk_protocol;
	u32 sk_max_ack_backlog;
};

struct socket {
	struct sock *sk;
};

struct tcp_sock {
	u8 nonagle : 4;
};

struct unix_address {
	int len; /* of `name`, which begins with the family */
	struct sockaddr_un {
		unsigned short sun_family;
	} name[];
};

struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	struct file *file;
};

#pragma clang attribute pop

static __always_inline void read_unix_name(struct endpoint *end, struct unix_sock *socket)
{
	struct unix_address *address = BPF_CORE_READ(socket, addr);
	void *name = (void *)address + bpf_core_field_offset(struct unix_address, name);
	u64 size = BPF_CORE_READ(address, len) - sizeof(u16);

	barrier_var(size);
	if (size > UNIX_PATH_BYTES)
		return;
	bpf_probe_read_kernel(end->address, size, name + sizeof(u16));
	end->size = size;
}

static __always_inline void read_ip_addresses(struct open_socket *found, struct sock *socket)
{
	struct sock_common *common = &socket->__sk_common;

	found->local.port = BPF_CORE_READ(common, skc_num);
	found->peer.port = bpf_ntohs(BPF_CORE_READ(common, skc_dport));
	if (found->family == AF_INET) {
		bpf_core_read(found->local.address, IPV4_BYTES, &common->skc_rcv_saddr);
		bpf_core_read(found->peer.address, IPV4_BYTES, &common->skc_daddr);
	} else if (bpf_core_field_exists(common->skc_v6_daddr)) {
		bpf_core_read(found->local.address, IPV6_BYTES, &common->skc_v6_rcv_saddr);
		bpf_core_read(found->peer.address, IPV6_BYTES, &common->skc_v6_daddr);
	}
	if (BPF_CORE_READ(socket, sk_type) == SOCK_STREAM &&
	    BPF_CORE_READ(socket, sk_protocol) == IPPROTO_TCP) {
		struct tcp_sock *tcp = (void *)socket;

		found->is_tcp = true;
		found->has_backlog = BPF_CORE_READ(socket, sk_max_ack_backlog) != 0;
		found->no_delay = BPF_CORE_READ_BITFIELD_PROBED(tcp, nonagle) & TCP_NAGLE_OFF;
	}
}

SEC("iter/task_file")
int cordon_sockets(struct bpf_iter__task_file *context)
{
	struct task_struct *task = context->task;
	struct file *file = context->file;

	if (!task || !file || (target.kind != TARGET_ALL && !known_thread(task)) ||
	    (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFSOCK)
		return 0;

	struct socket *outer = BPF_CORE_READ(file, private_data);
	struct sock *socket = BPF_CORE_READ(outer, sk);
	struct open_socket found = {
		.inode = BPF_CORE_READ(file, f_inode, i_ino),
		.family = BPF_CORE_READ(socket, __sk_common.skc_family),
		.is_listening = BPF_CORE_READ(socket, __sk_common.skc_state) == TCP_LISTEN,
	};

	if (found.family == AF_INET || found.family == AF_INET6) {
		read_ip_addresses(&found, socket);
	} else if (found.family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
		struct unix_sock *local = (void *)socket;

		read_unix_name(&found.local, local);
		read_unix_name(&found.peer, (void *)BPF_CORE_READ(local, peer));
	} else {
		return 0;
	}
	bpf_seq_write(context->meta->seq, &found, sizeof(found));
	return 0;
}
