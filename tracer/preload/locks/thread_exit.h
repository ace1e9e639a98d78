/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What a thread leaves behind as it exits. A lock that it still holds is reported only if another
 * thread could come to wait for it, and with the evidence for that, which cordon weighs.
 */
#pragma once

#include "thread.h"

/* For the main thread, as the library is loaded. */
void watch_for_process_exit(void);
void before_new_thread(void);
void check_thread_exit(struct thread *thread);
