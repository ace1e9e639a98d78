/*
 * A library's constructor runs under the loader's lock, and joins a thread that needs it.
 * Shows: waits for the loader's lock, which thread
 */
#include <dlfcn.h>

#include "../corpus.h"

int main(void)
{
	start_heartbeat();
	ready();
	return !dlopen("$ORIGIN/../../joining_plugin.so", RTLD_NOW);
}
