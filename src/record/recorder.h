// The state of the run that cuts and lifts.
#pragma once

#include "lift/lift.h"
#include "record/recording.h"
#include "record/survey.h"

// A word that the program wrote to a file.
typedef struct {
    uint64_t offset;
    Tag tag;
    int sink;
    int region; // how many had ended by then
} WrittenWord;

// A region is known by the code that did its sums, or else its other work.
enum { SPAN_OF_SUMS, SPAN_OF_TENSOR_WORK, SPAN_OF_REST, SPAN_COUNT };

typedef struct {
    Recording *recording;
    const RecordOptions *options;
    Modules modules;
    Session session;
    LiftTarget target;
    EndWatch watch;
    int regions_with_sums;

    Activity activity; // of the open region
    Span spans[SPAN_COUNT];
    LIST(WrittenWord) written;
} Recorder;

// region.c: ends the open region at the current pause, and lifts it, unless it turns out to belong
// to the next inference
bool recorder_cut(Recorder *recorder, Error *error);

void recorder_begin_region(Recorder *recorder);

// networks.c: lists the networks and chooses one. `follows` gets, by value, whether it is or comes
// from a contraction.
bool recorder_find_networks(Recorder *recorder, bool *follows, Error *error);

// outputs.c
bool recorder_note_write(Recorder *recorder, Error *error);
// Finds where the model ends, and which branches lie outside it. The machine must still be there.
bool recorder_find_outputs(Recorder *recorder, Error *error);

// The region that computed a value; NO_REGION for an input.
static inline int region_of(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    return value->kind == VALUE_COMPUTED ? graph_node(graph, value->producer)->region : NO_REGION;
}

static inline bool is_placeholder(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    return value->kind == VALUE_COMPUTED &&
           graph_node(graph, value->producer)->op == OP_PLACEHOLDER;
}
