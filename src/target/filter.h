// Passes text through a program of the system's, which is trusted.
#pragma once

#include <stddef.h>

// Returns its output, which the caller frees, or NULL with an errno in `failure`: ENOENT if there
// is no such program, ETIMEDOUT if it takes longer than that, and EIO if it fails.
char *filter_run(char *const *command, const char *input, size_t size, unsigned seconds,
                 int *failure);
