#include "import/call.h"

#include <string.h>

#include "support/bits.h"

#define TENSOR_ROW(op, name, family, fewest, most, infer, run, import, ...) \
    {name, import, most, NULL, op},
#define UNARY_ROW(op, value, name, ...) {name, import_unary, 1, NULL, op},
#define BINARY_ROW(op, value, name, ...) {name, import_binary, 2, NULL, op},

// The graph's own operators. An entry of the same name in another table comes first.
static const Operator FROM_OP_TABLE[] = {TENSOR_OPS(TENSOR_ROW) UNARY_OPS(UNARY_ROW)
                                             BINARY_OPS(BINARY_ROW){0}};

const Operator *call_find_operator(const char *name) {
    const Operator *tables[] = {IMPORT_ACTIVATIONS, IMPORT_CONSTANTS,
                                IMPORT_ELEMENTWISE, IMPORT_LAYOUTS,
                                IMPORT_PADS,        IMPORT_REDUCTIONS,
                                IMPORT_RESIZES,     IMPORT_WINDOWS,
                                IMPORT_ATTENTION,   IMPORT_EINSUM,
                                IMPORT_INDEXING,    IMPORT_SEQUENCES,
                                FROM_OP_TABLE,      NULL};
    for (const Operator **table = tables; *table; table++)
        for (const Operator *entry = *table; entry->name; entry++)
            if (strcmp(entry->name, name) == 0 &&
                (entry->attributes || !op_has(entry->op, OP_IS_NOT_ONNX)))
                return entry;
    return NULL;
}

int call_word_index(const char *words, const void *text, size_t length) {
    for (int index = 0; *words; index++) {
        size_t word = strcspn(words, " ");
        if (word == length && length && memcmp(words, text, length) == 0)
            return index;
        words += word + (words[word] == ' ');
    }
    return -1;
}

static bool knows_attribute(const Operator *entry, const char *name) {
    const OpInfo *info = op_info(entry->op);
    const char *words = entry->attributes ? entry->attributes : source_text(info->also_imported);
    bool knows = call_word_index(words, name, strlen(name)) >= 0;
    for (const AttributeId *id = info->attributes; !entry->attributes && *id != AT_END; id++)
        knows |= !attribute_is_input(*id) && strcmp(attribute_name(*id), name) == 0;
    for (int i = 0; !entry->attributes && i < op_parameter_count(entry->op); i++)
        knows |= strcmp(info->parameters[i].name, name) == 0;
    return knows;
}

void call_run(Call *call, const Operator *entry) {
    for (size_t i = 0; i < call->attribute_count; i++) {
        const char *name = source_text(call->attributes[i].name);
        // ONNX sets aside names that start with two underscores for the notes of tools.
        if (!knows_attribute(entry, name) && strncmp(name, "__", 2) != 0)
            call_fail(call, "the attribute '%.64s' is not supported", name);
    }
    int64_t most = entry->most_inputs;
    if (!entry->attributes && op_info(entry->op)->most_imported)
        most = op_info(entry->op)->most_imported;
    for (size_t slot = 0; slot < call->input_count; slot++)
        if (call->inputs[slot] && most != ANY_COUNT && (int64_t)slot >= most)
            call_fail(call, "it has too many inputs");
    call->op = entry->op;
    call->outputs[0] = entry->import(call);
}

Tensor *call_optional(const Call *call, size_t slot) {
    Tensor *input = slot < call->input_count ? call->inputs[slot] : NULL;
    if (input && input->items)
        call_fail(call, "input %zu is a sequence", slot + 1);
    return input;
}

Tensor *call_input(const Call *call, size_t slot) {
    Tensor *input = call_optional(call, slot);
    if (!input)
        call_fail(call, "input %zu is missing", slot + 1);
    return input;
}

Tensor *call_constant(const Call *call, size_t slot) {
    Tensor *input = call_input(call, slot);
    if (!tensor_is_constant(input))
        call_fail(call, "input %zu depends on the model's input, which is not supported", slot + 1);
    return input;
}

Tensor *call_scalar(const Call *call, size_t slot) {
    Tensor *input = call_constant(call, slot);
    if (tensor_size(input) != 1)
        call_fail(call, "input %zu is not a single number", slot + 1);
    return input;
}

