// The state of the run that cuts and lifts.
#pragma once

#include <math.h>

#include "lift/lift.h"
#include "record/record.h"
#include "record/survey.h"
#include "shadow/checkpoint.h"
#include "shadow/fast_forward.h"

// A word, or the two of a double, that the program wrote to a file.
typedef struct {
    uint64_t offset;
    Tag tag;
    int sink;
    int region;       // how many had ended by then
    uint8_t size;     // in bytes
    bool starts_call; // the program handed it over apart from the word before
} WrittenWord;

// A double that the program has handed to a function.
typedef struct {
    Tag element;    // TAG_ZERO if it was computed in the same region
    bool is_choice; // it has been more than scaled or shifted there
    int region;
    uint64_t caller, function;
    bool is_outermost;  // no open call has got such an argument
    size_t inner_calls; // that the function has then made
} Argument;

// One that has been held: see formatted_outputs.c.
typedef struct {
    uint64_t function, hits;
    int number; // among the call's arguments
    Tag tag;
} Shown;

// A comparison of an element with a constant, or of a little arithmetic on elements.
typedef struct {
    Tag element;   // the first
    uint64_t form; // a hash of all but which elements it takes
    uint64_t address;
    int region;
} ScoreTest;

// A word of the model's results, as the first inference left it.
typedef struct {
    uint64_t place;
    Tag tag;
    uint32_t bits;
} KeptWord;

typedef struct {
    FastForward forward;
    LIST(KeptWord) results; // of the model's last region
} Benchmark;

// The first call of the system's library, such as printf, that followed tensor work in a region.
typedef struct {
    Cut cut;
    size_t region;
    Activity before; // in that region
} LibraryCall;

// How much had been recorded when the open region began.
typedef struct {
    size_t nodes, values, regions, branches;
    Tensors tensors;            // see tensors_truncate
    MachineCheckpoint *machine; // NULL unless regions are reviewed
    bool has_called_kernel;     // since then, which cannot be undone
} RegionMark;

// A region is known by the code that did its sums, or else its other work.
enum { SPAN_OF_SUMS, SPAN_OF_TENSOR_WORK, SPAN_OF_REST, SPAN_COUNT };

typedef struct {
    Recording *recording;
    const RecordOptions *options;
    Modules modules;
    Session session;
    LiftTarget target;
    ProbeOptions probe; // the options', unless the cuts rule probing out
    Prober *prober;     // may be NULL
    EndWatch watch;
    int regions_with_sums;

    // The open region.
    Cut start;
    RegionTactic tactics;
    RegionMark mark;
    Activity activity;
    Tag first_element; // that it has made, or will
    Span spans[SPAN_COUNT];

    // The rest is what the files of ends/ and library_calls.c have seen.
    LIST(WrittenWord) written;
    LIST(uint64_t) copy_starts; // where calls have put tensor data since the last write or layer
    LIST(LibraryCall) library_calls;
    LibraryCall own_call; // the latest that the program's own code has made, to whatever function
    LIST(Argument) arguments;
    uint64_t formatter_stack;   // of the outermost open call that got one; 0 if there is none
    size_t first_open_argument; // of that call
    size_t seen_tainted_uses;   // of the open region
    Map formatting_sites;       // of the tainted uses within such calls
    ValueList next_states;
    LIST(Shown) shown;
    uint64_t formatter_hits[MAX_FORMATTERS]; // at the latest of those
    bool must_cut, shows_new_numbers;
    size_t shown_regions;             // how many there were once all had been lifted; 0 before
    Map layer_functions;              // that were running while sums were computed
    MemoryRanges weights;             // from the lowest to the highest, for each region
    const LiveOut *unlifted_live_out; // of a region that turned out to begin the next inference
    bool has_tested_input;
    LIST(ScoreTest) score_tests; // since the latest layer
    Map starts_of_maxima;        // by form and element, likewise
    size_t seen_nodes;           // of the open region
    Benchmark benchmark;
    Map past_cuts;     // by a hash of their address and hits
    Map counter_marks; // by element, for those that depend on a counter
} Recorder;

static inline CodeAddress recorder_locate(Recorder *recorder, uint64_t address) {
    return modules_locate(&recorder->modules, recorder->session.run.thread, address);
}

// lifting.c
LiftTarget recorder_lift_target(Recorder *recorder);
// For the buffers that the region which has just been lifted has stored.
bool recorder_lift_buffers(Recorder *recorder, BufferPass pass, Error *error);

