/* A program's own futex, with the very words of a mutex that its waiter holds. */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "../corpus.h"

static struct {
	int word, depth, owner, users, rest[6];
} lookalike = {.word = 2, .users = 1};

static void await_change(void)
{
	lookalike.owner = syscall(SYS_gettid);
	while (__atomic_load_n(&lookalike.word, __ATOMIC_SEQ_CST) == 2)
		syscall(SYS_futex, &lookalike.word, FUTEX_WAIT_PRIVATE, 2, NULL);
}

int main(int argc, char **argv)
{
	pthread_t waiter = start(await_change);

	ready();
	sleep(atoi(argv[1]));
	__atomic_store_n(&lookalike.word, 0, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, &lookalike.word, FUTEX_WAKE_PRIVATE, 1);
	OK(pthread_join(waiter, NULL));
}
