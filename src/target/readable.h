// The files and folders that a confined program may read.
#pragma once

#include "target/program.h"

typedef LIST(char *) Readable; // real paths

// The system's software, the program's folder, and what its arguments or the user name. False when
// memory runs out. readable_free is due in any case.
bool readable_find(const Program *program, Readable *readable);
// `path` is a real one.
bool readable_covers(const Readable *readable, const char *path);
void readable_free(Readable *readable);
