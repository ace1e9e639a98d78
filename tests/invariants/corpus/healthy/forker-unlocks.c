/*
 * In the child of a fork, a mutex names the parent's thread. That thread lives on, and unlocks it.
 * Shows: has held since before the fork
 */
#include "../corpus.h"

static MUTEX(state);

static void work(void)
{
	OK(pthread_mutex_lock(&state));
	OK(pthread_mutex_unlock(&state));
}

int main(int argc, char **argv)
{
	OK(pthread_mutex_lock(&state));
	if (fork() == 0) {
		pthread_t worker = start(work);

		ready();
		sleep(atoi(argv[1]));
		OK(pthread_mutex_unlock(&state));
		return pthread_join(worker, NULL);
	}
	OK(pthread_mutex_unlock(&state));
	wait(NULL);
}
