// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The calls that take a descriptor. Each goes through the VFS helper that makes the permission and LSM
 * checks. */
#include <linux/cred.h>
#include <linux/dirent.h>
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/stat.h>
#include <linux/uaccess.h>
#include <linux/uio.h>

#include "compat.h"
#include "compound.h"

long compound_close(const struct run *run, int fd)
{
	struct file *file = fget_raw(fd);
	bool is_device = file == run->device;
	int error;

	if (!file)
		return -EBADF;
	fput(file);
	/* This ioctl may only have borrowed the descriptor's reference to the device. */
	if (is_device)
		return -EBADF;
	error = close_fd(fd);
	/* The descriptor is gone even if the flush was interrupted, so the call must not be made again. */
	return error == -EINTR || error <= -ERESTARTSYS ? 0 : error;
}

long compound_put_stat(const struct path *path, void __user *to)
{
	struct user_namespace *users = current_user_ns();
	struct kstat found;
	struct stat out;
	int error = vfs_getattr(path, &found, STATX_BASIC_STATS, AT_NO_AUTOMOUNT);

	if (error)
		return error;
	memset(&out, 0, sizeof(out));
	out.st_dev = new_encode_dev(found.dev);
	out.st_ino = found.ino;
	out.st_nlink = found.nlink;
	out.st_mode = found.mode;
	out.st_uid = from_kuid_munged(users, found.uid);
	out.st_gid = from_kgid_munged(users, found.gid);
	out.st_rdev = new_encode_dev(found.rdev);
	out.st_size = found.size;
	out.st_blksize = found.blksize;
	out.st_blocks = found.blocks;
	out.st_atime = found.atime.tv_sec;
	out.st_atime_nsec = found.atime.tv_nsec;
	out.st_mtime = found.mtime.tv_sec;
	out.st_mtime_nsec = found.mtime.tv_nsec;
	out.st_ctime = found.ctime.tv_sec;
	out.st_ctime_nsec = found.ctime.tv_nsec;
	if (!user_write_access_begin(to, sizeof(out)))
		return -EFAULT;
	unsafe_copy_to_user(to, (char *)&out, sizeof(out), fault);
	user_write_access_end();
	return max_t(loff_t, found.size, 0);
fault:
	user_write_access_end();
	return -EFAULT;
}

struct listing {
	struct dir_context context;
	struct linux_dirent64 __user *next;
	struct linux_dirent64 __user *previous;
	size_t room;
	int error;
};

static filldir_result put_entry(struct dir_context *context, const char *name, int length, loff_t position,
				u64 inode, unsigned int type)
{
	struct listing *listing = container_of(context, struct listing, context);
	struct linux_dirent64 __user *entry = listing->next, *previous = listing->previous ?: entry;
	size_t size = ALIGN(offsetof(struct linux_dirent64, d_name) + length + 1, sizeof(u64));

	/* A corrupt file system must not be able to name a file elsewhere. */
	listing->error = -EIO;
	if (length <= 0 || length >= PATH_MAX || memchr(name, '/', length))
		return FILLDIR_STOP;
	listing->error = -EINVAL;
	if (size > listing->room)
		return FILLDIR_STOP;
	listing->error = -EFAULT;
	if (!user_write_access_begin(previous, (void __user *)entry + size - (void __user *)previous))
		return FILLDIR_STOP;
	unsafe_put_user(position, &previous->d_off, fault);
	unsafe_put_user(inode, &entry->d_ino, fault);
	unsafe_put_user(size, &entry->d_reclen, fault);
	unsafe_put_user(type & S_DT_MASK, &entry->d_type, fault);
	unsafe_put_user(0, &entry->d_name[length], fault);
	unsafe_copy_to_user(entry->d_name, name, length, fault);
	user_write_access_end();
	listing->error = 0;
	listing->previous = entry;
	listing->next = (void __user *)entry + size;
	listing->room -= size;
	return FILLDIR_MORE;
fault:
	user_write_access_end();
	return FILLDIR_STOP;
}

static long list(struct file *directory, const struct call *call)
{
	struct listing listing = {.context.actor = put_entry, .next = call->data, .room = call->length};
	int error = iterate_dir(directory, &listing.context);

	if (!listing.previous)
		return error < 0 ? error : listing.error;
	return put_user(listing.context.pos, &listing.previous->d_off) ?: (long)(call->length - listing.room);
}

static long read_or_write(struct file *file, const struct call *call, loff_t *position)
{
	bool reads = call->step->op == CORDON_READ;
	struct iovec vector = {call->data, call->length};
	struct iov_iter data;

	if (!access_ok(call->data, call->length))
		return -EFAULT;
	iov_iter_init(&data, reads ? READ : WRITE, &vector, 1, call->length);
	if (reads)
		return vfs_iter_read(file, &data, position, 0);
	return write_unfrozen(file, &data, position);
}

/* Pipes, sockets and devices can wait for ever, and streams have no position. */
static bool is_ordinary(const struct file *file)
{
	return S_ISREG(file_inode(file)->i_mode) && !(file->f_mode & FMODE_STREAM);
}

static long transfer(struct file *file, const struct call *call)
{
	bool reads = call->step->op == CORDON_READ;
	loff_t position = call->offset;
	long result;

	if (!is_ordinary(file) || (reads ? file->f_op->read || !file->f_op->read_iter
					 : file->f_op->write || !file->f_op->write_iter))
		return DECLINED;
	if (call->step->offset.source != CORDON_ABSENT) {
		if (position < 0)
			return -EINVAL;
		return file->f_mode & (reads ? FMODE_PREAD : FMODE_PWRITE)
			       ? read_or_write(file, call, &position)
			       : -ESPIPE;
	}
	if (mutex_lock_killable(&file->f_pos_lock))
		return -EINTR;
	position = file->f_pos;
	result = read_or_write(file, call, &position);
	if (result >= 0)
		file->f_pos = position;
	mutex_unlock(&file->f_pos_lock);
	return result;
}

static long copy(struct file *from, const struct call *call)
{
	struct file *to = fget(call->target);
	loff_t read_at = from->f_pos, write_at;
	long result;

	if (!to)
		return -EBADF;
	write_at = to->f_pos;
	result = vfs_copy_file_range(from, read_at, to, write_at, call->length, 0);
	if (result > 0) {
		from->f_pos = read_at + result;
		to->f_pos = write_at + result;
	}
	fput(to);
	return result;
}

static long use_file(struct file *file, const struct call *call)
{
	long result;

	switch (call->step->op) {
	case CORDON_FSTAT:
		return compound_put_stat(&file->f_path, call->data);
	case CORDON_SYNC:
		return vfs_fsync(file, 0);
	case CORDON_COPY:
		return copy(file, call);
	case CORDON_LIST:
		if (!S_ISDIR(file_inode(file)->i_mode))
			return -ENOTDIR;
		if (mutex_lock_killable(&file->f_pos_lock))
			return -EINTR;
		result = list(file, call);
		mutex_unlock(&file->f_pos_lock);
		return result;
	default:
		return transfer(file, call);
	}
}

long compound_on_file(const struct call *call)
{
	struct file *file = call->step->op == CORDON_FSTAT ? fget_raw(call->fd) : fget(call->fd);
	long result;

	if (!file)
		return -EBADF;
	result = use_file(file, call);
	fput(file);
	return result;
}
