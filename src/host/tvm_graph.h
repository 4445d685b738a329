// The JSON that tells TVM's graph executor which kernel to call on which tensors.
#pragma once

#include <jansson.h>

#include "host/plan.h"
#include "host/reader.h"

typedef struct {
    PlanTensor tensor; // with no place yet
    size_t storage;
} TvmEntry;

typedef struct {
    const char *name;
    const char *function; // NULL for an input or a parameter
    bool flattens;        // its kernel takes tensors of one axis
    size_t first_output, output_count;
    size_t first_operand, operand_count;
} TvmNode;

typedef struct {
    json_t *root;
    LIST(TvmNode) nodes;
    LIST(TvmEntry) entries;
    LIST(size_t) operands; // entries
    LIST(size_t) heads;    // entries
    LIST(size_t) head_nodes;
    size_t storage_count;
} TvmGraph;

// Checks every index. tvm_graph_free is due in any case.
bool tvm_graph_parse(TvmGraph *graph, Text json, const char *label, Error *error);
void tvm_graph_free(TvmGraph *graph);

// Whether it calls no kernel.
bool tvm_node_is_idle(const TvmNode *node);
// Empty if the node's name says nothing about its output.
const char *tvm_output_name(const TvmNode *node);
// Relay numbers the constants that it binds.
bool tvm_is_bound_name(const char *name);
bool tvm_is_weight_name(const char *name);
