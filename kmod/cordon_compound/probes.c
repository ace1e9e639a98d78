// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What Kbuild asks of the kernel's headers, for compat.h. It is no part of the module. */
#include <linux/fdtable.h>
#include <linux/fs.h>
#include <linux/mount.h>
#include <linux/namei.h>

#ifdef PROBE_MNT_IDMAP
void *probe = mnt_idmap;
#endif

#ifdef PROBE_MNT_USER_NS
void *probe = mnt_user_ns;
#endif

#ifdef PROBE_LOOKUP_ONE
void *probe = lookup_one;
#endif

#ifdef PROBE_LOOKUP_ONE_POSITIVE_UNLOCKED
void *probe = lookup_one_positive_unlocked;
#endif

#ifdef PROBE_LOOKUP_BY_QSTR
struct dentry *(*probe)(struct mnt_idmap *, struct qstr *, struct dentry *) = lookup_one;
#endif

#ifdef PROBE_OPEN_ROOT_BY_PATH
struct file *(*probe)(const struct path *, const char *, int, umode_t) = file_open_root;
#endif

#ifdef PROBE_BOOL_FILLDIR
bool (*probe)(struct dir_context *, const char *, int, loff_t, u64, unsigned int) = (filldir_t)NULL;
#endif

#ifdef PROBE_RW_VERIFY_AREA
void *probe = rw_verify_area;
#endif
