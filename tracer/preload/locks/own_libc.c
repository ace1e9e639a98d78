// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The library's own copies of the functions that sanitizers intercept. A sanitizer would take the
 * library's memory for the program's, and its interceptors crash while it is starting. The program
 * sees none of these. `used` keeps them for the calls that the compiler adds.
 */
#include "real.h"

#define OWN __attribute__((used))
/* Keeps the compiler from turning a loop into a call of the function that it is in. */
#define OPAQUE(value) __asm__("" : "+r"(value))

typedef u64 unaligned_word __attribute__((aligned(1), may_alias));

OWN void *memmove(void *to, const void *from, size_t size)
{
	char *target = to;
	const char *source = from;
	size_t done = 0;

	if ((size_t)(target - source) < size) {
		while (size--) {
			OPAQUE(size);
			target[size] = source[size];
		}
		return to;
	}
	for (; done + sizeof(u64) <= size; done += sizeof(u64)) {
		OPAQUE(done);
		*(unaligned_word *)(target + done) = *(const unaligned_word *)(source + done);
	}
	for (; done < size; done++) {
		OPAQUE(done);
		target[done] = source[done];
	}
	return to;
}

OWN void *memcpy(void *to, const void *from, size_t size) __attribute__((alias("memmove")));

OWN void *memset(void *memory, int value, size_t size)
{
	void *next = memory;

	__asm__ volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(value) : "memory");
	return memory;
}

OWN int memcmp(const void *left, const void *right, size_t size)
{
	const u8 *a = left, *b = right;
	size_t same = 0;

	while (same + sizeof(u64) <= size &&
	       *(const unaligned_word *)(a + same) == *(const unaligned_word *)(b + same))
		same += sizeof(u64);
	for (; same < size; same++)
		if (a[same] != b[same])
			return a[same] - b[same];
	return 0;
}

OWN void *memchr(const void *memory, int value, size_t size)
{
	for (const u8 *next = memory; size--; next++) {
		OPAQUE(next);
		if (*next == (u8)value)
			return (void *)next;
	}
	return NULL;
}

OWN void *memrchr(const void *memory, int value, size_t size)
{
	while (size--)
		if (((const u8 *)memory)[size] == (u8)value)
			return (u8 *)memory + size;
	return NULL;
}

OWN size_t strlen(const char *text)
{
	size_t length = 0;

	for (; text[length]; length++)
		OPAQUE(length);
	return length;
}

OWN size_t strnlen(const char *text, size_t most)
{
	const char *end = memchr(text, 0, most);

	return end ? (size_t)(end - text) : most;
}

OWN int strncmp(const char *a, const char *b, size_t most)
{
	for (; most; a++, b++, most--)
		if (*a != *b || !*a)
			return (u8)*a - (u8)*b;
	return 0;
}

OWN int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (LIKELY(real.clock_gettime))
		return real.clock_gettime(clock, now);
	return SYSTEM_CALL(SYS_clock_gettime, clock, now) ? -1 : 0;
}
