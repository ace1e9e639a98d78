/*
 * Two processes take two mutexes of a shared file in opposite orders.
 * Shows: 2 threads wait for one another
 */
#include "../corpus.h"

int main(void)
{
	int file = fileno(tmpfile()), own;
	pthread_mutexattr_t attributes;
	struct {
		pthread_mutex_t mutexes[2];
		pthread_barrier_t both_hold;
	} *shared;
	pthread_barrierattr_t barrier_attributes;

	OK(ftruncate(file, sizeof(*shared)));
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
	for (int i = 0; i < 2; i++)
		OK(pthread_mutex_init(&shared->mutexes[i], &attributes));
	OK(pthread_barrierattr_init(&barrier_attributes));
	OK(pthread_barrierattr_setpshared(&barrier_attributes, PTHREAD_PROCESS_SHARED));
	OK(pthread_barrier_init(&shared->both_hold, &barrier_attributes, 2));

	ready();
	own = fork() == 0;
	start_heartbeat();
	OK(pthread_mutex_lock(&shared->mutexes[own]));
	pthread_barrier_wait(&shared->both_hold);
	OK(pthread_mutex_lock(&shared->mutexes[!own]));
}
