/*
 * One thread forks while another holds a mutex, which the child then needs.
 * Shows: mutex `logger`, which the parent's thread
 */
#include "../corpus.h"

static MUTEX(logger);

static void write_log(void)
{
	OK(pthread_mutex_lock(&logger));
	meet();
	meet();
	OK(pthread_mutex_unlock(&logger));
	beat();
}

int main(void)
{
	start(write_log);
	meet();
	if (fork() == 0)
		return pthread_mutex_lock(&logger);
	meet();
	ready();
	wait(NULL);
}
