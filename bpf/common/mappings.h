/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Reports each file that is mapped as code, so that user space can name addresses even after the process has
 * gone. Define MAPPINGS_RING as the ring buffer to write to, and MAPPINGS_BACKLOG_BYTES as the backlog from
 * which reports are dropped, before including this.
 */
#pragma once

#include "arch.h"
#include "task_ids.h"

#define MAX_PATH_STEPS 48

struct path_walk {
	struct mapping *mapping;
	struct dentry *dentry;
	struct mount *mount;
};

/* bpf_d_path() is not allowed in a tracepoint. Returns 1 at the end, as bpf_loop() asks. */
static long step_to_parent(u32 step, struct path_walk *walk)
{
	struct dentry *dentry = walk->dentry, *parent = BPF_CORE_READ(dentry, d_parent);
	struct mount *mount = walk->mount;
	u64 size = walk->mapping->names_size;

	if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		walk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		walk->mount = BPF_CORE_READ(mount, mnt_parent);
		return walk->mount == mount;
	}
	barrier_var(size);
	if (dentry == parent || size > PATH_BYTES)
		return 1;

	long length = bpf_probe_read_kernel_str(walk->mapping->names + size, NAME_BYTES,
						BPF_CORE_READ(dentry, d_name.name));

	walk->mapping->names_size = size + (length > 0 ? length : 0);
	walk->dentry = parent;
	return 0;
}

struct found_area {
	u64 start, end, page_offset;
	struct file *file;
};

static long note_area(struct task_struct *task, struct vm_area_struct *area, struct found_area *found)
{
	*found = (struct found_area){area->vm_start, area->vm_end, area->vm_pgoff,
				     BPF_CORE_READ(area, vm_file)};
	return 0;
}

/* If another thread holds the lock on the mappings, user space falls back on /proc. */
static __noinline void report_mapping(u64 address, bool is_program)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct found_area found = {};
	u64 backlog = bpf_ringbuf_query(&MAPPINGS_RING, BPF_RB_AVAIL_DATA);

	if (backlog >= MAPPINGS_BACKLOG_BYTES || bpf_find_vma(task, address, note_area, &found, 0) ||
	    !found.file)
		return;

	struct mapping *mapping = bpf_ringbuf_reserve(&MAPPINGS_RING, sizeof(*mapping), 0);
	struct file *file = found.file;

	if (!mapping)
		return;
	mapping->kind = RECORD_MAPPING;
	describe_owner(&mapping->owner, task);
	mapping->start = found.start;
	mapping->end = found.end;
	mapping->offset = found.page_offset * PAGE_BYTES;
	mapping->inode = BPF_CORE_READ(file, f_inode, i_ino);
	mapping->is_program = is_program;
	mapping->names_size = 0;

	struct path_walk walk = {
		.mapping = mapping,
		.dentry = BPF_CORE_READ(file, f_path.dentry),
		.mount = (void *)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt),
	};

	bpf_loop(MAX_PATH_STEPS, step_to_parent, &walk, 0);
	/* The sooner the file is opened, the likelier that its container is still there. */
	bpf_ringbuf_submit(mapping, BPF_RB_FORCE_WAKEUP);
}

static __always_inline void report_program(struct task_struct *task)
{
	const struct pt_regs *regs = (void *)bpf_task_pt_regs(task);

	report_mapping(BPF_CORE_READ(task, mm, start_code), true);
	/* The dynamic loader, if there is one. */
	report_mapping(INSTRUCTION_POINTER(regs), false);
}
