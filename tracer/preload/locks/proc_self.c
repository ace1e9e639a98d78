// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "proc_self.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#define PROGRAM_LINK "/proc/self/exe"
/* A folder's links to itself, besides those from the folders in it. */
#define OWN_LINKS 2
/* A list of groups can make the status longer than any buffer. */
#define PIECE_BYTES 512

static int open_to_read(const char *path)
{
	return SYSTEM_CALL(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

u64 status_number(const char *key)
{
	int file = open_to_read("/proc/self/status");
	const char *rest = key; /* what this line has yet to match, or NULL if it is another */
	char piece[PIECE_BYTES];
	u64 number = 0;
	long size;

	if (file < 0)
		return 0;
	while ((size = SYSTEM_CALL(SYS_read, file, piece, sizeof(piece))) > 0) {
		for (const char *next = piece; next < piece + size; next++) {
			if (*next == '\n')
				rest = key;
			else if (rest && *rest)
				rest = *rest == *next ? rest + 1 : NULL;
			else if (rest && *next >= '0' && *next <= '9')
				number = number * 10 + *next - '0';
		}
	}
	SYSTEM_CALL(SYS_close, file);
	return number;
}

u32 count_threads(void)
{
	struct stat folder;

	if (SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &folder, 0) < 0)
		return 0;
	return folder.st_nlink - OWN_LINKS;
}

/* Gives the size, or `room` if the file does not fit. */
static long read_file(const char *path, char *text, long room)
{
	int file = open_to_read(path);
	long size = 0, more;

	if (file < 0)
		return file;
	while ((more = SYSTEM_CALL(SYS_read, file, text + size, room - size)) > 0)
		size += more;
	SYSTEM_CALL(SYS_close, file);
	return size;
}

char **read_strings(const char *path)
{
	long room = PAGE_BYTES, size;
	char *text;

	do {
		room *= 4;
		text = reserve(room);
		size = text ? read_file(path, text, room) : -ENOMEM;
	} while (size == room);

	char **strings = size < 0 ? NULL : reserve((size + 1) * sizeof(*strings)), **next = strings;

	for (char *string = text; strings && string < text + size; string += strlen(string) + 1)
		*next++ = string;
	return strings;
}

static char path[PATH_MAX];

static bool read_program_link(void)
{
	return SYSTEM_CALL(SYS_readlinkat, AT_FDCWD, PROGRAM_LINK, path, sizeof(path) - 1) > 0;
}

const char *program_path(void)
{
	struct stat file;

	/* The file may have been deleted, or never have had a name. */
	if (!read_program_link() || SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, path, &file, 0) < 0)
		return PROGRAM_LINK;
	return path;
}

const char *program_name(void)
{
	if (!read_program_link())
		SYSTEM_CALL(SYS_prctl, PR_GET_NAME, path);
	return path;
}

/* Not by getenv, which a program such as bash replaces with one that cannot run yet. */
char *find_variable(char **variables, const char *prefix)
{
	char *value = NULL;

	for (char **entry = variables; entry && *entry; entry++)
		if (!strncmp(*entry, prefix, strlen(prefix)))
			value = *entry + strlen(prefix);
	return value;
}
