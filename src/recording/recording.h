// What is known about a program once it has been cut into regions and lifted. The checks and the
// reports use only this, and so do not care how a region was lifted.
#pragma once

#include "expr/live_out.h"
#include "graph/network.h"
#include "isa/listing.h"
#include "lift/tensors.h"
#include "recording/tag_list.h"
#include "target/subject.h"

// A moment of the run: the lead thread comes to `address` for the `total_hits`th time.
typedef struct {
    uint64_t address, total_hits;
} Cut;

// Where a recording is cut into regions.
typedef enum {
    CUTS_LISTED,           // at any moment that splits no tensor, even within loops
    CUTS_LISTED_FOR_TILES, // the same, and only because several calls seem to share one tensor
    CUTS_BY_CALLS,
    CUTS_BY_NESTS, // between inlined loop nests, and so wherever those are probed too
} CutKind;

// How a region is followed, where the usual way has failed. Bits.
typedef enum {
    TACTIC_INTERPRET = 1,     // no loop is probed
    TACTIC_KEEP_PRODUCTS = 2, // nor is any product of a sum elided
} RegionTactic;

typedef enum {
    ENDING_NONE,
    ENDING_EXIT,
    ENDING_REPEAT,     // the next inference has begun, and the latest work belongs to it
    ENDING_OTHER,      // a large network with another input has begun
    ENDING_IDLE,       // the program waits or spins, or has come to the subject's limit
    ENDING_TIME_LIMIT, // of the job, so the model is not complete
} Ending;

typedef enum {
    REGION_COMPUTES,
    REGION_PREPARES_CONSTANTS,
    REGION_MOVES,
} RegionKind;

// Numbers that lie one after the other. See Result for places.
typedef struct {
    uint64_t place;
    uint32_t count;
    bool is_leftover; // in a register or in the dead part of the stack
    uint8_t size;     // of each, in bytes
} CellRun;

typedef LIST(CellRun) CellRuns;

// Goes through the numbers of some runs, and their tags.
typedef struct {
    const CellRun *run, *end;
    uint32_t next; // within the run
    TagReader tags;
    uint64_t place;
    Tag tag;
    bool is_leftover;
} CellReader;

static inline CellReader cell_reader(const CellRuns *runs, const TagList *tags) {
    return (CellReader){runs->items, runs->count ? list_last(runs) + 1 : runs->items,
                        .tags = tag_list_read(tags)};
}

// Moves to the next number, which the first call must. False if there is none.
static inline bool cell_reader_next(CellReader *cell) {
    for (; cell->run != cell->end && cell->next == cell->run->count; cell->next = 0)
        cell->run++;
    if (cell->run == cell->end)
        return false;
    cell->place = cell->run->place + cell->run->size * (uint64_t)cell->next++;
    cell->is_leftover = cell->run->is_leftover;
    cell->tag = tag_reader_next(&cell->tags);
    return true;
}

// A kernel call, or a loop nest where the code is inlined.
typedef struct {
    RegionKind kind;
    CodeAddress code;
    Listing listing;   // only on request, and only in the first region of the same code
    char formula[256]; // of one of its results
    bool is_layer;     // it computes a tensor, rather than printing or picking the best class

    Cut start; // by which a later pass knows it
    RegionTactic tactics;
    bool is_probed;       // some of its loops were
    bool is_suspect;      // probing may have spoilt it
    const char *fallback; // why a large one was interpreted, or NULL

    bool has_sums;
    uint64_t layer_function;   // in the running program: the innermost that a layer began in, or 0
    bool has_unfitted_sums;    // a placeholder stands for sums or windows that fit no operator
    bool has_unfitted_results; // and not just for scratch, as far as is known
    bool is_spelled_out;       // a part of it that the outputs need
    // Depths of calls: of the frame that spans its work, and the least before and after that work.
    int depth, depth_before, depth_after;

    // A native run has left it when the lead thread comes to `end_address` for the `end_hits`th
    // time since the region before. 0 if the program ended in it.
    uint64_t end_address, end_hits;
    uint64_t total_hits; // since the start, if that is at a call or a return; else 0
    // Where its results are at that moment.
    CellRuns runs;
    TagList cells;
    // The same for the copies of earlier results that it has made, unless it has a layer of
    // weights.
    CellRuns copy_runs;
    TagList copies;
    bool has_doubles; // among them, so the checks cannot take its cells for floats

    ValueList taint_sources;
} Region;

enum { WAY_TAKEN = 1, WAY_NOT_TAKEN = 2 };

// A place where tensor data steered the program, and only one way could be followed.
typedef struct {
    CodeAddress code;
    char what[200];
    int region;
    bool is_outside_model; // it only looks at the outputs, once they are complete
    bool is_decision;      // it compares floats, and not just to format them
    bool is_formatting;    // it lies within a call that got tensor data as a double
    bool tests_counter;    // it tests a CarriedWord
    bool hides_change;     // it does, and its other side stores a number after a further test
    uint8_t ways;          // that it went in this region
    uint64_t address;      // in the running program
    uint64_t other_side;   // where it never went, if it is outside the model; else 0
} Branch;

enum { MAX_FORMATTERS = 4 };

// The functions that have turned tensor data into text, and how many numbers they got.
typedef struct {
    uint64_t functions[MAX_FORMATTERS];
    size_t count;
} Formatting;

// The doubles that the program hands to functions after the model, as it does to printf.
typedef struct {
    size_t plain_count;     // different elements of the model's results
    size_t formatted_count; // of those, how many went to a function that formats, not to `fmin`
    // The first that it has computed from those, and the first that is not just scaled or shifted.
    bool has_derived, has_choice;
    CodeAddress derived_at, choice_at;
    bool has_lone_test; // of some of the scores, which the others do not get
    CodeAddress lone_test_at;
    Formatting formatting;
} Printing;

