// Common subexpressions.
#include "graph/rules/rules.h"

// Enough of a constant to tell most apart.
enum { HASHED_BYTES = 64 };

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = hash_mix(hash, ((const uint8_t *)bytes)[i]);
    return hash;
}

static uint64_t hash_input(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    size_t size = shape_size(&value->shape) * type_size(value->type);
    return value->data ? hash_bytes(0, value->data, size < HASHED_BYTES ? size : HASHED_BYTES)
                       : hash_mix(id, 0);
}

// The inputs' hashes are added, so that their order does not matter.
static uint64_t hash_node(const Graph *graph, const Node *node) {
    NamedAttribute attributes[MAX_ATTRIBUTES];
    int count = graph_node_attributes(graph, node, attributes);
    uint64_t hash = node->op;
    for (int i = 0; i < count; i++)
        hash = hash_bytes(hash, attributes[i].ints, attributes[i].count * sizeof(int64_t));
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        hash += hash_input(graph, match_input(node, slot));
    return hash;
}

static bool same_inputs(const Graph *graph, const Node *a, const Node *b, bool swapped) {
    for (size_t slot = 0; slot < a->inputs.count; slot++)
        if (!match_identical(graph, match_input(a, slot),
                             match_input(b, swapped ? 1 - slot : slot)))
            return false;
    return true;
}

static bool same_node(const Graph *graph, const Node *a, const Node *b) {
    return a->op == b->op && a->inputs.count == b->inputs.count &&
           (same_inputs(graph, a, b, false) ||
            (op_has(a->op, OP_COMMUTES) && same_inputs(graph, a, b, true))) &&
           match_same_attributes(graph, a, b);
}

// The value that has been visited under this key, which is `id` if there was none. Values whose
// hashes are equal by chance take the next free keys.
static ValueId first_with_key(Rewriter *rewriter, uint64_t key, ValueId id) {
    MapValue *entry = map_insert(&rewriter->visited, key);
    rewriter_require(rewriter, entry);
    entry->number = entry->number ? entry->number : (uint64_t)id + 1;
    return (ValueId)entry->number - 1;
}

// The second of two equal nodes -> the first. Exact. Equal small constants count as one input, but
// stay apart, so that each layer keeps parameters of its own.
ValueId rule_merge_duplicates(Rewriter *rewriter, const Node *node) {
    const Graph *graph = rewriter->graph;
    if (node->op == OP_PLACEHOLDER)
        return NO_VALUE;
    for (uint64_t key = hash_node(graph, node);; key++) {
        const Node *first = graph_producer(graph, first_with_key(rewriter, key, node->output));
        if (first == node)
            return NO_VALUE;
        if (rewriter_uses(rewriter, first->output) && same_node(graph, first, node))
            return first->output;
    }
}

static bool is_worth_sharing(const Rewriter *rewriter, ValueId id) {
    double number;
    return rewriter_uses(rewriter, id) && graph_value(rewriter->graph, id)->data &&
           graph_size(rewriter->graph, id) > 1 && !match_number(rewriter->graph, id, &number);
}

// Constants with the same shape and bits -> the first, as in the cells of an unrolled RNN. Exact.
// Those that hold one number throughout are equal by chance, and stay apart.
int pass_share_constants(Rewriter *rewriter) {
    Graph *graph = rewriter->graph;
    int hits = 0;
    for (ValueId id = 0, first; (size_t)id < graph->values.count; id++) {
        if (!is_worth_sharing(rewriter, id))
            continue;
        for (uint64_t key = hash_input(graph, id);
             (first = first_with_key(rewriter, key, id)) != id &&
             !match_same_bits(graph_value(graph, first), graph_value(graph, id));)
            key++;
        graph_value(graph, id)->same_as = first == id ? NO_VALUE : first;
        hits += first != id;
    }
    for (size_t i = 0; i < rewriter->order.count; i++)
        rewriter_resolve(graph, &graph_node(graph, rewriter->order.items[i])->inputs);
    rewriter_resolve(graph, &graph->outputs);
    return hits;
}
