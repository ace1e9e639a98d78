/* Prints "ready" and its pid, and then stalls in the way that its argument names. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The tests end it sooner. */
#define LONGEST_SECONDS 150

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t semaphore;

static void *wait_for_lock(void *unused)
{
	pthread_mutex_lock(&lock);
	return NULL;
}

static void *wait_for_work(void *unused)
{
	sem_wait(&semaphore);
	return NULL;
}

static void finish(int signal)
{
	_exit(0);
}

static void carry_on(int signal)
{
}

int main(int count, char **words)
{
	const char *way = count > 1 ? words[1] : "";
	pthread_t thread;

	sem_init(&semaphore, 0, 0);
	signal(SIGUSR1, finish);
	if (!strcmp(way, "past_sigterm"))
		signal(SIGTERM, carry_on);
	printf("ready %d\n", getpid());
	fflush(stdout);

	if (!strcmp(way, "behind_a_sleeper")) {
		pthread_mutex_lock(&lock);
		pthread_create(&thread, NULL, wait_for_lock, NULL);
		pthread_create(&thread, NULL, wait_for_lock, NULL);
		pthread_create(&thread, NULL, wait_for_work, NULL);
		sleep(LONGEST_SECONDS);
	} else if (!strcmp(way, "for_a_signal")) {
		wait_for_work(NULL);
	} else if (!strcmp(way, "past_sigterm")) {
		wait_for_lock(NULL);
		wait_for_lock(NULL);
	} else if (!strcmp(way, "in_a_loop")) {
		for (time_t start = time(NULL); time(NULL) < start + LONGEST_SECONDS;)
			continue;
	} else if (!strcmp(way, "in_a_lock")) {
		for (time_t start = time(NULL); time(NULL) < start + LONGEST_SECONDS;) {
			pthread_mutex_lock(&lock);
			pthread_mutex_unlock(&lock);
		}
	}
	return 0;
}
