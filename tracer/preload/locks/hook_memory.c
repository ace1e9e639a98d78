// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The hooks on memory going away, which takes any lock in it along. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

#include "aside.h"
#include "channel.h"
#include "lock_ids.h"
#include "misuse.h"
#include "other_checkers.h"
#include "real.h"

INLINE bool may_free_locks(void)
{
	return lock_ids_exist() || (current && current->depth);
}

INLINE bool may_hold_locks(void *block)
{
	return block && may_free_locks() && real.usable_size && may_ask_size(block);
}

INLINE void check_block(void *block, const struct frame *frame)
{
	if (!may_hold_locks(block))
		return;
	/*
	 * A thread is not set up from here: it may be past its last destructor, freeing its own
	 * storage.
	 */
	if (current) {
		check_reuse(block, real.usable_size(block), frame);
	} else if (pin()) {
		retire_locks(block, real.usable_size(block));
		unpin();
	}
}

EXPORT TAIL_CALLS void free(void *block)
{
	if (have_real()) {
		check_block(block, THIS_FRAME);
		real.free(block);
	}
}

EXPORT TAIL_CALLS void *realloc(void *block, size_t size)
{
	if (!have_real())
		return real.realloc ? real.realloc(block, size) : NULL;
	/* A block that is big enough stays where it is. */
	if (may_hold_locks(block) && (!size || size > real.usable_size(block)))
		check_block(block, THIS_FRAME);
	return real.realloc(block, size);
}

EXPORT int munmap(void *start, size_t size)
{
	if (!have_real())
		return SYSTEM_CALL(SYS_munmap, start, size) ? -1 : 0;
	if (may_free_locks())
		check_reuse(start, size, THIS_FRAME);
	return real.munmap(start, size);
}

static int read_unloads(struct dl_phdr_info *object, size_t size, void *unloads)
{
	*(u64 *)unloads = object->dlpi_subs;
	return 1;
}

EXPORT int dlclose(void *library)
{
	u64 before = 0, after = 0;

	dl_iterate_phdr(read_unloads, &before);
	int result = have_real() ? real.dlclose(library) : -1;

	dl_iterate_phdr(read_unloads, &after);
	struct thread *thread = before != after ? enter() : NULL;

	if (thread) {
		if (channel_lock()) {
			stacks_forget_code();
			lock_ids_retire_unmapped();
			channel_unlock();
		}
		leave(thread);
	}
	return result;
}
