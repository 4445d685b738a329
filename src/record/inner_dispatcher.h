// Notices that one of the dispatcher's calls runs many layers itself, as when an engine hands a
// part of its graph to a delegate. The survey ends too early to see that.
#pragma once

#include "record/session.h"

// It starts zeroed with each region.
typedef struct {
    int layers;                    // large ones that have ended, each feeding the next
    size_t first_node;             // of the latest
    uint64_t work;                 // its products
    size_t depth, depth_since_sum; // the fewest frames between two layers, and since the last sum
    uint64_t site, site_since_sum; // where calls have returned to there
} InnerDispatcher;

// Due at each pause, after session_follow. True once the first `depth` frames have called three
// layers in a row. Two may be the stages of a kernel that works tile by tile.
bool inner_dispatcher_update(InnerDispatcher *inner, const Session *session);
