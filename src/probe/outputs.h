// The tensors that a nest computes, told from its scratch space, and a sample of each.
#pragma once

#include "probe/recipe.h"
#include "probe/replay.h"

enum { MAX_OUTPUTS = 4 };

// For each word: the lowest and highest element and the last weight of its sum or window.
typedef struct {
    Tag *lows, *highs;
    uint32_t *ranks;
    Ordinals weights; // that the ranks count from
} Extents;

typedef struct {
    Words words;
    uint64_t first_turns; // after which one of them is finished

    size_t sample; // the number of a word
    Tag sample_tag;
    bool is_final; // the nest does no more arithmetic on the sample
    Recipe recipe;
    Extents extents;
    Tag *results;
} Output;

// Returns how many there are, all of one size; 0 if they are too many or memory runs out.
size_t outputs_find(const Footprint *footprint, Output outputs[MAX_OUTPUTS]);
// Picks the word with the fullest formula, of those that the interpreter has finished in so many
// turns, or else of those that it has begun. False if there is none.
bool output_pick_sample(Output *output, const Footprint *footprint, size_t first_node,
                        uint64_t turns, bool may_be_unfinished);
// Puts the results into the footprint; without any, the sample's tag into every word.
void output_put_results(const Output *output, const Footprint *footprint);
void output_free(Output *output);
