// A folder for unpacked and linked files. It is removed on a fatal signal too, so a process has
// one at most.
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "support/error.h"

// Makes a new file there, and returns its descriptor or -1. Its name is the last part of `name`,
// with a number in front if that is taken.
int scratch_create(const char *name, char path[PATH_MAX], Error *error);
bool scratch_append(int fd, const void *bytes, size_t size, Error *error);
// Makes a new file with these contents.
bool scratch_write(const char *name, const void *bytes, size_t size, char path[PATH_MAX],
                   Error *error);
void scratch_remove(void);