// region.c: ends the open region at the current pause, and lifts it, unless it turns out to belong
// to the next inference
bool recorder_cut(Recorder *recorder, Error *error);

void recorder_begin_region(Recorder *recorder);

// rewind.c
void recorder_mark_region(Recorder *recorder);
// Takes all that has been added since out of the recording.
void recorder_drop_region(Recorder *recorder);
// Due at each pause.
void recorder_note_syscall(Recorder *recorder);
// These two are for a region that has just been lifted. The second drops it, and interprets it
// again up to the same pause.
bool recorder_can_rerun(const Recorder *recorder);
bool recorder_rerun(Recorder *recorder, Error *error);

// The files of ends/ find where the model ends. They need the machine, and so run within the pass.

// networks.c: lists the networks and chooses one. `follows` gets, by value, whether it is or comes
// from a contraction.
bool recorder_find_networks(Recorder *recorder, bool *follows, Error *error);

// written_outputs.c
// Due at each pause.
bool recorder_note_copies(Recorder *recorder, Error *error);
bool recorder_note_write(Recorder *recorder, Error *error);
// Whether all its results are floats that the input has no bearing on.
bool recorder_has_written_only_constants(const Recorder *recorder);
// Sets `last_write` to the number of regions that had ended when the last output was written.
bool recorder_add_written_outputs(Recorder *recorder, int *last_write, Error *error);

// library_calls.c: due at each pause. False when memory runs out.
bool recorder_note_library_call(Recorder *recorder);
// Needs the model's end.
void recorder_find_missed_cut(Recorder *recorder);

// final_tensors.c: the outputs of a program that writes none
bool recorder_add_final_tensors(Recorder *recorder, const bool *follows, Error *error);

// formatted_outputs.c: the first and the third return false when memory runs out
// Due at each pause, before recorder_note_printing. It sets `must_cut` after the last.
bool recorder_hold_arguments(Recorder *recorder);
// No cut may come while it does.
bool recorder_holds_arguments(const Recorder *recorder);
// Due when a region has been lifted.
bool recorder_note_held(Recorder *recorder);
bool recorder_add_formatted_outputs(Recorder *recorder, Error *error);

// next_state.c
// Due after the cut at the start of the second frame.
bool recorder_note_next_state(Recorder *recorder, Error *error);
// Makes them the last outputs. False when memory runs out.
bool recorder_add_next_states(Recorder *recorder);

// lost_layers.c
// A lost layer is a contraction before the model's end that leads to no output.
enum {
    LEADS_TO_OUTPUT = 1,
    FOLLOWS_LOST_LAYER = 2,
    IS_USED_AFTER_MODEL = 4,
    BYPASSES_OUTPUTS = 8, // it cannot be computed from the outputs alone
};
// Returns those bits for each value, which the caller frees, or NULL when memory runs out.
uint8_t *lost_layers_survey(const Recording *recording);
// Adds a branch if the program goes on with a lost layer's results. False without memory.
bool lost_layers_report(Recording *recording);

// class_index.c: makes outputs of the scores of a picked index that is an output, or that the
// outputs do not explain. Adds a branch unless the index follows from their order alone. False
// without memory.
bool class_index_replace_by_scores(Recording *recording);

// output_buffers.c
// Makes an output, which the list has room for, a view of these elements.
bool recorder_view_buffer(Recorder *recorder, const Tag *tags, size_t count, size_t output,
                          Error *error);
// Replaces outputs by the buffers that they have been copied to.
bool recorder_order_outputs(Recorder *recorder, Error *error);

// printing.c
// Due at each pause.
bool recorder_note_printing(Recorder *recorder, Error *error);
// Needs the model's end. False when memory runs out, like the next two.
bool recorder_sum_up_printing(Recorder *recorder);

// script_tail.c: adds the tags that are to become TAG_UNNAMED once the region that has just been
// lifted is over. False when memory runs out.
typedef LIST(Tag *) TagPlaces;
bool recorder_list_script_results(const Recorder *recorder, const LiveOut *live_out,
                                  TagPlaces *places);
// Whether a cut would let such results go, where the dispatcher is not at work.
bool recorder_is_script_due(const Recorder *recorder);
// The outputs of a script that branches on them, as it does to sort or print them.
bool recorder_add_script_outputs(Recorder *recorder, const bool *follows, Error *error);

