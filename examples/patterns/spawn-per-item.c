/* Adds up the lengths of some files' names, without their folders. */
#define TIMES 300
#include "example.h"

#include <string.h>

static long name_length(const char *path)
{
	char command[128], name[64];

	snprintf(command, sizeof(command), "exec basename %s", path);
	FILE *output = popen(command, "r");
	if (!output || !fgets(name, sizeof(name), output))
		errx(1, "no output from %s", command);
	CHECK(pclose(output));
	return strcspn(name, "\n");
}

static long name_length_in_process(const char *path)
{
	return strlen(basename(path));
}

static long add_lengths(long times, long (*length_of)(const char *))
{
	char path[64];
	long sum = 0;

	for (long i = 0; i < times; i++) {
		snprintf(path, sizeof(path), "tree/%ld", i);
		sum += length_of(path);
	}
	return sum;
}

long slow(long times)
{
	return add_lengths(times, name_length);
}

long fixed(long times)
{
	return add_lengths(times, name_length_in_process);
}
