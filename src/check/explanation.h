// Says which of the model's outputs each number is that a program prints or writes.
//
// It looks at the same place in the runs on several inputs. A number that is the same in all is a
// constant of the program. Any other must be the next element of an output, or one that is picked
// by its rank, as the best score is, or the index of that.
#pragma once

#include "check/model.h"
#include "check/transcript.h"

enum { RUNS = MODEL_ROUNDS_ALWAYS };
// People print the first few elements of an output that is larger than this.
enum { MAX_PRINTABLE = 32 };

typedef struct {
    const Graph *graph;
    const ModelRound *rounds;      // RUNS of them, judged
    const InputTensors *inputs;    // likewise
    const Transcript *transcripts; // likewise
    // Marks the tokens, by sink, place and run, that another run on the same input did not repeat.
    const Map *unsteady;
    bool may_pick; // the program may compare its outputs
    // We have not seen what the program does after the model, so an index must have a steady rank.
    bool is_end_unseen;
    bool has_other_networks; // whose outputs we do not know
} Evidence;

static inline uint64_t token_key(size_t sink, size_t place, int run) {
    return (uint64_t)sink << 40 | (uint64_t)place << 2 | (uint64_t)run;
}

typedef enum {
    GAP_NONE,
    GAP_NUMBER,  // a number depends on the input, and is no output
    GAP_ORDER,   // elements come in another order
    GAP_MISSING, // only some elements are there
} GapKind;

typedef struct {
    GapKind kind;
    size_t sink, place; // of the token
    int run;            // in which it was looked at
} Gap;

// A token that is an output, or is picked from one.
typedef struct {
    size_t place;
    bool is_listed; // in order with the other elements
    float allowed[RUNS];
} Match;

typedef struct {
    LIST(Match) matches;
    Gap gap;            // the first
    size_t listed;      // how many different elements it shows in order
    size_t non_outputs; // different floats that are constants or elements of the input
    bool has_picks; // that are not among the matches, since the runs print unequal numbers of them
    bool shows_excerpt; // of an output that is too large to print
    // How often each constant comes that may name the best class, since that can be the same on all
    // of our inputs. By its form.
    Map constant_picks;
} Explanation;

// `is_shown` has an entry for each output: whether some channel lists it whole. It is updated.
bool explain_channel(const Evidence *evidence, size_t sink, bool *is_shown,
                     Explanation *explanation, Error *error);
void explanation_free(Explanation *explanation);
