/* The native method of JavaWaits.java. */
#include "../corpus/corpus.h"

static pthread_mutex_t native_lock = PTHREAD_MUTEX_INITIALIZER;

void Java_JavaWaits_lockNative(void)
{
	OK(pthread_mutex_lock(&native_lock));
}
