// Writes a file so that an existing one is replaced only by a complete one.
#pragma once

#include <stdio.h>

#include "support/error.h"

// Finds out early whether the file can be written.
bool output_check(const char *path, Error *error);

typedef bool OutputWriter(const void *context, FILE *out, Error *error);

bool output_write(const char *path, OutputWriter *writer, const void *context, Error *error);
