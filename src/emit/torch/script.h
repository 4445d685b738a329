// The Python that is being put together: members of the class, their tensors, and statements.
#pragma once

#include "graph/graph.h"
#include "support/phrase.h"

typedef struct {
    const char *name; // in the state dictionary
    ElementType type;
    bool is_transposed; // a matrix whose data lie column by column
    Shape shape;
    const void *data;
} Weights;

enum { MAX_MODULE_WEIGHTS = 4 };

typedef struct {
    const char *name, *constructor;
    const void *sources[MAX_MODULE_WEIGHTS];
} Submodule;

typedef LIST(const char *) Lines;

typedef struct {
    const Graph *graph;
    size_t original_values; // later ones only serve to spell an operator
    Arena arena;
    NodeList order;
    // By value: how many nodes and outputs use it, the last such node, and its name in Python.
    int *uses;
    const Node **users;
    const char **names;
    const char *parameters, *results; // of forward
    Lines members, statements;
    LIST(Submodule) modules;
    LIST(Weights) weights;
    int64_t batch; // the first axis of all inputs and outputs; 0 if they differ
    bool takes_any_batch;
    bool has_functional, has_average_pool, has_early_reset, has_placeholder;
} Script;

#define say(script, ...) phrase(&(script)->arena, __VA_ARGS__)
#define script_push(script, list, ...) \
    (list_push(&(script)->list, __VA_ARGS__) ? (void)0 : arena_give_up(&(script)->arena))

static inline const Value *script_input(const Script *script, const Node *node, size_t slot) {
    return graph_value(script->graph, node->inputs.items[slot]);
}
static inline const Shape *script_output_shape(const Script *script, const Node *node) {
    return graph_shape(script->graph, node->output);
}

// literals.c
const char *script_number(Script *script, ElementType type, double number);
// A number of the node's attributes.
const char *script_float(Script *script, const Node *node, double number);
const char *script_string(Script *script, const char *text);
// "1, 2, 3"
const char *script_integers(Script *script, const int64_t *numbers, int count);
// "(1, 2, 3)", or the number alone if all are the same.
const char *script_sizes(Script *script, const int64_t *numbers, int count);
// ", dtype=torch.float64", or nothing for float32.
const char *script_dtype(Script *script, ElementType type);

// members.c: each returns how `forward` refers to it
const char *script_operand(Script *script, const Node *node, size_t slot);
const char *script_value(Script *script, ValueId id);
const char *script_buffer(Script *script, Weights weights);
// The weights are named within the module. An equal module with the same weights is used again.
const char *script_module(Script *script, const Node *node, const char *constructor,
                          const Weights *weights, size_t count);
Weights script_weights(const char *name, const Value *constant);

// layers.c, recurrent.c, windows.c, arithmetic.c and moves.c: the node as an expression. The
// graph's operator table says which serves which operator. A node with constant weights becomes a
// module.
typedef const char *Expression(Script *script, const Node *node);
#define DECLARE_EXPRESSION(op, name, family, fewest, most, infer, run, import, torch, ...) \
    Expression torch;
TENSOR_OPS(DECLARE_EXPRESSION) // NOLINT(readability-redundant-declaration): some rows share one
Expression torch_prelu;
// NULL unless the Gather or the MatMul suits nn.Embedding or nn.Linear.
Expression torch_embedding, torch_linear;
// The Add that an nn.Linear for this node takes in as its bias, or NULL.
const Node *script_bias_of(const Script *script, const Node *node);
// F.pad for the last `count` axes.
const char *script_pad(Script *script, const char *x, const int64_t *begin, const int64_t *end,
                       int count, const char *options);

// batch.c
void script_judge_batches(Script *script);
// Where it must, `forward` begins by taking a larger batch apart.
void script_guard_batch(Script *script);

// forward.c
void script_build(Script *script);
// code.c and safetensors.c
void script_write_code(Script *script, FILE *out);
void script_write_weights(Script *script, FILE *out);
