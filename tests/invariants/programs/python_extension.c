/* Loaded with ctypes.PyDLL, which keeps the interpreter's lock during a call, as an extension does. */
#include <pthread.h>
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
