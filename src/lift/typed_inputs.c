#include "lift/typed_inputs.h"

#include "expr/ids.h"

static TypedInput add_typed_input(Lifter *lifter, Tensor words, ElementType type) {
    int64_t count = (4 * (int64_t)words.size + words.spare_bytes) / (int64_t)type_size(type);
    bool is_given = words.given_shape && shape_size(words.given_shape) == count;
    bool are_ids = type == TYPE_INT32 || type == TYPE_INT64;
    Attributes attributes = {.shape = is_given  ? *words.given_shape
                                      : are_ids ? SHAPE(1, count)
                                                : SHAPE(count)};
    snprintf(attributes.note.formula, sizeof attributes.note.formula, "%s in v%d",
             are_ids ? "ids" : type_name(type), words.value);
    snprintf(attributes.note.reason, sizeof attributes.note.reason,
             "one input is read both as %s and as %s", are_ids ? "ids" : type_name(type),
             are_ids ? "floats" : "another type");
    ValueId numbers = lifter_node(lifter, OP_PLACEHOLDER, &words.value, 1, &attributes);
    ValueId value = lifter_node(lifter, OP_CAST, &numbers, 1, &(Attributes){.to = type});
    return (TypedInput){words.value, value, lifter_elements(lifter, value, is_given), type,
                        is_given};
}

// Its first element. TAG_ZERO if the words are no whole number of that type's.
static Tag read_as(Lifter *lifter, Tensor words, ElementType type) {
    Tensors *tensors = lifter->tensors;
    FOR_EACH (const TypedInput *, input, &tensors->typed_inputs)
        if (input->words == words.value && input->type == type)
            return input->first;
    if (4 * (size_t)words.size % type_size(type) != 0)
        return TAG_ZERO;
    TypedInput added = add_typed_input(lifter, words, type);
    lifter_require(lifter, list_push(&tensors->typed_inputs, added));
    return added.first;
}

Tag typed_inputs_lift_view(Lifter *lifter, Expr view) {
    Tensor words = *tensor_of(lifter->tensors, view.a);
    ElementType type = formula_bits(lifter->formula, view.c);
    size_t size = type_size(type);
    size_t offset = 4 * (size_t)(view.a - words.first) + formula_bits(lifter->formula, view.b);
    bool is_aligned =
        offset % size == 0 && offset + size <= 4 * (size_t)words.size + words.spare_bytes;
    Tag first = is_aligned ? read_as(lifter, words, type) : TAG_ZERO;
    return first ? first + (Tag)(offset / size) : unlifted(UNLIFTED_ELEMENTWISE);
}

// A shape that the user or the model's interface has given settles it. Otherwise the sample does.
static bool look_like_int64(const Lifter *lifter, const Tensor *words) {
    if (words->given_shape)
        return 2 * shape_size(words->given_shape) == words->size;
    bool are_pairs = words->size % 2 == 0;
    for (Tag word = words->first; are_pairs && word < words->first + words->size; word += 2)
        are_pairs =
            ids_is_small(lifter->formula, word + 1) &&
            ids_sample(lifter->formula, word + 1) == -(ids_sample(lifter->formula, word) < 0);
    return are_pairs;
}

Tag typed_inputs_ids(Lifter *lifter, Tag word, size_t *size) {
    const Tensors *tensors = lifter->tensors;
    Tensor words = *tensor_of(tensors, word);
    FOR_EACH (const TypedInput *, input, &tensors->typed_inputs) {
        if (input->words == words.value &&
            (input->type == TYPE_INT32 || input->type == TYPE_INT64)) {
            *size = *size ? *size : type_size(input->type);
            return *size == type_size(input->type) ? input->first : TAG_ZERO;
        }
    }
    *size = *size ? *size : look_like_int64(lifter, &words) ? 8 : 4;
    return read_as(lifter, words, *size == 8 ? TYPE_INT64 : TYPE_INT32);
}

// False, and no change, if the outputs do not need it, or need the words as floats too.
static bool take_over(Graph *graph, const TypedInput *input, const NodeList *order) {
    bool is_used = false;
    FOR_EACH (const NodeId *, id, order) {
        const Node *node = graph_node(graph, *id);
        is_used |= node->output == input->value;
        FOR_EACH (const ValueId *, operand, &node->inputs)
            if (*operand == input->words && node->op != OP_PLACEHOLDER)
                return false;
    }
    if (!is_used)
        return false;
    FOR_EACH (const NodeId *, id, order)
        FOR_EACH (ValueId *, operand, &graph_node(graph, *id)->inputs)
            if (*operand == input->words)
                *operand = input->value;
    Value *typed = graph_value(graph, input->value);
    typed->kind = VALUE_INPUT;
    typed->producer = NO_NODE;
    typed->shape_is_fixed = input->has_given_shape;
    return true;
}

void typed_inputs_finish(Lifter *lifter, const NodeList *order) {
    Graph *graph = lifter->graph;
    FOR_EACH (const TypedInput *, input, &lifter->tensors->typed_inputs) {
        // Doubles may also be read from a placeholder's words. Of two readings, one stays unlifted.
        FOR_EACH (ValueId *, port, &graph->inputs)
            if (*port == input->words && take_over(graph, input, order))
                *port = input->value;
    }
}
