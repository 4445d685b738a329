// The names of one graph, branch or call of a function.
#pragma once

#include "import/tensor.h"

typedef struct Scope {
    Importer *importer;
    struct Scope *outer; // a branch sees the names around it; a function does not
    int depth;           // 0 for the model's own graph
    int64_t opset;
    bool is_repeated; // it is in a function or a loop, so its nodes may be visited again
    // Inside a function: what its references to attributes mean.
    const Onnx__FunctionProto *function;
    const struct Call *caller;
} Scope;

// The nodes of a scope, and the names that are needed of them.
typedef struct {
    Onnx__NodeProto *const *nodes;
    size_t node_count;
    const char **results; // NULL for one that is not needed
    size_t result_count;
} Body;

// Finds the last use of each name that the results depend on. Comes before any definition.
void scope_find_uses(Scope *scope, const Body *body);
bool scope_is_needed(Scope *scope, const char *name);
// They are loaded at their first use.
void scope_add_initializers(Scope *scope, const Onnx__GraphProto *graph);
void scope_define(Scope *scope, const char *name, Tensor *tensor);
Tensor *scope_get(Scope *scope, const char *name);
