// Finds the words that a program carries from one inference to the next. On equal frames they are
// all that changes: counters, and data that is still on its way through a delay line or a ring.
#pragma once

#include "recording/recording.h"

typedef struct {
    const Recording *recording;
    size_t inferences;  // that carried_find waits for; more than 3
    CarriedWords words; // but for pointers
    size_t aged;        // the word that carried_age changes
} Carried;

// These are Interventions. This one ends the run, and so returns false.
bool carried_find(void *carried, Run *run, Error *error);
// Makes the program believe that it has run a billion inferences. That shows a counter which
// changes the printed class without any comparison. Needs a word with a step.
bool carried_age(void *carried, Run *run, Error *error);
