// What a run of the program prints and writes, as a user would get it.
#pragma once

#include "check/check.h"
#include "check/counters.h"
#include "check/inputs.h"

// A number in a text, all the words of a line, or a number of a binary file.
typedef struct {
    double value;
    float slack;   // half a unit of its last digit; 0 for a word
    uint32_t form; // equal for equal characters or bits
    bool is_integer, is_percentage, is_label;
} Token;

// One of the files that the program writes, or a standard stream.
typedef struct {
    LIST(Token) tokens;
    LIST(uint64_t) words; // a hash of each
    bool is_binary;
    bool is_diagnostic; // standard error or /dev/null, where nobody looks for the result
    char name[64];
} Channel;

typedef struct {
    LIST(Channel) channels;  // by sink
    bool was_cut_short;      // we ended it, so its last lines may be missing
    bool has_met_breakpoint; // that an intervention has planted
    bool has_crashed;        // or passed a limit, or did not come to the forced branch
    bool has_failed;         // that, or it has exited otherwise than on the sample
} Transcript;

// The part of an input file that one inference takes, and that the rest of the file repeats.
typedef struct {
    uint64_t begin, size;
    size_t count; // in the sample; 0 if the rest is no whole number of frames
} FrameLayout;

FrameLayout frame_layout(const Subject *subject, const Graph *graph, const DataFile *file);

// Changes a run that has just started. False if it could not.
typedef struct {
    bool (*apply)(void *context, Run *run, Error *error);
    void *context;
} Intervention;

// The input files of one run.
typedef struct {
    const InputTensors *inputs; // those that `order` picks from
    const uint8_t *order;       // by frame; if NULL, each of the sample's frames is inputs[0]
    size_t frame_count;         // of `order`
    bool changes_rest;          // the bytes that belong to no frame
    bool changes_header;        // its last byte
    bool lets_state_run;        // or else each frame gets the state that goes with its input
    const Branch *forced;       // if given, the program is sent to the side that it would not take
    Counters *counters;         // if given, they are watched or forced
    Intervention intervention;  // may be zeroed
    const DataFile *decoded;    // if given, a changed copy of a file that fills the input's buffer
} Script;

// Runs the program to its end. Nothing is hidden from it and nothing is changed but its files,
// unless its input is a buffer or the script says so. transcript_free is due in any case.
bool transcript_take(Transcript *transcript, const Study *study, const Script *script,
                     Error *error);
// The same for a run without state that is under way, and that the caller ends. False when memory
// runs out.
bool transcript_finish(Transcript *transcript, const Study *study, Run *run);
// An empty one if the run has not opened that file.
const Channel *transcript_channel(const Transcript *transcript, size_t sink);
void transcript_free(Transcript *transcript);
