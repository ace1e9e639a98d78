/* A child is killed as it holds a mutex in shared memory, which its parent then needs. */
#include <signal.h>

#include "../corpus/corpus.h"

int main(void)
{
	pthread_mutex_t *mutex =
		mmap(NULL, sizeof(*mutex), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
	OK(pthread_mutex_init(mutex, &attributes));
	if (fork() == 0) {
		OK(pthread_mutex_lock(mutex));
		raise(SIGKILL);
	}
	wait(NULL);
	start_heartbeat();
	ready();
	OK(pthread_mutex_lock(mutex));
}
