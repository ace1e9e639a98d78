/* Appends records to a journal, which must be on the disk when the program ends. */
#define TIMES 2000
#include "example.h"

static void append_record(int fd, long number)
{
	CHECK(write(fd, &number, sizeof(number)));
	CHECK(fdatasync(fd));
}

long slow(long times)
{
	int fd = create("output");

	for (long i = 0; i < times; i++)
		append_record(fd, i);
	return size_of("output");
}

long fixed(long times)
{
	FILE *journal = fdopen(create("output"), "w");

	for (long i = 0; i < times; i++)
		fwrite(&i, sizeof(i), 1, journal);
	CHECK(fflush(journal));
	CHECK(fdatasync(fileno(journal)));
	return size_of("output");
}
