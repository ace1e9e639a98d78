/*
 * Reads calls from stdin, each a number and six arguments in hex, and makes them all behind a seccomp
 * filter that refuses every one. So strace decodes them, and none has any effect.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_CALLS 20000
#define WORDS 7

static unsigned long calls[MAX_CALLS * WORDS];

int main(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog filter = {sizeof(rules) / sizeof(*rules), rules};
	int words = 0;

	while (words < MAX_CALLS * WORDS && scanf("%lx", &calls[words]) == 1)
		words++;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		return 1;
	for (unsigned long *call = calls; call < calls + words; call += WORDS)
		syscall(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
	_exit(0);
}
