// Common subexpressions.
#include <string.h>

#include "graph/rules/rules.h"

// Enough of a constant to tell most apart.
enum { HASHED_BYTES = 64 };

// FNV-1a.
static uint64_t hash_bytes(const void *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

static uint64_t hash_input(const Graph *graph, ValueId id) {
    const Value *value = graph_value(graph, id);
    if (!value->data)
        return hash_bytes(&id, sizeof id);
    size_t size = shape_size(&value->shape) * type_size(value->type);
    return hash_bytes(value->data, size < HASHED_BYTES ? size : HASHED_BYTES);
}

// The inputs' hashes are added, so that their order does not matter.
static uint64_t hash_node(const Graph *graph, const Node *node) {
    NamedAttribute attributes[MAX_ATTRIBUTES];
    int count = graph_node_attributes(graph, node, attributes);
    uint64_t hash = hash_bytes(&node->op, sizeof node->op);
    for (int i = 0; i < count; i++)
        hash = hash * 31 + hash_bytes(attributes[i].ints, attributes[i].count * sizeof(int64_t));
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
    if (a->op != b->op || a->inputs.count != b->inputs.count)
        return false;
    return (same_inputs(graph, a, b, false) ||
            (op_has(a->op, OP_COMMUTES) && same_inputs(graph, a, b, true))) &&
           match_same_attributes(graph, a, b);
}

// The second of two equal nodes -> the first. Exact. Equal small constants count as one input, but
// stay apart, so that each layer keeps parameters of its own.
ValueId rule_merge_duplicates(Rewriter *rewriter, const Node *node) {
    const Graph *graph = rewriter->graph;
    NodeList *table = &rewriter->visited;
    if (node->op == OP_PLACEHOLDER)
        return NO_VALUE;
    size_t bucket = hash_node(graph, node) % table->count;
    for (; table->items[bucket] != NO_NODE; bucket = (bucket + 1) % table->count) {
        const Node *earlier = graph_node(graph, table->items[bucket]);
        if (earlier == node)
            return NO_VALUE;
        if (rewriter_uses(rewriter, earlier->output) && same_node(graph, earlier, node))
            return earlier->output;
    }
    table->items[bucket] = graph_value(graph, node->output)->producer;
    return NO_VALUE;
}

static bool is_worth_sharing(const Rewriter *rewriter, ValueId id) {
    float number;
    return rewriter_uses(rewriter, id) && graph_value(rewriter->graph, id)->data &&
           match_size(rewriter->graph, id) > 1 && !match_number(rewriter->graph, id, &number);
}

static bool have_same_bits(const Value *a, const Value *b) {
    return a->type == b->type && shape_equal(&a->shape, &b->shape) &&
           memcmp(a->data, b->data, shape_size(&a->shape) * type_size(a->type)) == 0;
}

// Constants with the same shape and bits -> the first, as in the cells of an unrolled RNN. Exact.
// Those that hold one number throughout are equal by chance, and stay apart.
bool pass_share_constants(Rewriter *rewriter, int *hits) {
    Graph *graph = rewriter->graph;
    size_t buckets = 2 * graph->values.count + 1;
    const Value **table = calloc(buckets, sizeof(const Value *));
    if (!table)
        return error_no_memory(rewriter->error);
    for (ValueId id = 0; (size_t)id < graph->values.count; id++) {
        if (!is_worth_sharing(rewriter, id))
            continue;
        Value *value = graph_value(graph, id);
        size_t bucket = hash_input(graph, id) % buckets;
        while (table[bucket] && !have_same_bits(table[bucket], value))
            bucket = (bucket + 1) % buckets;
        if (table[bucket]) {
            value->same_as = (ValueId)(table[bucket] - graph->values.items);
            ++*hits;
        } else {
            table[bucket] = value;
        }
    }
    free(table);
    for (size_t i = 0; i < rewriter->order.count; i++)
        rewriter_resolve(graph, &graph_node(graph, rewriter->order.items[i])->inputs);
    rewriter_resolve(graph, &graph->outputs);
    return true;
}
