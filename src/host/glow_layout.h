// Where a Glow bundle keeps its inputs and outputs, as its header or its own table says.
#pragma once

#include "host/plan.h"

// The arguments of a bundle's function.
enum { GLOW_WEIGHTS, GLOW_PLACEHOLDERS, GLOW_ACTIVATIONS, GLOW_AREAS };
enum { GLOW_ALIGNMENT = 64 };

typedef struct {
    char name[MAX_NAME];
    PlanTensor tensor;
    bool has_shape; // otherwise the type is unknown too, and the one axis counts the elements
} Placeholder;

// A zeroed layout is unknown.
typedef struct {
    char entry[MAX_NAME];
    bool has_sizes;
    uint64_t sizes[GLOW_AREAS];
    LIST(Placeholder) placeholders;
} GlowLayout;

// A bundle with the static interface has its sizes in the header, and one with the dynamic
// interface in the table NAME_config.
bool glow_read_header(const ModelFile *header, GlowLayout *layout, Error *error);
bool glow_read_config(const ModelFile *linked, const Symbol *config, GlowLayout *layout,
                      Error *error);
