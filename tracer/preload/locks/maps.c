// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "maps.h"

#include <fcntl.h>

#include "channel.h"

#define MAX_TEXT_BYTES (256 << 10)
#define MAX_RANGES 2048
/* The place of the x in "r-xp". */
#define EXECUTE_COLUMN 2

/*
 * The lines for code in files. They are kept, because a child must report them again and may have
 * no /proc.
 */
static char *text;
static size_t text_size;
static struct {
	u64 start, end;
} *ranges;
static u32 range_count, reported_in;
static bool is_stale;

/* Reads a number, and steps over the dash or space that ends it. */
static u64 hexadecimal(const char **cursor)
{
	u64 value = 0;

	for (char digit; (digit = *(*cursor)++) >= '0';)
		value = value << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10);
	return value;
}

static bool keep_line(const char *line, size_t size)
{
	const char *cursor = line;
	u64 start = hexadecimal(&cursor);
	u64 end = hexadecimal(&cursor);

	if (cursor[EXECUTE_COLUMN] != 'x' || !memchr(line, '/', size) || size > CHANNEL_PAYLOAD_BYTES ||
	    range_count == MAX_RANGES)
		return false;
	ranges[range_count].start = start;
	ranges[range_count++].end = end;
	return true;
}

bool maps_init(void)
{
	text = reserve(MAX_TEXT_BYTES);
	ranges = reserve(MAX_RANGES * sizeof(*ranges));
	return text && ranges;
}

/*
 * `text` holds the lines that are kept, and after them the start of a line that is not whole yet.
 */
void maps_read(void)
{
	int file = SYSTEM_CALL(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
	size_t end = 0;
	long size;

	is_stale = false;
	if (file < 0)
		return;
	text_size = range_count = reported_in = 0;
	while ((size = SYSTEM_CALL(SYS_read, file, text + end, MAX_TEXT_BYTES - end)) > 0) {
		char *line = text + text_size, *limit = text + end + size, *newline;

		for (; (newline = memchr(line, '\n', limit - line)); line = newline + 1) {
			if (keep_line(line, newline + 1 - line)) {
				memmove(text + text_size, line, newline + 1 - line);
				text_size += newline + 1 - line;
			}
		}
		memmove(text + text_size, line, limit - line);
		end = text_size + (limit - line);
	}
	SYSTEM_CALL(SYS_close, file);
}

bool maps_have(u64 address)
{
	for (u32 i = 0; i < range_count; i++)
		if (ranges[i].start <= address && address <= ranges[i].end)
			return true;
	return false;
}

void maps_expect(u64 address)
{
	if (!maps_have(address))
		is_stale = true;
}

void maps_invalidate(void)
{
	range_count = 0;
}

void maps_report(void)
{
	if (is_stale)
		maps_read();
	if (reported_in == channel_process())
		return;
	reported_in = channel_process();
	for (const char *part = text, *end = text + text_size; part < end;) {
		size_t most = end - part < CHANNEL_PAYLOAD_BYTES ? end - part : CHANNEL_PAYLOAD_BYTES;
		const char *newline = memrchr(part, '\n', most);

		if (!newline)
			return;
		channel_write((struct lock_event){.kind = LOCK_EVENT_MAPS}, part, newline + 1 - part);
		part = newline + 1;
	}
}
