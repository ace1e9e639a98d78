/*
 * go_host LIBRARY idle|hung: loads a Go library, and starts its pool of goroutines. Then it waits for
 * a signal, or calls a Go function that never returns while a second thread waits to join it.
 */
#include <dlfcn.h>
#include <string.h>

#include "../corpus/corpus.h"

static void *library;

static void *call(void *name)
{
	void (*function)(void) = dlsym(library, name);

	function();
	return NULL;
}

int main(int count, char **arguments)
{
	pthread_t thread;

	library = dlopen(arguments[1], RTLD_NOW);
	OK(!library);
	call("startPool");
	ready();
	while (strcmp(arguments[2], "idle") == 0)
		pause();
	OK(pthread_create(&thread, NULL, call, "awaitResult"));
	return pthread_join(thread, NULL);
}
