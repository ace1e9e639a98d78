/*
 * A thread gives up on a mutex, whose holder waits to hear from it.
 * Shows: mutex `device`, which thread
 */
#include <semaphore.h>

#include "../corpus.h"

static MUTEX(device);
static sem_t has_tried;
static int seconds;

static void try_device(void)
{
	struct timespec deadline = after_ms(CLOCK_REALTIME, seconds * 1000);

	assert(pthread_mutex_timedlock(&device, &deadline) == ETIMEDOUT);
	OK(sem_post(&has_tried));
}

int main(int argc, char **argv)
{
	seconds = atoi(argv[1]);
	OK(sem_init(&has_tried, 0, 0));
	OK(pthread_mutex_lock(&device));
	start(try_device);
	ready();
	OK(sem_wait(&has_tried));
	OK(pthread_mutex_unlock(&device));
}
