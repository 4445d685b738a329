// Notices that the first inference is over in a program that goes on.
//
// A second inference multiplies the same weights by the same elements of the input, or by data that
// came later. An unrolled recurrent cell may do that too, so the program must also show that it has
// finished something: it has left the function that calls the layers, or read or written a file.
#pragma once

#include "lift/tensors.h"
#include "record/session.h"

typedef struct {
    const Session *session;
    const Graph *graph;
    const Tensors *tensors;
    Ending ending;

    Map products, weights; // the first that the program used
    Tag lowest_weight, highest_weight;
    LIST(Tag) first_weights;
    size_t repeated_weights;
    bool is_learning; // more may be added
    size_t next_node;
    Tag next_constant;
    uint64_t constant_products, recent_constant_products; // in sums; since the last tensor work
    bool has_other_data; // some of those had no zero as a factor, and so no padding or first state

    Span span; // of the sums
    // The dispatcher is the function that calls the layers.
    bool knows_dispatcher, has_left_dispatcher, has_finished_something;
    int dispatcher_depth;

    // See machine_footprint.
    uint64_t footprint, idle_pauses;
} EndWatch;

void end_watch_start(EndWatch *watch, const Session *session, const Graph *graph,
                     const Tensors *tensors);
// Call this for each pause, before session_follow. It sets `ending`.
bool end_watch_update(EndWatch *watch, Error *error);
// Call this before a region's nodes go, once its sums have been settled. It may set `ending`.
bool end_watch_end_region(EndWatch *watch, Error *error);
// Two layers have run, so the deepest frame that spans the work so far calls the layers.
void end_watch_note_dispatcher(EndWatch *watch);
// The work so far has only prepared the input, and says nothing of the dispatcher.
void end_watch_forget_steps(EndWatch *watch);
// For a run without regions: makes the next use of the first weights visible.
void end_watch_release_weights(const EndWatch *watch);
// Whether some layer has worked on constants alone, other than in a second inference.
bool end_watch_saw_other_layers(const EndWatch *watch);
void end_watch_free(EndWatch *watch);
