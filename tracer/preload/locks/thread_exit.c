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

/* Every glibc's descriptor of a thread is at least this long, and has the stack's bounds in this part. */
#define DESCRIPTOR_BYTES 2048
/* The rest of the descriptor, and what the alignment of thread-local variables leaves above it. */
#define MAX_PADDING_BYTES (64 << 10)
/* The usual limit. Whatever the limit is, the kernel places no mapping this close below the top. */
#define MAIN_STACK_BYTES (8 << 20)

extern void *__libc_stack_end __attribute__((weak, visibility("default")));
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

/*
 * With its thread-local variables. pthread_getattr_np allocates, which would give the thread an arena
 * of 64 MiB. But glibc's descriptor of a thread lies at the top of its stack, and has the stack's start
 * and size side by side. No other two of its words span both this frame and the descriptor.
 */
static struct span own_stack(void)
{
	const u64 *words = thread_pointer();
	u64 frame = (u64)THIS_FRAME, main_top = &__libc_stack_end ? (u64)__libc_stack_end : 0;

	for (size_t i = 0; i + 1 < DESCRIPTOR_BYTES / sizeof(*words); i++) {
		u64 start = words[i], size = words[i + 1];
		bool ends_at_descriptor = start + size - ((u64)words + DESCRIPTOR_BYTES) < MAX_PADDING_BYTES;

		if (ends_at_descriptor && start >= PAGE_BYTES && size < frame && frame - start < size)
			return (struct span){(void *)start, size};
	}
	if (main_top - frame < MAIN_STACK_BYTES)
		return (struct span){(void *)(main_top - MAIN_STACK_BYTES), MAIN_STACK_BYTES};
	return (struct span){};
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
		if (is_own || !is_readable(hold->lock))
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
