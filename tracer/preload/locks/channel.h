/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The library's end of the ring that cordon reads. abi/lock_channel.h has its layout.
 *
 * channel_lock() takes two locks. The one in shared memory orders the writers of all processes, and
 * another process could break it. So a private one guards this process's own tables: the lock ids,
 * the order cache and the mappings.
 */
#pragma once

#include "common.h"

/* NULL until it is open. */
extern struct lock_channel *channel;

/* False if the environment names no channel, or if asking for it might get the program killed. */
bool channel_open(char **variables);
/* Keeps the programs that inherit this environment from asking for the channel. */
void channel_hide_from_new_programs(void);
/* Once the library has stood aside. The first page stays. */
void channel_unmap_ring(void);
/* Registers this process with cordon, after an exec or in the child of a fork. */
void channel_register_process(enum process_start start);
/* For a program that the library stands aside for from its start. */
void channel_register_aside(enum aside_reason reason);
void channel_send_aside(enum aside_reason reason);
/* This process's number. It changes at each fork, after which all must be reported again. */
u32 channel_process(void);

/*
 * False if cordon has gone, the library has stood aside, or the lock cannot be had. The last is
 * counted as a loss.
 */
bool channel_lock(void);
void channel_unlock(void);
/* For when the holder of the private lock may be gone: after a fork, and as a thread exits. */
void channel_reset_lock(void);
void channel_abandon_lock(void);

/* Needs the lock. Waits for room, for as long as cordon is reading. */
bool channel_write(struct lock_event event, const void *payload, size_t size);
/* Locks, writes and unlocks. It uses no table, so it is safe in the child of any kind of fork. */
void channel_send(struct lock_event event, const void *payload, size_t size);
/* Wakes cordon, which otherwise reads four times a second. */
void channel_wake_reader(void);
void channel_count_loss(void);
/* Whether this process runs in its parent's memory, and so with its parent's copy of the library. */
bool is_vfork_child(void);
