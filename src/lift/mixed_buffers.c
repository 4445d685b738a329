// A buffer may hold constants among a tensor's elements: a causal mask's, or a class token. The
// next kernels treat all its words alike, but arithmetic on constants leaves no nodes, so they
// would seem to work on a ragged part of a tensor. Such a buffer therefore becomes a tensor of its
// own.
#include <math.h>

#include "lift/lifter.h"

// Rows of constants, such as a class token and a few register tokens, are told from unrelated
// neighbours in memory by their number and length, and by the size of their weights.
enum { FEWEST_COLUMNS = 4, MOST_CONSTANT_ROWS = 8 };
static const float LARGEST_PARAMETER = 1e6F;

typedef struct {
    Lifter *lifter;
    uint64_t address;
    Tag *tags;
    size_t count;
} MixedBuffer;

static void adopt(const MixedBuffer *buffer, size_t begin, ValueId value) {
    Lifter *lifter = buffer->lifter;
    size_t size = (size_t)shape_size(&graph_value(lifter->graph, value)->shape);
    Tag first = lifter_elements(lifter, value, false);
    for (size_t i = 0; i < size; i++)
        *lifter_word(lifter, buffer->address + 4 * (begin + i)) = buffer->tags[begin + i] =
            first + (Tag)i;
}

// The smallest part of the mask from which broadcasting gives the whole.
static ValueId build_mask(Lifter *lifter, const Tag *tags, Shape shape) {
    Tag *is_kept = scratch(lifter, Tag, (size_t)shape_size(&shape));
    for (int64_t i = 0, size = shape_size(&shape); i < size; i++)
        is_kept[i] = tag_is_dynamic(tags[i]);
    tags = broadcast_narrow(lifter, is_kept, tags, &shape);
    ValueId id;
    Value *mask = lifter_constant(lifter, TYPE_BOOL, shape, &id);
    for (int64_t i = 0, size = shape_size(&shape); i < size; i++)
        graph_set_constant_element(mask, i, tag_is_dynamic(tags[i]));
    return id;
}

// The elements of a tensor lie in order from `at` on, and one number takes the place of some.
static bool adopt_masked(const MixedBuffer *buffer, size_t at) {
    Lifter *lifter = buffer->lifter;
    Tensor tensor = *tensor_of(lifter->tensors, buffer->tags[at]);
    size_t begin = at - (buffer->tags[at] - tensor.first);
    if (begin > at || tensor.size > buffer->count - begin || tensor.is_buffer)
        return false;
    const Tag *tags = buffer->tags + begin;
    Tag filler = TAG_ZERO;
    bool has_gap = false;
    bool has_inner_filler = false;
    for (uint32_t i = 0; i < tensor.size; i++) {
        filler = filler || tag_is_dynamic(tags[i]) ? filler : tags[i];
        has_gap |= filler && tag_is_dynamic(tags[i]);
        has_inner_filler |= begin + i > at && !tag_is_dynamic(tags[i]);
        if (tag_is_dynamic(tags[i])
                ? tags[i] != tensor.first + i
                : formula_bits(lifter->formula, tags[i]) != formula_bits(lifter->formula, filler))
            return false;
    }
    // What lies only before the elements may be the upper half of a pointer or a size beside them.
    if (!has_inner_filler && !(fabsf(constant_float(lifter->formula, filler)) > SMALLEST_PARAMETER))
        return false;
    if (!has_gap || graph_value(lifter->graph, tensor.value)->type != TYPE_FLOAT32)
        return false;
    ValueId inputs[] = {build_mask(lifter, tags, lifter_shape(lifter, tensor.value)), tensor.value,
                        constants_weights(lifter, &filler, (Shape){0}, NULL)};
    adopt(buffer, begin, lifter_node(lifter, OP_WHERE, inputs, 3, NULL));
    return true;
}

static bool is_parameter(const Lifter *lifter, Tag tag) {
    float size = tag_is_dynamic(tag) ? 0 : fabsf(constant_float(lifter->formula, tag));
    return size > SMALLEST_PARAMETER && size < LARGEST_PARAMETER;
}

// The length of the rows, of which the constants are a few; 0 if they are not.
static int64_t row_length(const Lifter *lifter, const Tensor *tensor, const Tag *constants,
                          size_t count) {
    bool varies = false;
    for (size_t i = 1; i < count; i++)
        varies |= formula_bits(lifter->formula, constants[i]) !=
                  formula_bits(lifter->formula, constants[0]);
    Shape shape = lifter_shape(lifter, tensor->value);
    int64_t length = 0;
    for (int axis = 0; varies && 2 * count <= tensor->size && axis < shape.rank; axis++)
        if (shape.dims[axis] >= FEWEST_COLUMNS && (int64_t)count % shape.dims[axis] == 0 &&
            (int64_t)count <= MOST_CONSTANT_ROWS * shape.dims[axis])
            length = max_of(length, shape.dims[axis]);
    return length;
}

// All the elements of a tensor lie from `at` on, in any order, beside some rows of constants.
static bool adopt_joined(const MixedBuffer *buffer, size_t at) {
    Lifter *lifter = buffer->lifter;
    const Tag *tags = buffer->tags;
    Tensor tensor = *tensor_of(lifter->tensors, tags[at]);
    size_t end = at + tensor.size;
    size_t before = 0;
    size_t after = 0;
    while (before < at && is_parameter(lifter, tags[at - before - 1]))
        before++;
    while (end + after < buffer->count && is_parameter(lifter, tags[end + after]))
        after++;
    int64_t length = row_length(lifter, &tensor, tags + at - before, before);
    before = length ? before : 0;
    length = length || after == 0 ? length : row_length(lifter, &tensor, tags + end, after);
    if (length == 0 || end > buffer->count || tensor.is_buffer)
        return false;
    for (size_t i = at; i < end; i++)
        if (tags[i] - tensor.first >= tensor.size)
            return false;
    ValueId parts[2];
    parts[before > 0] = view_build(lifter, tags + at, SHAPE(1, tensor.size / length, length), NULL);
    parts[before == 0] =
        constants_weights(lifter, before ? tags + at - before : tags + end,
                          SHAPE(1, (int64_t)(before ? before : after) / length, length), NULL);
    adopt(buffer, at - before, lifter_node(lifter, OP_CONCAT, parts, 2, &(Attributes){.axis = 1}));
    return true;
}

void mixed_buffers_adopt(Lifter *lifter, const MemoryRanges *stored) {
    FOR_EACH (const MemoryRange *, range, stored) {
        SCRATCH_SCOPE(&lifter->arena);
        size_t count = range->size / 4;
        MixedBuffer buffer = {lifter, range->address, scratch(lifter, Tag, count), count};
        lifter_read_tags(lifter, *range, buffer.tags);
        // Each tensor is tried where it first appears.
        const Tag *tags = buffer.tags;
        uint32_t tried = UINT32_MAX;
        for (size_t at = 0; at < buffer.count; at++) {
            if (!tag_is_dynamic(tags[at]) || tensor_number(lifter->tensors, tags[at]) == tried)
                continue;
            if (!adopt_masked(&buffer, at))
                adopt_joined(&buffer, at);
            tried = tensor_number(lifter->tensors, tags[at]);
        }
    }
}
