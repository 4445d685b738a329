// The trained network that takes a group's features to its labels and its maker.
#pragma once

#include "classify/labels.h"
#include "classify/tally.h"

typedef struct {
    float labels[LABEL_COUNT]; // each a probability of its own, given that it is a kernel
    float makers[MAKER_COUNT]; // they add up to 1
} Probabilities;

// False if the weights that were built in do not fit this code.
bool network_is_sound(void);
Probabilities network_run(const Tally *tally);
