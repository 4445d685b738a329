// Moves the beginning of a model back from the floats that its first layer takes: to the numbers
// that a decoder has produced, or to the tensor that follows a file's header.
#pragma once

#include "discover/scout.h"

// The caller sets the first three fields, and zeroes the rest.
typedef struct {
    Observation *observation;
    const Subject *base; // with no inputs
    const Factor *factor;

    DataFile *floats;  // the factor's own buffer; NULL if the layer takes none of it
    size_t next;       // of the precursors
    DataFile *waiting; // that precursor as an input, once its steps have been followed
    bool has_tried_pieces;
} Beginnings;

bool beginnings_find(Beginnings *beginnings, Error *error);
// Gives the inputs that are worth a recording, from the earliest to the factor itself, and then
// NULL. Each is a buffer, or a file whose `header` has been set.
bool beginnings_next(Beginnings *beginnings, DataFile **input, Error *error);

static inline bool beginnings_are_over(const Beginnings *beginnings) {
    return !beginnings->floats || beginnings->next == beginnings->factor->precursors.count;
}

// Sets the header of a file that ends in `count` numbers of some size, if the program does not
// parse those. `is_found` says whether there is one.
bool beginning_guess_header(Observation *observation, const Subject *base, DataFile *file,
                            uint64_t count, bool *is_found, Error *error);
