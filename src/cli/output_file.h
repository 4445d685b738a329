// Writes the user's files so that none is ever half made: each goes beside its place first, and all
// move there together. A device or a pipe is written at once.
#pragma once

#include <stdio.h>

#include "support/error.h"

typedef bool OutputWriter(const void *context, FILE *out, Error *error);

// Whether it could be written, so that a long run does not end in vain.
bool output_check(const char *path, Error *error);
bool output_stage(const char *path, OutputWriter *writer, const void *context, Error *error);
// The same for a folder, which may be missing. Its parent may not.
bool output_check_folder(const char *path, Error *error);
bool output_stage_folder(const char *path, Error *error);
bool output_commit(Error *error);
// Removes what has been staged and not committed.
void output_discard(void);

// Whether both paths lead to one regular file.
bool output_is_same_file(const char *path, const char *other);
