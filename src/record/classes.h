// Says between which stretches of a run a cut would split no tensor. A stretch is the arithmetic
// between two places at which a cut is possible. Computations that are the same
// operation on the same kind of operands form a class, and no class may lie on both sides of a cut.
#pragma once

#include "lift/tensors.h"

enum { MAX_GENERATIONS = 4 };

typedef struct {
    uint32_t first, last;
} Stretches;

// Two layers can be the same operation on one tensor, as at the fork of a residual block. If a
// deeper layer runs between them, they are generations of the class, with a cut allowed between.
typedef struct {
    bool is_multiplication; // seen as it ran, unlike nodes, which are made when a product is used
    int count; // above MAX_GENERATIONS, all are one: the two layers are fused tile by tile
    Stretches generations[MAX_GENERATIONS];
    uint32_t last_stretch, last_nest;
} Class;

typedef struct {
    LIST(uint64_t) signatures;   // by node; the top bits are its depth in operations
    LIST(uint8_t) layers;        // by node: how many contractions deep it is
    LIST(bool) is_opaque;        // by node: it is opaque, or made from something that is
    uint32_t last_plain_stretch; // that had work with a formula
    bool has_opaque_work;        // since the caller cleared this
    Map numbers;
    LIST(Class) classes;
    LIST(uint32_t) last_product_by_depth; // the stretch, plus one
    uint32_t stretch;
    // Only neighbours matter. Sums of products then differ only by their layer's number, so rows
    // with another past, such as a class token's, come back to the others' class.
    bool is_by_nests;
    int layers_before_nests; // these may have tiles to come, and so keep their kind of signature
    int deepest_layer;
    uint32_t nest; // how many inlined loop nests have begun to compute; set by the caller
    // By stretch: the last one in which its classes go on, in that nest or the next.
    LIST(uint32_t) neighbours;
} Classes;

// Takes in the work done since the last call, as part of this stretch.
bool classes_update(Classes *classes, Formula *formula, const Tensors *tensors, uint32_t stretch);
// Sets is_split[i] if a cut after stretch i would split a class. It has room for `count` stretches.
bool classes_find_splits(const Classes *classes, bool only_multiplications, bool *is_split,
                         size_t count);
// The same where each layer has loop nests of its own. These then follow each other, and a class
// that comes back later is another layer.
void classes_find_splits_nearby(const Classes *classes, bool *is_split, size_t count);
void classes_free(Classes *classes);
