/*
 * One thread prints as it lists the libraries. Another lists them with the stream locked.
 * Shows: the lock of `stderr`, which thread
 * Shows: the loader's lock on its list of libraries, which thread
 */
#include <link.h>

#include "../corpus.h"

static int print_library(struct dl_phdr_info *library, size_t size, void *unused)
{
	(void)size, (void)unused;
	meet();
	return fputs(library->dlpi_name, stderr);
}

static void list_libraries(void)
{
	dl_iterate_phdr(print_library, NULL);
}

int main(void)
{
	start_heartbeat();
	flockfile(stderr);
	start(list_libraries);
	meet();
	ready();
	list_libraries();
}