bool call_wants(const Call *call, size_t output) {
    return output < call->output_count && call->is_wanted[output];
}

const Onnx__AttributeProto *call_attribute(const Call *call, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
    for (size_t i = 0; i < call->attribute_count; i++) {
        const Onnx__AttributeProto *attribute = &call->attributes[i];
        if (strcmp(source_text(attribute->name), name) != 0)
            continue;
        if (attribute->type != type || (type == ATTRIBUTE_OF(TENSOR) && !attribute->t) ||
            (type == ATTRIBUTE_OF(SPARSE_TENSOR) && !attribute->sparse_tensor) ||
            (type == ATTRIBUTE_OF(GRAPH) && !attribute->g))
            call_fail(call, "the attribute '%s' has the wrong type", name);
        return attribute;
    }
    return NULL;
}

const Onnx__AttributeProto *call_required(const Call *call, const char *name,
                                          Onnx__AttributeProto__AttributeType type) {
    const Onnx__AttributeProto *attribute = call_attribute(call, name, type);
    if (!attribute)
        call_fail(call, "the attribute '%s' is missing", name);
    return attribute;
}

int64_t call_int(const Call *call, const char *name, int64_t otherwise) {
    const Onnx__AttributeProto *attribute = call_attribute(call, name, ATTRIBUTE_OF(INT));
    return attribute ? attribute->i : otherwise;
}

int64_t call_required_int(const Call *call, const char *name) {
    return call_required(call, name, ATTRIBUTE_OF(INT))->i;
}

float call_float(const Call *call, const char *name, float otherwise) {
    const Onnx__AttributeProto *attribute = call_attribute(call, name, ATTRIBUTE_OF(FLOAT));
    return attribute ? attribute->f : otherwise;
}

int call_axis(const Call *call, const Tensor *tensor, int64_t otherwise) {
    return tensor_axis(call->importer, call_int(call, "axis", otherwise), tensor->shape.rank);
}

int call_choice(const Call *call, const char *name, const char *words) {
    const Onnx__AttributeProto *attribute = call_attribute(call, name, ATTRIBUTE_OF(STRING));
    if (!attribute || !attribute->s.len)
        return 0;
    int index = call_word_index(words, attribute->s.data, attribute->s.len);
    if (index < 0)
        call_fail(call, "%s '%.*s' is not supported", name,
                  (int)min_of((int64_t)attribute->s.len, 64), (const char *)attribute->s.data);
    return index;
}

Integers call_integers(const Call *call, const char *name, int slot) {
    static const int64_t NONE[1];
    const Onnx__AttributeProto *attribute =
        name ? call_attribute(call, name, ATTRIBUTE_OF(INTS)) : NULL;
    if (attribute)
        return (Integers){attribute->n_ints ? attribute->ints : NONE, attribute->n_ints};
    if (slot == NO_SLOT || !call_optional(call, slot))
        return (Integers){0};
    Tensor *input = call_constant(call, slot);
    if (type_is_float(input->type) && tensor_size(input))
        call_fail(call, "input %d does not hold integers", slot + 1);
    return (Integers){tensor_cast(input, TYPE_INT64)->storage->data, tensor_size(input)};
}

Shape call_shape(const Call *call, const char *name, int slot) {
    Integers dims = call_integers(call, name, slot);
    if (!dims.items)
        call_fail(call, "the shape is missing");
    if (dims.count > MAX_RANK)
        call_fail(call, "the shape has more than %d axes", MAX_RANK);
    Shape shape = {.rank = (int)dims.count};
    memcpy(shape.dims, dims.items, dims.count * sizeof *dims.items);
    return shape;
}

Axes call_axes(const Call *call, Integers given, int rank) {
    Axes axes = {0};
    for (size_t i = 0; i < (given.count ? given.count : (size_t)rank); i++) {
        int axis = given.count ? tensor_axis(call->importer, given.items[i], rank) : (int)i;
        if (axes.mask >> axis & 1)
            call_fail(call, "axis %d is named twice", axis);
        axes.mask |= 1u << axis;
        axes.items[axes.count++] = axis;
    }
    return axes;
}
