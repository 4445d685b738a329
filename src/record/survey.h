// Decides where a run is cut into regions. A cut that splits a tensor spoils it, and that can be
// seen only afterwards, so a first interpreted run surveys the program without cutting.
#pragma once

#include "record/ending.h"
#include "record/record.h"

enum { MAX_REGIONS = 10000 };

// Either some function calls one kernel after another, and each return to it is a cut, or the cuts
// are listed. Finding the first takes two layers of survey, and the second the whole run.
typedef struct {
    bool is_by_calls;
    bool has_tiles; // and only for that reason is not by calls
    // The listed cuts all lie between loop nests, and so do not depend on how those are followed.
    bool is_by_nests;
    Frames drivers;
    LIST(uint64_t) call_sites; // where the survey saw kernels return to
    LIST(Cut) cuts;
} Plan;

// With a prober, it gives up as soon as cuts within loops would have to be listed.
bool survey(Session *session, Prober *prober, const Graph *graph, const Tensors *tensors,
            Cutting cutting, Plan *plan, Error *error);
void plan_free(Plan *plan);
