// Stands a placeholder in for each buffer that could not be lifted, so that the rest still can be.
#include "lift/describe.h"
#include "lift/region_nodes.h"

// Results more than BUFFER_GAP bytes apart are of different buffers. The limits only keep the graph
// readable, since a placeholder is never evaluated.
enum { BUFFER_GAP = 4096, MAX_BUFFERS = 16, MAX_INPUTS = 64, MAX_STEPS = 200 };

typedef struct {
    RegionNodes *nodes;
    const char *refusal; // overrides the nodes' own reasons, if given
    LiftFindings *findings;
    Tag *sources; // by node: an element that it depends on, of the largest tensor
    Tag *stack;
} Placeholders;

static bool has_no_element(const RegionNodes *nodes, Tag tag) {
    return tag_is_node(tag) && !tag_is_element(lifted_tag(nodes, tag));
}

static void find_sources(Placeholders *placeholders) {
    const RegionNodes *nodes = placeholders->nodes;
    const Tensors *tensors = nodes->lifter->tensors;
    for (size_t i = 0; i < nodes->count; i++) {
        Tag operands[3];
        Tag *source = &placeholders->sources[i];
        int count = has_no_element(nodes, FIRST_NODE + (Tag)i)
                        ? formula_operands(nodes->lifter->formula, FIRST_NODE + (Tag)i, operands)
                        : 0;
        for (int k = 0; k < count; k++) {
            Tag element = has_no_element(nodes, operands[k])
                              ? placeholders->sources[operands[k] - FIRST_NODE]
                              : lifted_tag(nodes, operands[k]);
            if (tag_is_dynamic(element) &&
                (!*source || tensor_of(tensors, element)->size > tensor_of(tensors, *source)->size))
                *source = element;
        }
    }
}

typedef struct {
    ValueId inputs[MAX_INPUTS];
    size_t input_count;
    bool *is_seen;          // by value
    Tag cause;              // the earliest node that failed by itself
    const Site *typed_site; // of the opaque nodes, the one that shows the element type best
} Ancestry;

// Whether the value is elementwise work of this region, other than a contraction's bias.
static bool is_step(const Graph *graph, ValueId id) {
    const Node *node = producer_in_open_region(graph, id);
    if (!node)
        return false;
    OpFamily family = op_info(node->op)->family;
    const Node *first = node->op == OP_ADD ? graph_producer(graph, node->inputs.items[0]) : NULL;
    if (first && op_is_contraction(first->op))
        return false;
    return node->op == OP_WHERE ||
           (family != FAMILY_OTHER && family != FAMILY_POOL && family != FAMILY_REDUCE);
}

// The steps of an unknown function that happen to have a formula belong to its placeholder.
static void note_input(const Lifter *lifter, Ancestry *ancestry, ValueId value, int depth) {
    if (ancestry->is_seen[value] || graph_value(lifter->graph, value)->kind == VALUE_CONSTANT)
        return;
    ancestry->is_seen[value] = true;
    if (depth < MAX_STEPS && is_step(lifter->graph, value)) {
        FOR_EACH (const ValueId *, input, &graph_producer(lifter->graph, value)->inputs)
            note_input(lifter, ancestry, *input, depth + 1);
    } else if (ancestry->input_count < MAX_INPUTS) {
        ancestry->inputs[ancestry->input_count++] = value;
    }
}

static void trace(const Placeholders *placeholders, Tag root, Ancestry *ancestry) {
    RegionNodes *nodes = placeholders->nodes;
    const Lifter *lifter = nodes->lifter;
    const Formula *formula = lifter->formula;
    size_t depth = 0;
    for (placeholders->stack[depth++] = root; depth > 0;) {
        Tag node = placeholders->stack[--depth];
        Tag state = lifted_tag(nodes, node);
        if (is_unlifted(state) && state != unlifted(UNLIFTED_OPERAND) && node < ancestry->cause)
            ancestry->cause = node;
        if (op_is_opaque(formula_op(formula, node))) {
            const Site *site = &formula->sites.items[formula_expr(formula, node).c];
            if (site->element_rank >
                (ancestry->typed_site ? ancestry->typed_site->element_rank : 0))
                ancestry->typed_site = site;
        }
        Tag operands[3];
        for (int k = formula_operands(formula, node, operands); k-- > 0;) {
            Tag lifted = lifted_tag(nodes, operands[k]);
            if (!has_no_element(nodes, operands[k])) {
                if (tag_is_dynamic(operands[k]))
                    note_input(lifter, ancestry, tensor_of(lifter->tensors, lifted)->value, 0);
            } else if (!(nodes->flags[operands[k] - FIRST_NODE] & NODE_IS_VISITED)) {
                nodes->flags[operands[k] - FIRST_NODE] |= NODE_IS_VISITED;
                placeholders->stack[depth++] = operands[k];
            }
        }
    }
}

static const char *reason_text(Tag state) {
    switch (state - FIRST_ELEMENT) {
    case UNLIFTED_CONTRACTION: return "its sums of products are no convolution or dense layer";
    case UNLIFTED_LOOKUP:
        return "it reads where the input says, but not the rows of a table in order";
    case UNLIFTED_TRANSFORM: return "it is a step of a transform, and no result of its convolution";
    case UNLIFTED_REDUCTION: return "its windows are no pool or reduction";
    case UNLIFTED_UNFINISHED: return "some of its sums lack products that the others have";
    case UNLIFTED_STRAY:
        return "some of its sums take other elements or weights than the rest of the layer";
    default: return "its operands are not combined element by element";
    }
}

