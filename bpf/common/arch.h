/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* All that the programs assume of the processor: x86-64. */
#pragma once

#include "kernel.h"

#define PAGE_BYTES 4096

/* In thread_info.status, during a 32-bit call. */
#define TS_COMPAT 0x2
#define ABI_I386 1

struct pt_regs {
	unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	unsigned long orig_ax, ip, cs, flags, sp, ss;
};

/* x86 keeps stores in order, and loads too, so only the compiler needs restraining. */
#define memory_barrier() asm volatile("" ::: "memory")

#define INSTRUCTION_POINTER(regs) ((regs)->ip)
#define STACK_POINTER(regs) ((regs)->sp)
#define FRAME_POINTER(regs) ((regs)->bp)
/* Where the C library keeps what it knows of a thread. pthread_self() gives the same. */
#define THREAD_POINTER(task) ((task)->thread.fsbase)
/* Negative if the thread entered the kernel otherwise than by a system call. */
#define SYSCALL_NUMBER(regs) ((long)(regs)->orig_ax)
#define IS_FROM_USER_MODE(regs) ((regs)->cs == 0x33 || (regs)->cs == 0x23)
/* A thread's user registers are saved at the top of this. A kernel built with KASAN has a larger one. */
#define KERNEL_STACK_BYTES 16384

#define FUNCTION_ARG1(regs) ((regs)->di)
#define FUNCTION_ARG2(regs) ((regs)->si)
#define FUNCTION_ARG3(regs) ((regs)->dx)
#define FUNCTION_ARG4(regs) ((regs)->cx)
#define FUNCTION_ARG5(regs) ((regs)->r8)
#define FUNCTION_ARG6(regs) ((regs)->r9)
#define FUNCTION_RESULT(regs) ((regs)->ax)

/* The same number at a function's entry and at its return, and unique among calls in progress. */
#define FRAME_AT_ENTRY(regs) ((regs)->sp + 8)
#define FRAME_AT_RETURN(regs) ((regs)->sp)

/* The kernel's image lies above this, and then modules: at the second address, or at a gap from its code. */
#define IS_STATIC_ADDRESS(address) ((address) >= 0xffffffff80000000)
#define IS_MODULE_ADDRESS(address, kernel_code)                                                              \
	((address) >= 0xffffffffc0000000 || (address) > (kernel_code) + (256 << 20))

/* The ABI is decided call by call: a 64-bit program may use `int 0x80`. */
static __always_inline u16 syscall_id(struct task_struct *task, long number)
{
	u32 id = (u32)number < SYSCALL_NR_INVALID ? (u32)number : SYSCALL_NR_INVALID;

	return task->thread_info.status & TS_COMPAT ? id | ABI_I386 << SYSCALL_NR_BITS : id;
}

static __always_inline void syscall_args(const volatile struct pt_regs *regs, u16 id, u64 args[6])
{
	if (id >> SYSCALL_NR_BITS == ABI_I386) {
		args[0] = (u32)regs->bx;
		args[1] = (u32)regs->cx;
		args[2] = (u32)regs->dx;
		args[3] = (u32)regs->si;
		args[4] = (u32)regs->di;
		args[5] = (u32)regs->bp;
	} else {
		args[0] = regs->di;
		args[1] = regs->si;
		args[2] = regs->dx;
		args[3] = regs->r10;
		args[4] = regs->r8;
		args[5] = regs->r9;
	}
}
