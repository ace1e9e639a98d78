/*
 * Readers come and go, and always overlap, so a writer waits until they stop.
 * Shows: rwlock `table` to write, which
 */
#include "../corpus.h"

static RWLOCK(table);
static time_t end;

static void update(void)
{
	OK(pthread_rwlock_wrlock(&table));
	OK(pthread_rwlock_unlock(&table));
}

/* Each reader starts the next, and leaves once that one has come. */
static void read_and_hand_over(void)
{
	OK(pthread_rwlock_rdlock(&table));
	meet();
	usleep(20000);
	if (time(NULL) <= end) {
		OK(pthread_detach(start(read_and_hand_over)));
		meet();
	}
	OK(pthread_rwlock_unlock(&table));
}

int main(int argc, char **argv)
{
	end = time(NULL) + atoi(argv[1]);
	start(read_and_hand_over);
	meet();
	ready();
	update();
}