static void write_note(const Placeholders *placeholders, Tag example, Tag cause,
                       PlaceholderNote *note) {
    const Lifter *lifter = placeholders->nodes->lifter;
    describe_formula(lifter->formula, lifter->tensors, example, note->formula,
                     sizeof note->formula);
    if (placeholders->refusal) {
        snprintf(note->reason, sizeof note->reason, "%s", placeholders->refusal);
    } else if (lifted_tag(placeholders->nodes, cause) == unlifted(UNLIFTED_TOO_DEEP)) {
        snprintf(note->reason, sizeof note->reason,
                 "its formula passes the limit of %d operations in a row", MAX_LEVELS);
    } else if (op_is_opaque(formula_op(lifter->formula, cause))) {
        const Site *site = &lifter->formula->sites.items[formula_expr(lifter->formula, cause).c];
        char code[88];
        lifter->program.name_code(lifter->program.context, site->address, code, sizeof code);
        snprintf(note->reason, sizeof note->reason, "no formula for %.24s on tensor data at %s",
                 site->what, code);
    } else {
        placeholders->findings->has_unfitted_sums |=
            formula_op(lifter->formula, cause) != EXPR_LOOKUP &&
            lifted_tag(placeholders->nodes, cause) != unlifted(UNLIFTED_TRANSFORM);
        snprintf(note->reason, sizeof note->reason, "%s",
                 reason_text(lifted_tag(placeholders->nodes, cause)));
    }
}

static void add_buffer(const Placeholders *placeholders, Result *results, const Keyed *members,
                       size_t count) {
    RegionNodes *nodes = placeholders->nodes;
    Lifter *lifter = nodes->lifter;
    for (size_t i = 0; i < nodes->count; i++)
        nodes->flags[i] &= (uint8_t)~NODE_IS_VISITED;
    Tag example = *results[members[count / 2].item].tag;
    Ancestry ancestry = {.cause = UINT32_MAX,
                         .is_seen = scratch(lifter, bool, lifter->graph->values.count)};
    for (size_t i = 0; i < count; i++)
        trace(placeholders, *results[members[i].item].tag, &ancestry);
    bool is_double = results[members[0].item].size == sizeof(double);
    Attributes attributes = {.shape = SHAPE(1, (int64_t)count),
                             .to = is_double ? TYPE_FLOAT64 : TYPE_FLOAT32};
    write_note(placeholders, example, ancestry.cause == UINT32_MAX ? example : ancestry.cause,
               &attributes.note);
    size_t length = strlen(attributes.note.reason);
    if (ancestry.typed_site)
        snprintf(attributes.note.reason + length, sizeof attributes.note.reason - length,
                 "; it works on %s elements", ancestry.typed_site->element_type);

    // The buffer may have one word for each element of a tensor, whose shape it then gets.
    Tag *sources = scratch(lifter, Tag, count);
    for (size_t i = 0; i < count; i++)
        sources[i] = placeholders->sources[*results[members[i].item].tag - FIRST_NODE];
    bool found = table_is_permutation(lifter, sources, count);
    Tensor mirrored = found ? *tensor_of(lifter->tensors, sources[0]) : (Tensor){0};
    if (found)
        attributes.shape = lifter_shape(lifter, mirrored.value);
    placeholders->findings->mirrors_tensor |=
        found && count > 1 && !results[members[0].item].is_leftover;
    ValueId value =
        lifter_node(lifter, OP_PLACEHOLDER, ancestry.inputs, ancestry.input_count, &attributes);
    Tag first = lifter_elements(lifter, value, mirrored.shape_is_known);
    for (size_t i = 0; i < count; i++)
        *results[members[i].item].tag = first + (found ? sources[i] - mirrored.first : (Tag)i);
}

void placeholders_add(RegionNodes *nodes, const LiveOut *live_out, const char *refusal,
                      LiftFindings *findings) {
    Result *results = live_out->results.items;
    size_t count = live_out->results.count;
    Lifter *lifter = nodes->lifter;
    Keyed *members = scratch(lifter, Keyed, count);
    size_t left = 0;
    uint64_t buffer = 1;
    uint64_t previous = 0;
    for (size_t i = 0; i < count; i++) {
        if (!tag_is_node(*results[i].tag))
            continue;
        // Leftovers and spilled parts of sums are kept apart, so that they do not spoil a real
        // buffer.
        bool is_stray = results[i].is_leftover ||
                        lifted_tag(nodes, *results[i].tag) == unlifted(UNLIFTED_UNFINISHED);
        if (!is_stray && previous && results[i].place - previous > BUFFER_GAP &&
            buffer < MAX_BUFFERS)
            buffer++;
        previous = is_stray ? previous : results[i].place;
        members[left++] = (Keyed){is_stray ? 0 : buffer, (uint32_t)i};
    }
    if (left == 0)
        return;
    Placeholders placeholders = {nodes, refusal, findings, scratch(lifter, Tag, nodes->count),
                                 scratch(lifter, Tag, nodes->count + 1)};
    find_sources(&placeholders);
    FOR_EACH_GROUP (lifter, group, members, left)
        add_buffer(&placeholders, results, group.items, group.count);
}
