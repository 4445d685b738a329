// Root owns the private files of /proc, so no loss of capabilities keeps its program from them, and
// Landlock cannot tell them from the others. So a confined program opens nothing in /proc itself.
// We open for it the files that ordinary programs look at.
#pragma once

#include <sys/types.h>

// A descriptor for reading what `path` means to that thread, or -1 if it is no such file.
int proc_files_open(pid_t thread, const char *path);
