// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The hooks on starting programs. Each exec is announced to cordon, which then expects the new
 * program to register. One that never does has run unchecked.
 */
#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

#include "aside.h"
#include "channel.h"
#include "real.h"
#include "thread.h"

#define THIS_PROCESS 0

static void announce(enum lock_event_kind kind, pid_t pid, const char *path)
{
	if (!channel || !pin())
		return;

	/*
	 * The child of vfork runs on its parent's thread, and must not set that up under its own
	 * id.
	 */
	struct thread *thread = current ? enter() : NULL;

	if (thread || !current)
		channel_send((struct lock_event){.kind = kind, .value = pid ?: SYSTEM_CALL(SYS_getpid)}, path,
			     path ? strnlen(path, PATH_MAX) : 0);
	if (thread)
		leave(thread);
	unpin();
}

#define ANNOUNCED(path, call)                                                                                \
	({                                                                                                   \
		have_real();                                                                                 \
		announce(LOCK_EVENT_EXEC, THIS_PROCESS, path);                                               \
		int result = call;                                                                           \
		announce(LOCK_EVENT_EXEC_FAILED, THIS_PROCESS, NULL);                                        \
		result;                                                                                      \
	})

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
	return ANNOUNCED(path, real.execve(path, arguments, environment));
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const environment[])
{
	return ANNOUNCED(name, real.execvpe(name, arguments, environment));
}

EXPORT int fexecve(int file, char *const arguments[], char *const environment[])
{
	return ANNOUNCED(arguments[0], real.fexecve(file, arguments, environment));
}

EXPORT int execv(const char *path, char *const arguments[])
{
	return execve(path, arguments, environ);
}

EXPORT int execvp(const char *name, char *const arguments[])
{
	return execvpe(name, arguments, environ);
}

static int exec_list(typeof(execve) exec, const char *path, const char *first, va_list rest,
		     bool has_environment)
{
	size_t count = 1;
	va_list counter;

	va_copy(counter, rest);
	for (const char *argument = first; argument; argument = va_arg(counter, char *))
		count++;
	va_end(counter);

	char *arguments[count];

	arguments[0] = (char *)first;
	for (size_t i = 1; i < count; i++)
		arguments[i] = va_arg(rest, char *);
	return exec(path, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define LIST_HOOK(name, exec, has_environment)                                                               \
	EXPORT int name(const char *path, const char *first, ...)                                            \
	{                                                                                                    \
		va_list rest;                                                                                \
		va_start(rest, first);                                                                       \
		int result = exec_list(exec, path, first, rest, has_environment);                            \
		va_end(rest);                                                                                \
		return result;                                                                               \
	}

LIST_HOOK(execl, execve, false)
LIST_HOOK(execle, execve, true)
LIST_HOOK(execlp, execvpe, false)

#define SPAWN_HOOK(name, spawn)                                                                              \
	EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,             \
			const posix_spawnattr_t *attributes, char *const arguments[],                        \
			char *const environment[])                                                           \
	{                                                                                                    \
		pid_t unwanted, *child = pid ?: &unwanted;                                                   \
		have_real();                                                                                 \
		int error = real.spawn(child, path, actions, attributes, arguments, environment);            \
		if (!error)                                                                                  \
			announce(LOCK_EVENT_SPAWNED, *child, path);                                          \
		return error;                                                                                \
	}

SPAWN_HOOK(posix_spawn, spawn)
SPAWN_HOOK(posix_spawnp, spawnp)
