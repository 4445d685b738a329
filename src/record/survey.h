// Decides where a run is cut into regions. A cut that splits a tensor spoils it, and that can be
// seen only afterwards, so a first interpreted run surveys the program without cutting.
#pragma once

#include "record/ending.h"
#include "record/record.h"

enum { MAX_REGIONS = 10000 };

// With CUTS_BY_CALLS some function, the dispatcher, calls one kernel after another, and each return
// to it is a cut. Finding that takes two layers of survey. Otherwise the whole run is surveyed, and
// the cuts are listed.
typedef struct {
    CutKind kind;
    Frames dispatchers;        // the dispatcher's frame and those of its callers
    LIST(uint64_t) call_sites; // where the survey saw kernels return to
    LIST(Cut) cuts;
    // Where an application has prepared the input, before it calls the dispatcher. No cut comes
    // earlier. The address is 0 if it does nothing of the kind.
    Cut prepared;
} Plan;

// With a prober, it gives up as soon as cuts within loops would have to be listed.
bool survey(Session *session, Prober *prober, const Graph *graph, const Tensors *tensors,
            Cutting cutting, Plan *plan, Error *error);
bool plan_has_call_site(const Plan *plan, uint64_t address);
void plan_free(Plan *plan);
