/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What differs between kernels. Vendors backport freely, so the headers decide, and never the version. */
#ifndef CORDON_COMPAT_H
#define CORDON_COMPAT_H

#include <linux/fs.h>
#include <linux/fsnotify.h>
#include <linux/mount.h>
#include <linux/namei.h>
#include <linux/uio.h>

#include "probed.h"

/* The first argument, with its comma, of the helpers that know of mounts with mapped ids. */
#if defined(KERNEL_HAS_MNT_IDMAP)
#define IDMAP_OF(path) mnt_idmap((path)->mnt),
#elif defined(KERNEL_HAS_MNT_USER_NS)
#define IDMAP_OF(path) mnt_user_ns((path)->mnt),
#else
#define IDMAP_OF(path)
#endif

/* The caller holds the directory's lock. */
static inline struct dentry *lookup_locked(const struct path *directory, const char *name)
{
#if defined(KERNEL_HAS_LOOKUP_BY_QSTR)
	return lookup_one(IDMAP_OF(directory) & (struct qstr)QSTR_INIT(name, strlen(name)),
			  directory->dentry);
#elif defined(KERNEL_HAS_LOOKUP_ONE)
	return lookup_one(IDMAP_OF(directory) name, directory->dentry, strlen(name));
#else
	return lookup_one_len(name, directory->dentry, strlen(name));
#endif
}

/* May fail for any reason, and the caller then walks the path. */
static inline struct dentry *lookup_existing(const struct path *directory, const char *name, size_t length)
{
#if defined(KERNEL_HAS_LOOKUP_BY_QSTR)
	return lookup_one_positive_unlocked(IDMAP_OF(directory) & (struct qstr)QSTR_INIT(name, length),
					    directory->dentry);
#elif defined(KERNEL_HAS_LOOKUP_ONE_POSITIVE_UNLOCKED)
	return lookup_one_positive_unlocked(IDMAP_OF(directory) name, directory->dentry, length);
#else
	/* The older helper checks permission without the mount's id mapping. */
	return ERR_PTR(-EOPNOTSUPP);
#endif
}

static inline int unlink_entry(const struct path *directory, struct dentry *entry)
{
	return vfs_unlink(IDMAP_OF(directory) d_inode(directory->dentry), entry, NULL);
}

static inline struct file *open_below(const struct path *directory, const char *name, int flags, umode_t mode)
{
#ifdef KERNEL_HAS_OPEN_ROOT_BY_PATH
	return file_open_root(directory, name, flags, mode);
#else
	return file_open_root(directory->dentry, directory->mnt, name, flags, mode);
#endif
}

/* What the callback of iterate_dir() returns. */
#ifdef KERNEL_HAS_BOOL_FILLDIR
typedef bool filldir_result;
#define FILLDIR_MORE true
#define FILLDIR_STOP false
#else
typedef int filldir_result;
#define FILLDIR_MORE 0
#define FILLDIR_STOP (-EINVAL)
#endif

/*
 * It used to be the system call, and not the VFS, that told watchers of an open. No declaration shows which.
 * The VFS took it over for the sake of backing files, so their flag stands for it.
 */
static inline void announce_open(struct file *file)
{
#ifndef FMODE_BACKING
	fsnotify_open(file);
#endif
}

/*
 * A write must hold off a freeze of the file system exactly once, or it can deadlock with one. No declaration
 * shows whether vfs_iter_write() does so by itself, so this calls the file system directly. A kernel too old
 * to allow that never did.
 */
static inline ssize_t write_unfrozen(struct file *file, struct iov_iter *data, loff_t *position)
{
	ssize_t written;
#ifdef KERNEL_HAS_RW_VERIFY_AREA
	struct kiocb request;
	int error;

	if (!(file->f_mode & FMODE_WRITE))
		return -EBADF;
	if (!(file->f_mode & FMODE_CAN_WRITE))
		return -EINVAL;
	error = rw_verify_area(WRITE, file, position, iov_iter_count(data));
	if (error)
		return error;
	init_sync_kiocb(&request, file);
	request.ki_pos = *position;
	file_start_write(file);
	written = file->f_op->write_iter(&request, data);
	if (written > 0) {
		*position = request.ki_pos;
		fsnotify_modify(file);
	}
#else
	file_start_write(file);
	written = vfs_iter_write(file, data, position, 0);
#endif
	file_end_write(file);
	return written;
}

#endif
