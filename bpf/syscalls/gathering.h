/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The space in which the extras of one call are gathered, item by item, before they go to the ring buffer.
 *
 * The functions that fill it are not static. The verifier checks such a function once, and not again for
 * each call, so loops around them cost it little and need no bpf_loop(). In return it knows nothing of their
 * arguments, and each must test its pointer for NULL. It also allows only eight nested calls, which use 512
 * bytes of stack between them.
 */
#pragma once

#include "arch.h"

/* No item begins past this. */
#define GATHERED_BYTES 12288
/* The most that is written behind an item's start: execve's arguments, and one more that is cut. */
#define ITEM_ROOM (sizeof(struct item) + MOST_STRINGS_BYTES + MOST_STRING_BYTES + 1)

/* How far the walk from a file to the root has come. */
struct link_walk {
	u64 dentry;
	u64 mount;
	u64 mount_root;
	u64 hash;
};

struct gathering {
	u64 arguments[8]; /* a power of two, for the verifier */
	s64 result;
	struct link_walk walk;
	u64 moment;    /* see links.h; 0 if paths must be walked */
	u32 size;      /* of the finished items */
	u32 item_size; /* of what has been written behind the next item's header */
	u32 link_epoch;
	u8 pointer_bytes;
	u8 flags; /* for each item of the step that is running */
	bool lacks_path;
	bool has_overflowed;
	struct extras_header header;
	u8 items[GATHERED_BYTES + ITEM_ROOM];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, GATHERERS);
	__type(key, u32);
	__type(value, struct gathering);
} cordon_gathering SEC(".maps");

static __always_inline u64 argument_at(const struct gathering *gathering, u64 position)
{
	barrier_var(position);
	return gathering->arguments[position & 7];
}

/* Where the next item goes, or NULL if there is no room. */
static __always_inline struct item *next_item(struct gathering *gathering)
{
	u64 size = gathering->size;

	barrier_var(size);
	if (size > GATHERED_BYTES) {
		gathering->has_overflowed = true;
		return NULL;
	}
	return (void *)gathering->items + size;
}

static __always_inline void *contents(struct item *item)
{
	return item + 1;
}

static __always_inline void finish_item(struct gathering *gathering, struct item *item, struct item header)
{
	header.flags |= gathering->flags;
	*item = header;
	gathering->size += sizeof(header) + header.size;
}
