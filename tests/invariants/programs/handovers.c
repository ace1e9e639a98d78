/*
 * Usage: handovers HOW
 *
 * The main thread makes a lock, and is the first to take it, before the list's. Another thread takes
 * the two in the opposite order. Unless HOW is `none`, that thread could have reached the lock by then,
 * or by the time that the order is repeated.
 */
#include <semaphore.h>
#include <string.h>

#include "../corpus/corpus.h"

static MUTEX(list);
static pthread_mutex_t global, *item;

static void make(void)
{
	item = malloc(sizeof(*item));
	OK(pthread_mutex_init(item, NULL));
}

static void visit(void)
{
	nest(&list, item);
}

static void idle(void)
{
}

int main(int argc, char **argv)
{
	struct timespec past = {};
	pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
	pthread_barrier_t barrier;
	sem_t semaphore;
	MUTEX(queue);

	assert(argc == 2);
#define IS(how) !strcmp(argv[1], how)
	OK(sem_init(&semaphore, 0, 0));
	OK(pthread_barrier_init(&barrier, NULL, 1));
	if (IS("condition"))
		OK(pthread_mutex_lock(&queue));
	make();

	if (IS("thread"))
		in_thread(idle);
	else if (IS("unlock"))
		OK(pthread_mutex_lock(&queue) || pthread_mutex_unlock(&queue));
	else if (IS("condition"))
		assert(pthread_cond_timedwait(&condition, &queue, &past) == ETIMEDOUT);
	else if (IS("semaphore"))
		OK(sem_post(&semaphore));
	else if (IS("barrier"))
		assert(pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD);
	else if (IS("made-elsewhere"))
		in_thread(make);
	else if (IS("global"))
		OK(pthread_mutex_init(item = &global, NULL));
	else if (IS("repeated"))
		nest(item, &list);
	else
		assert(IS("none"));

	nest(item, &list);
	if (IS("condition"))
		OK(pthread_mutex_unlock(&queue));
	in_thread(visit);
}
