// The program together with the files that are the model's input.
#pragma once

#include "process/tracee.h"
#include "process/transfer.h"

enum { MAX_INPUTS = 16 };

typedef struct {
    FileId id;
    char path[PATH_MAX];
    bool is_standard_input;
    bool is_named; // among the program's arguments
    uint64_t size; // how far the program read
    LIST(uint8_t) bytes;
} DataFile;

typedef struct {
    const Program *program;
    const DataFile *standard_input; // NULL if the program does not read it
    size_t input_count;
    const DataFile *inputs[MAX_INPUTS];
} Subject;

// A run that has just made its first read of an input.
typedef struct {
    Tracee *tracee;
    pid_t thread;
    Transfer first_read;
    Substitute substitutes[MAX_INPUTS];
    FileId ids[MAX_INPUTS]; // of our copies
    size_t input_count;
    int other_input;
} Run;

// contents[i] takes the place of the floats in input i; NULL keeps the sample. `run` must stay
// where it is until run_end, which is due after a failure too.
bool run_start(Run *run, const Subject *subject, const float *const *contents, Error *error);
void run_end(Run *run);
// -1 for a file that is no input.
int run_input_number(const Run *run, FileId file);
