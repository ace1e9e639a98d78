// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "thread_exit.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "aside.h"
#include "cfi.h"
#include "channel.h"
#include "lock_ids.h"
#include "misuse.h"
#include "proc_self.h"
#include "real.h"

/* Registers a destructor of the calling thread. Since glibc 2.18. */
int __cxa_thread_atexit_impl(void (*)(void *), void *, void *library) __attribute__((weak));

struct span {
	void *start;
	size_t size;
};

static bool is_process_exiting;
static __thread bool owes_destructor;
/* The process whose main thread has called pthread_exit. */
static u32 main_ended_in;

static void note_process_exit(void *unused)
{
	STORE(is_process_exiting, true);
}

/*
 * No hook sees a return from main. But exit runs its caller's destructors before any atexit handler,
 * and nothing else runs the main thread's.
 */
static void register_destructor(void)
{
	if (__cxa_thread_atexit_impl)
		__cxa_thread_atexit_impl(note_process_exit, NULL, &is_process_exiting);
}

/* Registering calls calloc. If that is the program's own, its constructors have yet to set it up. */
void watch_for_process_exit(void)
{
	if (is_in_same_file(dlsym(RTLD_DEFAULT, "calloc"), &is_process_exiting))
		register_destructor();
	else
		owes_destructor = true;
}

/* The C library is about to call calloc itself. */
void before_new_thread(void)
{
	if (owes_destructor && !LOAD(is_aside)) {
		owes_destructor = false;
		register_destructor();
	}
}

EXPORT void exit(int status)
{
	note_process_exit(NULL);
	have_real();
	real.exit(status);
	__builtin_unreachable();
}

/* With its thread-local variables. */
static struct span own_stack(void)
{
	struct span stack = {};
	pthread_attr_t attributes;

	if (!pthread_getattr_np(pthread_self(), &attributes)) {
		pthread_attr_getstack(&attributes, &stack.start, &stack.size);
		pthread_attr_destroy(&attributes);
	}
	return stack;
}

static bool will_another_thread_run(void)
{
	u32 ended = main_ended_in == channel_process();

	return !LOAD(is_process_exiting) && count_threads() != 1 + ended;
}

static enum departure departure_from(const struct hold *hold)
{
	/* The second is true of any address in the image of a program or library. */
	if (is_process_shared(hold->lock, hold->type) || cfi_rule((u64)hold->lock + 1).is_in_file)
		return LEFT_GLOBAL_BY_EXIT;
	return LEFT_BY_EXIT;
}

static void report_holds(struct thread *thread, struct span stack)
{
	bool is_outlived = will_another_thread_run();

	for (struct hold *hold = thread->held; hold < thread->held + thread->depth; hold++) {
		bool is_own = (size_t)(hold->lock - stack.start) < stack.size;

		if (hold->flags & (HOLD_ROBUST | HOLD_INHERITED) || find_hold(thread, hold->lock) != hold)
			continue;
		/* The library may never have seen its memory go. */
		if (is_own || !is_mapped(hold->lock))
			continue;
		if (!is_outlived && !is_process_shared(hold->lock, hold->type))
			continue;
		/* So that cordon hears if it is freed. */
		if (channel_lock()) {
			lock_ids_register(hold->lock, &hold->generation);
			channel_unlock();
		}
		report_abandoned(thread, hold, departure_from(hold));
	}
}

void check_thread_exit(struct thread *thread)
{
	struct span stack = thread->depth || lock_ids_exist() ? own_stack() : (struct span){};

	if (thread->depth)
		report_holds(thread, stack);
	if (stack.size)
		retire_locks(stack.start, stack.size);
	if (thread->tid == SYSTEM_CALL(SYS_getpid))
		main_ended_in = channel_process();
}
