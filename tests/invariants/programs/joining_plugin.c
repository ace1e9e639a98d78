/* A library whose constructor waits for a thread that looks up a symbol. */
#include <dlfcn.h>

#include "../corpus/corpus.h"

static void find_hooks(void)
{
	assert(!dlsym(RTLD_DEFAULT, "no_such_hook"));
}

__attribute__((constructor)) static void at_load(void)
{
	in_thread(find_hooks);
}
