// One native run, to see whether the program works and which files may be its input.
#pragma once

#include "target/subject.h"

typedef struct {
    LIST(DataFile) files;   // the data that it read, the likeliest input first
    size_t candidate_count; // of those, how many may be an input
    FileId image; // the last executable that it ran, if possible one that is not the system's
    bool has_own_image;
    bool runs_interpreter; // it reads many installed files, so its start is too slow to follow
    size_t software_reads;
    LIST(DataFile *) buffers; // that were later found to be inputs
    size_t write_count;       // of calls that wrote to a file or a stream, or mapped such a file
    double seconds;
    bool was_cut_short; // the program went on, and read nothing new
    int exit_status;
    char complaint[200]; // the last line of its standard error
    Refusals refusals;
} Observation;

// `standard_input` is a descriptor of ours, or -1.
bool observe(const Program *program, int standard_input, Observation *observation, Error *error);
// Whether the sample looks like floats or small integers, rather than like a picture or an archive.
bool observation_holds_numbers(const DataFile *file);
// Whether it is largely floats at any alignment, as a model's file is.
bool observation_holds_floats(const DataFile *file);
// Whether a text is largely digits, as a table of numbers is.
bool observation_holds_digits(const DataFile *file);
// Loads the bytes of a file, if they are not there yet.
bool observation_load(DataFile *file, Error *error);
void observation_free(Observation *observation);
