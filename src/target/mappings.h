// The stretches of files that a process has in its memory.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

typedef struct {
    uint64_t begin, end;
    uint64_t offset; // of `begin` in the file
    uint64_t inode;
    char access[5]; // such as "r-xp"
    char path[PATH_MAX];
} Mapping;

// NULL if the thread is gone. The caller closes it with fclose.
FILE *mappings_open(pid_t thread);
// False at the end. The path is empty or in brackets for memory that belongs to no file.
bool mappings_next_any(FILE *maps, Mapping *mapping);
// Passes over memory that belongs to no file. False at the end.
bool mappings_next(FILE *maps, Mapping *mapping);
