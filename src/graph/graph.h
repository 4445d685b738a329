// The tensor graph: values, and nodes that each compute one value.
#pragma once

#include <stdio.h>

#include "graph/ops.h"
#include "support/error.h"
#include "support/list.h"

typedef int32_t ValueId;
typedef int32_t NodeId;
typedef LIST(ValueId) ValueList;
typedef LIST(NodeId) NodeList;

enum { NO_VALUE = -1, NO_NODE = -1, NO_REGION = -1 };
enum { MAX_NAME = 256 };

typedef enum { VALUE_INPUT, VALUE_CONSTANT, VALUE_COMPUTED } ValueKind;

// A ValueId names one sequence of numbers for the graph's whole life. A rewrite may give it another
// shape or producer, or leave it unused, but never other contents in row-major order: the checks
// find the values in the program's memory by their ids.
typedef struct {
    ValueKind kind;
    ElementType type;
    Shape shape;
    NodeId producer;     // VALUE_COMPUTED only
    void *data;          // VALUE_CONSTANT only; owned
    char name[MAX_NAME]; // empty until graph_assign_names
    char layout[96];     // how the program stores a constant, such as "OIHW8i8o"; may be empty
    bool shape_is_fixed; // the user gave the shape, so no rewrite changes it
    ValueId same_as;     // the value with the same contents that took over its users, or NO_VALUE
    // For an input of integers that pick rows: they lie in [0, id_limit). 0 if no limit is known.
    int64_t id_limit;
    bool id_limit_is_inferred; // from where the table seems to end, not from a test in the code
} Value;

typedef struct {
    Op op;
    ValueList inputs;
    ValueId output;
    Attributes attributes;
    // The regions of the program that the node stands for. They differ once a rewrite has merged
    // the work of several into it.
    int first_region, region;
    char name[64];
} Node;

typedef struct {
    char text[MAX_NAME];
} PortName;

typedef LIST(PortName) PortNames;

// A zeroed Graph is empty. Nodes that no output needs stay in the list and are ignored.
typedef struct {
    LIST(Value) values;
    LIST(Node) nodes;
    ValueList inputs, outputs;
    ValueList first_states; // constants: what the last inputs are at first, where those are state
    PortNames input_names, output_names; // that they are to get, unless empty or missing
    int region;                          // given to new nodes
    Error error;                         // why the first constructor that failed did so
} Graph;

void graph_free(Graph *graph);

// The pointers last until the next constructor call.
static inline Value *graph_value(const Graph *graph, ValueId id) {
    return &graph->values.items[id];
}
static inline Node *graph_node(const Graph *graph, NodeId id) {
    return &graph->nodes.items[id];
}

static inline const Shape *graph_shape(const Graph *graph, ValueId id) {
    return &graph_value(graph, id)->shape;
}
static inline int64_t graph_size(const Graph *graph, ValueId id) {
    return shape_size(graph_shape(graph, id));
}
// The number of elements in all of them.
int64_t graph_total_size(const Graph *graph, const ValueList *values);

// NULL for an input, a constant or NO_VALUE.
static inline Node *graph_producer(const Graph *graph, ValueId id) {
    bool is_computed = id != NO_VALUE && graph_value(graph, id)->kind == VALUE_COMPUTED;
    return is_computed ? graph_node(graph, graph_value(graph, id)->producer) : NULL;
}
// float32 for NO_VALUE, so that a chain of constructors can go on to its end.
static inline ElementType graph_type(const Graph *graph, ValueId id) {
    return id == NO_VALUE ? TYPE_FLOAT32 : graph_value(graph, id)->type;
}

// The value that stands for `id` after rewriting: `id` itself, unless another took over its users.
ValueId graph_representative(const Graph *graph, ValueId id);
// Element `index` of a constant of any type.
static inline double graph_constant_element(const Value *constant, int64_t index) {
    return constant->type == TYPE_FLOAT32 ? ((const float *)constant->data)[index]
                                          : element_get(constant->type, constant->data, index);
}
static inline void graph_set_constant_element(Value *constant, int64_t index, double number) {
    element_set(constant->type, constant->data, index, number);
}
// Whether both nodes are parts of one Split.
bool graph_same_split(const Node *a, const Node *b);

// Constructors check types and shapes. On failure they set graph->error and return NO_VALUE, as
// they do when given NO_VALUE, so a chain of calls needs one test at its end.
ValueId graph_add_input(Graph *graph, Shape shape);
ValueId graph_add_typed_input(Graph *graph, ElementType type, Shape shape);
// Zero-filled: the caller writes the value's data.
ValueId graph_add_constant(Graph *graph, ElementType type, Shape shape);
ValueId graph_add_scalar(Graph *graph, ElementType type, double number);
ValueId graph_add_integer(Graph *graph, ElementType type, int64_t number);
// `attributes` may be NULL.
ValueId graph_add_node(Graph *graph, Op op, const ValueId *inputs, size_t input_count,
                       const Attributes *attributes);
ValueId graph_add_unary(Graph *graph, Op op, ValueId input);
ValueId graph_add_binary(Graph *graph, Op op, ValueId left, ValueId right);
// The right operand is a scalar of the left one's type.
ValueId graph_add_with_number(Graph *graph, Op op, ValueId left, double right);
ValueId graph_add_where(Graph *graph, ValueId condition, ValueId then, ValueId otherwise);
// These return `input` itself if it has that type or shape already.
ValueId graph_add_cast(Graph *graph, ValueId input, ElementType type);
ValueId graph_add_reshape(Graph *graph, ValueId input, Shape shape);

// Replaces `order` with the nodes that the outputs need, each after its inputs, and otherwise in
// the order of their regions.
bool graph_order(const Graph *graph, NodeList *order, Error *error);
// Declares `node`, a const Node *, for each node of such an order in turn.
// NOLINTBEGIN(bugprone-macro-parentheses): `node` is declared
#define FOR_EACH_NODE(node, graph, order)                                                   \
    for (size_t node##_at = 0, node##_once = 1; node##_once; node##_once = 0)               \
        for (const Node *node; node##_at < (order)->count &&                                \
                               (node = graph_node(graph, (order)->items[node##_at]), true); \
             node##_at++)
// NOLINTEND(bugprone-macro-parentheses)
// Checks that the needed nodes form no cycle and that their types and shapes follow from their
// inputs.
bool graph_verify(const Graph *graph, Error *error);
// Names the needed nodes and values: "conv3", "conv3.weight", "input", "output".
bool graph_assign_names(Graph *graph, Error *error);
// The name of the graph's output number `index`. The value has that name too, unless it is an
// input, a constant or an earlier output.
void graph_output_name(const Graph *graph, size_t index, char *name, size_t size);
// The needed nodes as deterministic text, one to a line. Works before names are assigned.
bool graph_print(const Graph *graph, FILE *out, Error *error);

// One attribute under its ONNX name, for every printer.
typedef struct {
    const char *name;
    bool is_input; // opset 17 takes it as a further input of the node, in this order
    enum { ATTRIBUTE_INT, ATTRIBUTE_INTS, ATTRIBUTE_FLOAT, ATTRIBUTE_TEXT } type;
    int count;
    int64_t ints[2 * MAX_RANK];
    double number;
    ElementType number_type;
    const char *text;
    bool is_list; // of that one text
} NamedAttribute;

// Returns how many attributes the node has.
int graph_node_attributes(const Graph *graph, const Node *node,
                          NamedAttribute attributes[MAX_ATTRIBUTES]);