// Numbers of the outputs, in order, that the program wrote to a file.
typedef struct {
    int sink;
    uint64_t offset, count;
    uint8_t size; // of each, in bytes
} OutputRun;

// An output that is no tensor, but a buffer with the elements of one or more.
typedef struct {
    size_t output; // SIZE_MAX if it is none after all
    size_t first;  // of its elements, in `buffer_tags`
} OutputBuffer;

// A value and one that it was computed from, before any rewriting.
typedef struct {
    ValueId value, operand;
    int region;
} Edge;

// A value that depends on a CarriedWord.
typedef struct {
    ValueId value;
    bool is_changed; // by those words, rather than just found at an address that they have chosen
} CountedValue;

// A place that each inference passes. A native run is there in its first inference at the `first`
// hit, and in each later one after `every` more. The address is 0 if none is known.
typedef struct {
    uint64_t address, first, every;
} Milestone;

// Layers that one call runs, and that share no result with the others.
typedef struct {
    size_t first_region, last_region; // of its contractions
    size_t contractions;
    CodeAddress code; // of the first
    const DataFile *input;
} Network;

typedef LIST(Network) Networks;

typedef struct {
    Graph graph;
    size_t state_count;     // of its last inputs, and of its last outputs
    bool begins_at_decoder; // its inputs are buffers, and no step comes before them
    bool is_network_only;
    Steps left_out; // by that, after the checks
    Tensors tensors;
    LIST(Region) regions;
    size_t model_regions; // the later ones only print or sort the outputs
    Modules modules;      // that hold their code, and others
    LIST(Branch) branches;
    LIST(OutputRun) output_runs; // none if the outputs are only in memory
    bool has_formatted_outputs;  // they are the arguments of printf or the like
    bool writes_binary_file;
    LIST(OutputBuffer) output_buffers;
    LIST(Tag) buffer_tags;
    LIST(Edge) edges;      // in order of `value`
    Networks networks;     // at least one
    size_t network;        // the one that the outputs belong to
    bool has_other_layers; // which worked on constants alone
    bool has_other_data;   // those were more than zeros
    bool has_later_layers; // with new weights, after what seemed to be the next inference
    CodeAddress later_layers_at;
    bool has_unpicked_networks; // there are several, and the user has not said which is wanted
    // The layer in which the input may as well be the weights, and the constants the input.
    int ambiguous_region;
    const DataFile *ignored_file; // a named file of numbers that has no effect on the outputs
    Printing printing;
    Milestone milestone;
    LIST(CountedValue) counted_values;
    Map one_way_tests; // see machine_list_one_way_tests
    size_t tail_start; // the first region after the inferences that were skipped; else 0
    uint64_t work;     // operations on tensor data that were interpreted
    Ending ending;
    bool ignores_input; // the program writes floats, and the input has no bearing on them
    CutKind cuts;
    // A call at which the model may end, though no region does, and the region that it lies in.
    // The address is 0 if there is none.
    Cut missed_cut;
    size_t missed_cut_region;
    // With either of these, the recording was given up.
    bool was_cut_wrongly;
    bool was_spoilt_by_tiles; // the first tiles of its last region were probed as whole layers
} Recording;

// A word that changes from one inference to the next, even on equal frames.
typedef struct {
    uint64_t place; // at the milestone; see Result
    int step;       // 1 or -1 if it counts the inferences; else 0
    bool is_float;
} CarriedWord;

typedef LIST(CarriedWord) CarriedWords;

void region_free(Region *region);
void recording_free(Recording *recording);

// Notes something at `code` that the model may not account for. False when memory runs out.
bool recording_add_branch(Recording *recording, CodeAddress code, size_t region, const char *what);
// Takes out the outputs that have been set to NO_VALUE.
void recording_drop_empty_outputs(Recording *recording);

// In elements, of all outputs together.
int64_t recording_output_size(const Recording *recording);
bool recording_has_probed(const Recording *recording);
// The first region with sums. The last one if none has any.
const Region *recording_first_layer(const Recording *recording);

// Whether it has been seen to compare its outputs, other than to format them.
bool recording_compares_outputs(const Recording *recording);
// Whether the program may compare its outputs, and so print only the best, or sort them.
bool recording_may_pick(const Recording *recording);

static inline ValueId recording_value_of(const Recording *recording, Tag element) {
    return tensor_of(&recording->tensors, element)->value;
}

// The region that computed a value; NO_REGION for an input or a constant.
static inline int region_of(const Graph *graph, ValueId id) {
    return graph_producer(graph, id) ? graph_producer(graph, id)->region : NO_REGION;
}

// Whether it only copies elements, as a Slice does.
static inline bool node_only_moves(const Node *node) {
    return op_info(node->op)->family == FAMILY_MOVE;
}

// These two are for flow analyses that keep some bits for each value.
static inline uint8_t marks_of_operands(const Node *node, const uint8_t *marks) {
    uint8_t bits = 0;
    for (size_t i = 0; i < node->inputs.count; i++)
        bits |= marks[node->inputs.items[i]];
    return bits;
}

static inline void mark_operands(const Node *node, uint8_t *marks, uint8_t bits) {
    for (size_t i = 0; i < node->inputs.count; i++)
        marks[node->inputs.items[i]] |= bits;
}

// Whether the node is a layer of weights, or may be one.
static inline bool is_contraction(const Recording *recording, const Node *node) {
    return node->op == OP_PLACEHOLDER ? recording->regions.items[node->region].has_unfitted_sums
                                      : op_is_contraction(node->op);
}

void recording_print_regions(const Recording *recording, bool with_formulas, FILE *out);
const char *region_kind_name(RegionKind kind);
