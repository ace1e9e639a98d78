/* Workers wait for work with no timeout, while the thread that hands it out sleeps. */
#include <stdbool.h>

#include "../corpus.h"

static MUTEX(queue);
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static bool is_closed;

static void work(void)
{
	OK(pthread_mutex_lock(&queue));
	while (!is_closed)
		OK(pthread_cond_wait(&has_work, &queue));
	OK(pthread_mutex_unlock(&queue));
}

int main(int argc, char **argv)
{
	pthread_t workers[4];

	for (int i = 0; i < 4; i++)
		workers[i] = start(work);
	ready();
	sleep(atoi(argv[1]));

	OK(pthread_mutex_lock(&queue));
	is_closed = true;
	OK(pthread_cond_broadcast(&has_work));
	OK(pthread_mutex_unlock(&queue));
	for (int i = 0; i < 4; i++)
		OK(pthread_join(workers[i], NULL));
}