// other_side.c: takes those branches into the model whose other side may do more than print
bool recorder_judge_other_sides(Recorder *recorder);

// What a value is to the model. An inner one depends on its insides other than through an output.
enum { IS_OUTPUT = 1, IS_INNER = 2, IS_RAW_INPUT = 4, IS_NEEDED = 8 };

// merged_tests.c: adds a branch for each that may matter. `uses` has those bits for each value.
bool recorder_note_merged_tests(Recorder *recorder, const uint8_t *uses, int last_write);

// lone_tests.c: these return false when memory runs out
// Due at each pause, before recorder_note_printing.
bool recorder_note_score_tests(Recorder *recorder);
// Sets `has_lone_test`.
bool recorder_judge_score_tests(Recorder *recorder, const uint8_t *uses);

// benchmark.c
// Due after each pause and its cut. False when memory runs out.
bool recorder_note_benchmark(Recorder *recorder);
// From the start of a repetition to the next code that is new.
bool recorder_skip_inferences(Recorder *recorder, Error *error);

// counter_flow.c
// Due after each pause and its cut.
bool recorder_tag_counters(Recorder *recorder, Error *error);
// Before a region is lifted, once its branches are noted. Returns a mark for each result, which the
// caller frees, or NULL when memory runs out.
uint8_t *recorder_mark_counted(Recorder *recorder, const LiveOut *live_out);
// With those marks, after it is lifted. False when memory runs out.
bool recorder_keep_counted(Recorder *recorder, const LiveOut *live_out, const uint8_t *by_result);

// look_ahead.c
// Ends the open region without lifting it. Its results only stay tensor data.
bool recorder_forget_formulas(Recorder *recorder, Error *error);
// Due before a region's nodes go.
bool recorder_note_first_inference(Recorder *recorder);
// Sets `has_later_layers`, and may add a branch. The machine is good for nothing else afterwards.
bool recorder_look_past_repeat(Recorder *recorder);

// outputs.c: finds where the model ends, and which branches lie outside it. The machine must still
// be there.
bool recorder_find_outputs(Recorder *recorder, Error *error);
// Judges the branches again, with those of the regions that have been added since.
bool recorder_judge_tail(Recorder *recorder, Error *error);

// The regions from the chosen network's first contraction up to that of the next.
static inline bool is_in_network(const Recording *recording, int region) {
    const Network *network = &recording->networks.items[recording->network];
    return (recording->network == 0 || region >= (int)network->first_region) &&
           (network == list_last(&recording->networks) || region < (int)network[1].first_region);
}

// Marks the values, and all that they are computed from.
static inline void mark_with_ancestors(const Graph *graph, const ValueList *values, uint8_t *marks,
                                       uint8_t mark) {
    FOR_EACH (const ValueId *, value, values)
        marks[*value] |= mark;
    for (size_t i = graph->nodes.count; i-- > 0;)
        if (marks[graph->nodes.items[i].output] & mark)
            mark_operands(&graph->nodes.items[i], marks, mark);
}

// A region with more sums than this is a layer, rather than the printing or picking of scores.
enum { MAX_POSTPROCESSING_SUMS = 256 };

// The stack is taken to end so far above and below the stack pointer: Linux's usual limit.
enum { STACK_BYTES = 8 << 20 };

static inline bool recorder_is_on_stack(const Recorder *recorder, uint64_t address) {
    return address + STACK_BYTES - recorder->session.pause.stack < 2 * STACK_BYTES;
}

// Whether a word that a program stores as a float is likely to be one. Text, small integers and
// addresses make floats of absurd sizes.
static inline bool is_ordinary_number(double number) {
    return number == 0 || (fabs(number) > 1e-6 && fabs(number) < 1e6);
}

static inline bool is_placeholder(const Graph *graph, ValueId id) {
    return graph_producer(graph, id) && graph_producer(graph, id)->op == OP_PLACEHOLDER;
}

static inline bool is_constant(const Graph *graph, ValueId id) {
    return graph_value(graph, id)->kind == VALUE_CONSTANT;
}

// The region that computed it; NO_REGION for an element of an input.
static inline int region_of_element(const Recording *recording, Tag element) {
    return region_of(&recording->graph, recording_value_of(recording, element));
}

static inline bool ranges_hold(const MemoryRanges *ranges, uint64_t address) {
    FOR_EACH (const MemoryRange *, range, ranges)
        if (address - range->address < range->size)
            return true;
    return false;
}
