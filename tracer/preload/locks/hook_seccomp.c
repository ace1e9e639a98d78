// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The hooks on entering a sandbox, in which one of the library's system calls might kill the program.
 * The C library has no wrapper for seccomp, so libseccomp and others reach it through `syscall`.
 */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>

#include "aside.h"
#include "channel.h"
#include "proc_self.h"
#include "real.h"
#include "seccomp_filter.h"
#include "thread.h"

#define MAX_ERROR_NUMBER 4095
#define TEXT_OF(macro) QUOTED(macro)
#define QUOTED(words) #words

/* The environment may be the parent's, whose other children must still find cordon. */
static void before_sandbox_in_vfork_child(const struct sock_fprog *filter)
{
	/* Before Linux 5.9, a new program cannot tell a second filter from the first. */
	if (status_number("Seccomp:") && !status_number("Seccomp_filters:"))
		channel_hide_from_new_programs();
	if (!filter || !filter_allows_library(filter))
		stand_aside_until_exec();
}

/* `filter` is NULL for strict mode. */
static void before_sandbox(const struct sock_fprog *filter)
{
	if (is_aside_until_exec)
		return;
	if (is_vfork_child()) {
		before_sandbox_in_vfork_child(filter);
		return;
	}
	/* Another library's constructor may come before this one's. */
	if (!current)
		thread_begin();
	if (!channel)
		return;
	channel_hide_from_new_programs();
	if (!filter || !filter_allows_library(filter))
		stand_aside(ASIDE_FOR_SECCOMP);
}

/* Programs find out what the kernel supports by calls that must fail, which change nothing. */
static void before_filter(const struct sock_fprog *filter)
{
	if (filter && filter->len && filter->filter)
		before_sandbox(filter);
}

static void before_prctl(int option, long mode, long filter)
{
	if (option == PR_SET_SECCOMP && mode == SECCOMP_MODE_STRICT)
		before_sandbox(NULL);
	if (option == PR_SET_SECCOMP && mode == SECCOMP_MODE_FILTER)
		before_filter((const void *)filter);
}

static void before_seccomp(u32 operation, u32 flags, long filter)
{
	if (operation == SECCOMP_SET_MODE_STRICT && !flags && !filter)
		before_sandbox(NULL);
	if (operation == SECCOMP_SET_MODE_FILTER)
		before_filter((const void *)filter);
}

static long with_errno(long result)
{
	if (result >= 0 || result < -MAX_ERROR_NUMBER)
		return result;
	errno = -result;
	return -1;
}

EXPORT int prctl(int option, ...)
{
	long values[4];
	va_list rest;

	va_start(rest, option);
	for (size_t i = 0; i < LENGTH(values); i++)
		values[i] = va_arg(rest, long);
	va_end(rest);

	before_prctl(option, values[0], values[1]);
	if (LOAD(is_resolved))
		return real.prctl(option, values[0], values[1], values[2], values[3]);
	return with_errno(SYSTEM_CALL(SYS_prctl, option, values[0], values[1], values[2], values[3]));
}

__attribute__((used)) long checked_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if ((int)number == SYS_prctl)
		before_prctl(a, b, c);
	if ((int)number == SYS_seccomp)
		before_seccomp(a, b, c);
	return with_errno(system_call(number, a, b, c, d, e, f));
}

/* Other calls go on by a jump, which leaves no frame: many runtimes wait for their locks in here. */
EXPORT __attribute__((naked)) long syscall(long number, ...)
{
	// clang-format off
	__asm__("cmp $" TEXT_OF(SYS_seccomp) ", %edi\n"
		"je checked_syscall\n"
		"cmp $" TEXT_OF(SYS_prctl) ", %edi\n"
		"je checked_syscall\n"
		"mov real_syscall(%rip), %r11\n"
		"test %r11, %r11\n"
		"jz checked_syscall\n"
		"jmp *%r11");
	// clang-format on
}
