// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "other_checkers.h"

#include <link.h>

#include "channel.h"
#include "proc_self.h"

#define PRELOAD_PREFIX "LD_PRELOAD="
#define OWN_NAME "/libcordon-locks"
/* ASan otherwise refuses to start behind another library. */
#define ASAN_OPTION "verify_asan_link_order=0"

#define WEAK __attribute__((weak))

void __tsan_init(void) WEAK;
void __msan_init(void) WEAK;
void __asan_init(void) WEAK;
int __sanitizer_get_ownership(const void *block) WEAK;
extern struct r_debug _r_debug WEAK;

static bool contains(const char *text, size_t size, const char *part)
{
	for (size_t i = 0; i + strlen(part) <= size; i++)
		if (!strncmp(text + i, part, strlen(part)))
			return true;
	return false;
}

static bool variable_has(char **variables, const char *prefix, const char *part)
{
	const char *value = find_variable(variables, prefix);

	return value && contains(value, strlen(value), part);
}

/* The program's file is first in the loader's list, and its dynamic section follows its code. */
static bool is_in_program(const void *function)
{
	const struct link_map *program = &_r_debug ? _r_debug.r_map : NULL;

	return program && (u64)function >= program->l_addr && function < (void *)program->l_ld;
}

/* A sanitizer that GCC links statically exports only its hooks. No other has both of these. */
static bool has_tsan(void)
{
	return __tsan_init || (is_in_program(pthread_spin_trylock) && is_in_program(pthread_barrier_wait));
}

bool find_other_checker(enum aside_reason *reason)
{
	extern char **environ;

	if (has_tsan())
		*reason = ASIDE_FOR_TSAN;
	else if (__msan_init)
		*reason = ASIDE_FOR_MSAN;
	else if (variable_has(environ, PRELOAD_PREFIX, "/vgpreload_core"))
		*reason = ASIDE_FOR_VALGRIND;
	else
		return false;
	return true;
}

bool may_ask_size(const void *block)
{
	return !__asan_init || !__sanitizer_get_ownership || __sanitizer_get_ownership(block);
}

/* Takes the library out of a list of preloads. False if it was not in it. */
static bool remove_self(char *list)
{
	char *kept = list, *item = list;

	while (*item) {
		size_t size = 0;

		while (item[size] && item[size] != ':' && item[size] != ' ')
			size++;
		size += item[size] != 0;
		if (!contains(item, size, OWN_NAME)) {
			memmove(kept, item, size);
			kept += size;
		}
		item += size;
	}
	*kept = 0;
	return kept != item;
}

/* The C library has no arguments or environment yet. Returns only if it fails. */
static void start_again_alone(char **variables, enum aside_reason reason)
{
	char **arguments = read_strings("/proc/self/cmdline");
	char *preloads = find_variable(variables, PRELOAD_PREFIX);

	if (!arguments || !preloads || !remove_self(preloads))
		return;
	if (channel_open(variables))
		channel_register_aside(reason);
	SYSTEM_CALL(SYS_execve, program_path(), arguments, variables);
}

static const char *asan_defaults(void)
{
	return ASAN_OPTION;
}

/* cordon puts the option in the environment too, but scripts often set that afresh. */
EXPORT const char *__asan_default_options(void) __attribute__((alias("asan_defaults")));

void leave_if_in_the_way(void)
{
	static bool has_looked;
	bool hides_tsan = __tsan_init && !is_in_program(__tsan_init);
	bool may_upset_asan =
		__asan_init && !is_in_program(__asan_init) && is_in_program(__asan_default_options);

	if ((!hides_tsan && !may_upset_asan) || !SWAP_IF(has_looked, false, true))
		return;

	char **variables = read_strings("/proc/self/environ");

	if (variables && (hides_tsan || !variable_has(variables, "ASAN_OPTIONS=", ASAN_OPTION)))
		start_again_alone(variables, hides_tsan ? ASIDE_FOR_TSAN : ASIDE_FOR_ASAN);
}

/* A shared sanitizer asks for these first of all. ASan asks for LSan's too. */
static const char *no_defaults(void)
{
	leave_if_in_the_way();
	return "";
}

EXPORT const char *__tsan_default_options(void) __attribute__((alias("no_defaults")));
EXPORT const char *__lsan_default_options(void) __attribute__((alias("no_defaults")));
