/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the kernel says of this process. None of it needs the C library to have started. */
#pragma once

#include "common.h"

/* The number after a key such as "VmSize:" in /proc/self/status, or 0. */
u64 status_number(const char *key);
/* 0 if it is not known. A main thread that has exited still counts. */
u32 count_threads(void);
/* A file of strings, such as "/proc/self/environ", as a list that ends with NULL; or else NULL. */
char **read_strings(const char *path);
/* The path of the program's file, or else a path that leads to it. */
const char *program_path(void);
/* The same, or the process's short name if there is no /proc. */
const char *program_name(void);
/* The value of the last variable in the list that begins with `prefix`, such as "PATH="; or NULL. */
char *find_variable(char **variables, const char *prefix);
