/* Loaded with ctypes.PyDLL, which keeps the interpreter's lock during a call, as an extension does. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t registry = PTHREAD_MUTEX_INITIALIZER;

void call_with_registry(void (*callback)(void))
{
	pthread_mutex_lock(&registry);
	callback();
	pthread_mutex_unlock(&registry);
}

void long_call(unsigned seconds)
{
	sleep(seconds);
}

/* Laid out as the end of the interpreter's lock is, but with nothing to read before it. */
int wait_at_start_of_page(void)
{
	char *pages = mmap(NULL, 2 * getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct {
		pthread_cond_t condition;
		pthread_mutex_t mutex;
	} *pair = (void *)(pages + getpagesize());

	mprotect(pair, sizeof(*pair), PROT_READ | PROT_WRITE);
	pthread_mutex_lock(&pair->mutex);
	int result = pthread_cond_timedwait(&pair->condition, &pair->mutex, &(struct timespec){});

	pthread_mutex_unlock(&pair->mutex);
	return result;
}
