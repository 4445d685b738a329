// The tensors that a nest computes, told from its scratch space, and a sample of each.
#pragma once

#include "replay/replay.h"

enum { MAX_OUTPUTS = 4 };

// For each word: the lowest and highest element and the last weight of its sum or window.
typedef struct {
    Tag *lows, *highs;
    uint32_t *ranks;
    Ordinals weights; // that the ranks count from
} Extents;

typedef struct {
    size_t word;
    Tag tag;       // TAG_ZERO for none
    bool is_final; // the nest does no more arithmetic on it
    bool is_opaque;
} Sample;

typedef struct {
    Words words;
    uint64_t first_turns; // after which one of them is finished

    Sample finished; // for the formula
    Sample fullest;  // for the products
    Extents extents;
    // For skipping ahead: by word, whether it then holds a sum like `fullest`.
    bool *hold_plain_sums;
    bool is_layer;
    Tag *results;
} Output;

// Returns how many there are, all of one size; 0 if they are too many or memory runs out.
size_t outputs_find(const Footprint *footprint, Output outputs[MAX_OUTPUTS]);
// Picks the words whose formulas show the most elements: of those that the interpreter has finished
// in so many turns, and of all. Only nodes from `first_node` on count.
void output_pick_samples(const Output *output, const Footprint *footprint, size_t first_node,
                         uint64_t turns, Sample *finished, Sample *fullest);
// Puts the results into the footprint; without any, the sample's tag into every word.
void output_put_results(const Output *output, const Footprint *footprint);
void output_free(Output *output);
