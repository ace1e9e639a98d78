/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The steps that say what a descriptor refers to, as its link in /proc/PID/fd would.
 *
 * bpf_d_path() is not allowed in a tracepoint, so this walks from the file's dentry to the root, as d_path()
 * does. Sending a path with every call would be dear. So a first walk only mixes the hashes that the kernel
 * keeps of the names on the way, and the path is copied only if the result differs from what the thread last
 * sent for that descriptor. No pointer is followed later, so reused memory misleads nothing.
 *
 * Even that walk doubles the cost of a call, so a thread skips it if the file's own dentry is as it was at
 * the last walk, in the same `moment`. A moment ends after a millisecond, or when a traced call renames
 * something. So only a folder that an untraced process moves can show late, and by a millisecond at most.
 */
#pragma once

#include <linux/magic.h>

#include "pointees.h"

#define AT_FDCWD -100
/* A file that lies deeper goes without a name. */
#define MOST_WALK_STEPS 256
#define LINK_SLOTS 256
#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15ull
/* Of a new program, the descriptors below this are named. */
#define INHERITED_DESCRIPTORS 32
/* strace shows so many entries of poll's array. */
#define MOST_POLLED 32
#define POLLFD_BYTES 8
#define FD_SET_BITS 1024
#define WORD_BITS 32

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct proc_ns_operations {
	const char *name;
};

struct ns_common {
	const struct proc_ns_operations *ops;
};

#pragma clang attribute pop

/* What a thread last sent for a descriptor. */
struct sent_link {
	u32 path_hash;
	u32 dentry_hash; /* with the moment in which the path was checked */
};

/* Descriptors that share a slot displace each other. */
struct sent_links {
	struct sent_link slots[LINK_SLOTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct sent_links);
} cordon_links SEC(".maps");

/* Paths start from cordon's root, as they do for any reader of /proc. */
static u64 own_root_dentry, own_root_mount;

static __always_inline u64 mount_of(struct vfsmount *inner)
{
	return (u64)inner - bpf_core_field_offset(struct mount, mnt);
}

/* Runs first. An iterator runs in the context of the process that reads it. */
SEC("iter/task")
int cordon_root(struct bpf_iter__task *context)
{
	struct task_struct *self = bpf_get_current_task_btf();

	own_root_dentry = (u64)BPF_CORE_READ(self, fs, root.dentry);
	own_root_mount = mount_of(BPF_CORE_READ(self, fs, root.mnt));
	return 0;
}

static __always_inline u64 mixed(u64 hash, u64 value)
{
	return ((hash << 27 | hash >> 37) ^ value) * GOLDEN_RATIO_64;
}

enum walk_progress {
	WALK_GOES_ON,
	WALK_ENDED,
	WALK_TOO_LONG,
};

static __always_inline enum walk_progress append_name(struct gathering *gathering, const void *name)
{
	struct item *item = next_item(gathering);
	u64 size = gathering->item_size;

	barrier_var(size);
	if (!item || size > MOST_STRING_BYTES)
		return WALK_TOO_LONG;

	long length = bpf_probe_read_kernel_str(contents(item) + size, NAME_BYTES, name);

	gathering->item_size = size + (length > 0 ? length : 0);
	return WALK_GOES_ON;
}

static __always_inline void enter_mount(struct link_walk *walk, struct mount *mount, struct dentry *dentry)
{
	walk->dentry = (u64)dentry;
	walk->mount = (u64)mount;
	walk->mount_root = (u64)BPF_CORE_READ(mount, mnt.mnt_root);
}

/* Returns an `enum walk_progress`. */
__noinline int walk_up(struct gathering *gathering, bool copies)
{
	if (!gathering)
		return WALK_ENDED;

	struct link_walk *walk = &gathering->walk;
	struct dentry *dentry = (void *)walk->dentry;
	struct mount *mount = (void *)walk->mount;

	if (walk->dentry == own_root_dentry && walk->mount == own_root_mount)
		return WALK_ENDED;
	if (walk->dentry == walk->mount_root) {
		struct mount *outer = BPF_CORE_READ(mount, mnt_parent);

		if (outer == mount)
			return WALK_ENDED;
		enter_mount(walk, outer, BPF_CORE_READ(mount, mnt_mountpoint));
		return WALK_GOES_ON;
	}

	struct dentry *parent = BPF_CORE_READ(dentry, d_parent);

	if (parent == dentry)
		return WALK_ENDED;
	walk->dentry = (u64)parent;
	if (copies)
		return append_name(gathering, BPF_CORE_READ(dentry, d_name.name));
	walk->hash = mixed(walk->hash, BPF_CORE_READ(dentry, d_name.hash_len));
	return WALK_GOES_ON;
}

