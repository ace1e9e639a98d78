// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The calls that take a path.
 *
 * The exported lookups that start from a directory treat it as the root, which changes the meaning of ".."
 * and of symbolic links. So they get only simple names, and follow no link.
 */
#include <linux/file.h>
#include <linux/namei.h>
#include <linux/security.h>

#include "compat.h"
#include "compound.h"

static bool is_simple(const char *name)
{
	if (!name[0] || (name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2]))))
		return false;
	return !strchr(name, '/');
}

static bool needs_directory(const struct call *call)
{
	return call->fd != AT_FDCWD && call->path[0] != '/';
}

static struct file *open_in_directory(const struct call *call, int flags)
{
	struct file *directory, *file;

	if (!is_simple(call->path))
		return ERR_PTR(DECLINED);
	directory = fget_raw(call->fd);
	if (!directory)
		return ERR_PTR(-EBADF);
	file = open_below(&directory->f_path, call->path, flags | O_NOFOLLOW, call->step->mode);
	fput(directory);
	return file == ERR_PTR(-ELOOP) || file == ERR_PTR(-ENOTDIR) ? ERR_PTR(DECLINED) : file;
}

long compound_open(const struct call *call)
{
	const struct cordon_step *step = call->step;
	bool kept = step->flags & CORDON_KEEP;
	int flags = step->open_flags | O_LARGEFILE | O_NOCTTY | (kept ? 0 : O_NONBLOCK);
	int fd = get_unused_fd_flags(O_CLOEXEC);
	struct file *file;

	if (fd < 0)
		return fd;
	file = needs_directory(call) ? open_in_directory(call, flags)
				     : filp_open(call->path, flags, step->mode);
	if (IS_ERR(file)) {
		put_unused_fd(fd);
		return PTR_ERR(file);
	}
	announce_open(file);
	fd_install(fd, file);
	return fd;
}

/*
 * One lookup in a directory that is already at hand, with its permission check, costs far less than a walk.
 * That is most of what readdirplus gains. Mount points, links and errors are left to the walk.
 */
static long stat_in_directory(const struct call *call, bool follows)
{
	struct file *directory = fget_raw(call->fd);
	long result = DECLINED;
	struct path path;

	if (!directory)
		return -EBADF;
	path = directory->f_path;
	if (d_can_lookup(path.dentry)) {
		path.dentry = lookup_existing(&directory->f_path, call->path, call->path_length);
		if (!IS_ERR(path.dentry)) {
			if (!d_managed(path.dentry) && !(follows && d_is_symlink(path.dentry)))
				result = compound_put_stat(&path, call->data);
			dput(path.dentry);
		}
	}
	fput(directory);
	return result;
}

long compound_stat(const struct call *call)
{
	bool follows = !(call->step->flags & CORDON_NO_FOLLOW);
	long result =
		needs_directory(call) && is_simple(call->path) ? stat_in_directory(call, follows) : DECLINED;
	struct path path;

	if (result != DECLINED)
		return result;
	result = user_path_at(call->fd, call->user_path, follows ? LOOKUP_FOLLOW : 0, &path);
	if (result)
		return result;
	result = compound_put_stat(&path, call->data);
	path_put(&path);
	return result;
}

static int unlink_in(const struct path *parent, const char *name)
{
	struct inode *directory = d_inode(parent->dentry), *victim = NULL;
	struct dentry *entry;
	int error = mnt_want_write(parent->mnt);

	if (error)
		return error;
	inode_lock_nested(directory, I_MUTEX_PARENT);
	entry = lookup_locked(parent, name);
	error = PTR_ERR_OR_ZERO(entry);
	if (!error) {
		error = -ENOENT;
		if (d_is_positive(entry)) {
			/* Held so that its blocks are freed after the directory is unlocked. */
			victim = d_inode(entry);
			ihold(victim);
			error = security_path_unlink(parent, entry) ?: unlink_entry(parent, entry);
		}
		dput(entry);
	}
	inode_unlock(directory);
	iput(victim);
	mnt_drop_write(parent->mnt);
	return error;
}

/* Looks up "." in place of the name, which makes the checks that a walk up to the name would. */
static int find_parent(const struct call *call, char *name, struct path *parent)
{
	char first = name[0], second = name[1];
	struct file *directory;
	int error;

	if (!needs_directory(call)) {
		name[0] = '.';
		name[1] = '\0';
		error = kern_path(call->path, LOOKUP_DIRECTORY, parent);
		name[0] = first;
		name[1] = second;
		return error;
	}
	if (name != call->path)
		return DECLINED;
	directory = fget_raw(call->fd);
	if (!directory)
		return -EBADF;
	*parent = directory->f_path;
	error = d_can_lookup(parent->dentry) ? path_permission(parent, MAY_EXEC) : -ENOTDIR;
	if (!error)
		path_get(parent);
	fput(directory);
	return error;
}

long compound_unlink(const struct call *call)
{
	char *name = (char *)kbasename(call->path);
	struct path parent;
	int error;

	if (!is_simple(name))
		return DECLINED;
	error = find_parent(call, name, &parent);
	if (error)
		return error;
	error = unlink_in(&parent, name);
	path_put(&parent);
	return error;
}
