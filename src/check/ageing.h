// Makes a program believe that it has run a billion inferences. That shows a counter which changes
// the results without any comparison, as in `y[0] += runs / 1000000`.
#pragma once

#include "record/recording.h"

// A word that goes up or down by one with each inference, as an integer or a float.
typedef struct {
    uint64_t place; // see Result
    uint32_t bits;
    int step;
    bool is_float;
} CounterWord;

typedef struct {
    const Recording *recording;
    LIST(CounterWord) words; // found by the first run
    size_t next;             // the one that the next run changes
} Ageing;

// An Intervention for a run of at least four inferences. False, with no error, if it finds no word
// to change.
bool ageing_apply(void *ageing, Run *run, Error *error);