/* Returns whether it got there. */
static __always_inline bool walk_to_root(struct gathering *gathering, u64 mount, u64 dentry, bool copies)
{
	int progress = WALK_GOES_ON;

	enter_mount(&gathering->walk, (void *)mount, (void *)dentry);
	for (int step = 0; step < MOST_WALK_STEPS && progress == WALK_GOES_ON; step++)
		progress = walk_up(gathering, copies);
	return progress == WALK_ENDED;
}

/* What the current thread has under a descriptor. */
struct linked_file {
	struct file *file; /* NULL for the working directory */
	struct dentry *dentry;
	struct vfsmount *mount;
	u64 parent; /* the dentry's */
	u8 kind;
	u8 flags;
};

static __always_inline struct file *file_of(struct task_struct *task, u32 fd)
{
	struct fdtable *table = task->files->fdt;
	struct file *file = NULL;

	if (fd < table->max_fds)
		bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + fd);
	return file;
}

static __always_inline void find_file(struct linked_file *found, s32 fd)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct file *file = fd == AT_FDCWD ? NULL : file_of(task, fd);
	struct path *path = file ? &file->f_path : &BPF_CORE_READ(task, fs)->pwd;

	*found = (struct linked_file){.file = file, .kind = ITEM_NO_LINK};
	if (!file && fd != AT_FDCWD)
		return;

	/* A `struct path` has always been these two, and one read costs half as much as two. */
	struct {
		struct vfsmount *mount;
		struct dentry *dentry;
	} pair;

	bpf_probe_read_kernel(&pair, sizeof(pair), path);

	struct dentry *dentry = pair.dentry;
	struct vfsmount *mount = pair.mount;

	found->dentry = dentry;
	found->mount = mount;
	found->kind = ITEM_PATH_LINK;
	found->parent = (u64)BPF_CORE_READ(dentry, d_parent);
	if (found->parent != (u64)dentry)
		found->flags = BPF_CORE_READ(dentry, d_hash.pprev) ? 0 : ITEM_DELETED;
	else if (dentry != BPF_CORE_READ(mount, mnt_root) && BPF_CORE_READ(dentry, d_op, d_dname))
		found->kind = ITEM_PSEUDO_LINK;
}

static __always_inline u32 hash_of_link(struct gathering *gathering, const struct linked_file *found, s32 fd)
{
	struct link_walk *walk = &gathering->walk;
	struct file *file = found->file;

	walk->hash =
		mixed(mixed(GOLDEN_RATIO_64 + fd, gathering->link_epoch), found->kind << 8 | found->flags);
	if (found->kind == ITEM_PATH_LINK) {
		walk_to_root(gathering, mount_of(found->mount), (u64)found->dentry, false);
	} else if (found->kind == ITEM_PSEUDO_LINK) {
		/* An eventfd and an epoll share one inode, but not their operations. */
		walk->hash = mixed(walk->hash, BPF_CORE_READ(file, f_inode, i_ino));
		walk->hash = mixed(walk->hash, (u64)BPF_CORE_READ(file, f_op));
	}
	return walk->hash >> 32;
}

/* It differs whenever the file's own name or folder does, or the moment. */
static __always_inline u32 hash_of_dentry(const struct gathering *gathering, const struct linked_file *found,
					  s32 fd)
{
	struct dentry *dentry = found->dentry;
	u64 hash = mixed(mixed(GOLDEN_RATIO_64 + fd, gathering->link_epoch), gathering->moment);

	hash = mixed(mixed(hash, (u64)found->mount), found->flags);
	hash = mixed(mixed(hash, found->parent), BPF_CORE_READ(dentry, d_name.hash_len));
	return hash >> 32;
}

/* Notes the link as sent, and says whether it had been. */
static __always_inline bool was_sent(struct gathering *gathering, const struct linked_file *found, s32 fd)
{
	struct sent_links *sent = bpf_task_storage_get(&cordon_links, bpf_get_current_task_btf(), 0,
						       BPF_LOCAL_STORAGE_GET_F_CREATE);
	u64 slot = fd;

	if (!sent)
		return false;
	barrier_var(slot);

	struct sent_link *last = &sent->slots[slot & (LINK_SLOTS - 1)];
	u32 dentry_hash = found->kind == ITEM_PATH_LINK ? hash_of_dentry(gathering, found, fd) : 0;

	if (gathering->moment && dentry_hash && last->dentry_hash == dentry_hash)
		return true;

	u32 path_hash = hash_of_link(gathering, found, fd);
	bool is_same = last->path_hash == path_hash;

	*last = (struct sent_link){path_hash, dentry_hash};
	return is_same;
}

static __always_inline void describe_pseudo_file(struct gathering *gathering, struct item *item,
						 struct dentry *dentry)
{
	struct pseudo_file *file = contents(item);
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	const void *name = BPF_CORE_READ(dentry, d_name.name);

	file->filesystem = BPF_CORE_READ(dentry, d_sb, s_magic);
	file->inode = BPF_CORE_READ(inode, i_ino);
	if (file->filesystem == NSFS_MAGIC) {
		struct ns_common *namespace = BPF_CORE_READ(inode, i_private);

		name = BPF_CORE_READ(namespace, ops, name);
	}
	gathering->item_size = sizeof(*file);
	append_name(gathering, name);
}

/* A link that is new is always sent. */
__noinline int add_link(struct gathering *gathering, s32 fd)
{
	struct linked_file found;

	if (!gathering || (fd < 0 && fd != AT_FDCWD))
		return 0;
	find_file(&found, fd);
	if (is_listing && was_sent(gathering, &found, fd) && !(gathering->flags & ITEM_AT_RETURN))
		return 0;

	struct item *item = next_item(gathering);

	if (!item)
		return 0;
	gathering->item_size = 0;
	if (found.kind == ITEM_PSEUDO_LINK)
		describe_pseudo_file(gathering, item, found.dentry);
	if (found.kind == ITEM_PATH_LINK &&
	    !walk_to_root(gathering, mount_of(found.mount), (u64)found.dentry, true)) {
		found.kind = ITEM_NO_LINK;
		gathering->item_size = 0;
	}
	finish_item(gathering, item, (struct item){found.kind, found.flags, gathering->item_size, fd});
	return 0;
}

/* For the `int` at the start of each of `count` entries. */
__noinline int link_array(struct gathering *gathering, u64 array, u32 count, u32 entry_bytes)
{
	for (u32 index = 0; index < MOST_POLLED && index < count; index++) {
		s32 fd;

		if (bpf_probe_read_user(&fd, sizeof(fd), (void *)array + index * entry_bytes))
			return UNREAD;
		add_link(gathering, fd);
	}
	return 0;
}

__noinline int link_word(struct gathering *gathering, u64 set, u32 first_fd, u32 count)
{
	u32 word;

	if (bpf_probe_read_user(&word, sizeof(word), (u32 *)set + first_fd / WORD_BITS))
		return UNREAD;
	for (u32 bit = 0; bit < WORD_BITS && word; bit++, word >>= 1) {
		if (word & 1 && first_fd + bit < count)
			add_link(gathering, first_fd + bit);
	}
	return 0;
}

/* For the first `count` bits of an `fd_set`. */
static __always_inline int link_set(struct gathering *gathering, u64 set, u32 count)
{
	for (u32 first_fd = 0; first_fd < FD_SET_BITS && first_fd < count; first_fd += WORD_BITS) {
		if (link_word(gathering, set, first_fd, count))
			return UNREAD;
	}
	return 0;
}

__noinline int link_if_open(struct gathering *gathering, u32 fd)
{
	return file_of(bpf_get_current_task_btf(), fd) ? add_link(gathering, fd) : 0;
}

__noinline int link_inherited(struct gathering *gathering)
{
	for (u32 fd = 0; fd < INHERITED_DESCRIPTORS; fd++)
		link_if_open(gathering, fd);
	return add_link(gathering, AT_FDCWD);
}
