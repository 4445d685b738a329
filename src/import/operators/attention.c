// Attention and RotaryEmbedding, spelt as ONNX defines them.
#include <math.h>

#include "import/call.h"

enum { SLOT_Q, SLOT_K, SLOT_V, SLOT_MASK, SLOT_PAST_K, SLOT_PAST_V, SLOT_KEY_COUNTS };
enum { OUTPUT_COUNT = 4 };
// The axes of an operand whose heads are apart.
enum { BATCH, HEADS, TOKENS, WIDTH };

static const int SWAP_HEADS_AND_TOKENS[] = {0, 2, 1, 3};

// [batch, tokens, heads * width] as [batch, tokens, heads, width].
static Tensor *split_heads(const Call *call, Tensor *x, const char *attribute) {
    int64_t heads = call_required_int(call, attribute);
    const int64_t *dims = x->shape.dims;
    if (x->shape.rank != 3 || heads < 1 || dims[2] % heads != 0)
        call_fail(call, "an input's shape does not suit %s", attribute);
    return tensor_reshape(x, SHAPE(dims[0], dims[1], heads, dims[2] / heads));
}

static Tensor *join_heads(Tensor *x) {
    const int64_t *dims = x->shape.dims;
    return tensor_reshape(x, SHAPE(dims[0], dims[1], dims[2] * dims[3]));
}

static Tensor *read_operand(const Call *call, size_t slot) {
    Tensor *x = call_input(call, slot);
    if (tensor_size(x) == 0 || !type_is_float(x->type))
        call_fail(call, "input %zu is empty, or holds no floats", slot + 1);
    if (x->shape.rank != 4)
        x = tensor_transpose(split_heads(call, x, slot == SLOT_Q ? "q_num_heads" : "kv_num_heads"),
                             SWAP_HEADS_AND_TOKENS);
    Tensor *past = slot == SLOT_Q ? NULL : call_optional(call, slot - SLOT_K + SLOT_PAST_K);
    return past ? tensor_concat((Tensor *[]){past, x}, 2, TOKENS) : x;
}

// Each head of keys or values serves several heads of queries that follow each other.
static Tensor *repeat_heads(const Call *call, Tensor *x, int64_t heads) {
    const int64_t *dims = x->shape.dims;
    if (heads % dims[HEADS] != 0)
        call_fail(call, "the heads of keys and values do not divide those of the queries");
    Tensor *apart =
        tensor_reshape(x, SHAPE(dims[BATCH], dims[HEADS], 1, dims[TOKENS], dims[WIDTH]));
    if (heads > dims[HEADS])
        return tensor_reshape(tensor_expand(apart, SHAPE(heads / dims[HEADS], 1, 1)),
                              SHAPE(dims[BATCH], heads, dims[TOKENS], dims[WIDTH]));
    return x;
}

// `bias` may be NULL.
static Tensor *add_mask(Tensor *bias, Tensor *mask, const Tensor *scores) {
    if (mask->type == TYPE_BOOL)
        mask = tensor_where(mask, tensor_scalar(scores, 0), tensor_scalar(scores, -INFINITY));
    return bias ? tensor_binary(OP_ADD, bias, mask) : mask;
}

// Keys that the given mask does not reach are masked.
static Tensor *read_mask(const Call *call, const Tensor *scores) {
    Tensor *mask = add_mask(NULL, call_input(call, SLOT_MASK), scores);
    int last = tensor_axis(call->importer, -1, mask->shape.rank);
    Shape rest = mask->shape;
    rest.dims[last] = scores->shape.dims[3] - rest.dims[last];
    if (rest.dims[last] <= 0)
        return mask;
    Tensor *parts[] = {mask, tensor_expand(tensor_scalar(mask, -INFINITY), rest)};
    return tensor_concat(parts, 2, last);
}

// What is added to the scores, or NULL.
static Tensor *find_bias(const Call *call, const Tensor *scores) {
    int64_t queries = scores->shape.dims[2], keys = scores->shape.dims[3];
    Tensor *bias = call_optional(call, SLOT_MASK) ? read_mask(call, scores) : NULL;
    Tensor *key = tensor_offsets(call->importer, SHAPE(keys), (int64_t[]){1});
    Tensor *query = tensor_offsets(call->importer, SHAPE(queries, 1), (int64_t[]){1, 0});
    // The queries come after the cached keys.
    Tensor *past = call_optional(call, SLOT_PAST_K), *counts = call_optional(call, SLOT_KEY_COUNTS);
    if (counts) {
        counts = tensor_reshape(counts, SHAPE(tensor_size(counts), 1, 1, 1));
        bias = add_mask(bias, tensor_binary(OP_LESS, key, counts), scores);
        query = tensor_binary(OP_ADD, query, tensor_with(OP_SUB, counts, (double)queries));
    } else if (past) {
        query = tensor_with(OP_ADD, query, (double)past->shape.dims[TOKENS]);
    }
    int64_t behind = call_int(call, "left_window_size", -1);
    int64_t ahead = call_int(call, "is_causal", 0) ? 0 : call_int(call, "right_window_size", -1);
    if (behind >= 0)
        bias = add_mask(
            bias, tensor_binary(OP_LESS_OR_EQUAL, query, tensor_with(OP_ADD, key, (double)behind)),
            scores);
    if (ahead >= 0)
        bias = add_mask(
            bias, tensor_binary(OP_LESS_OR_EQUAL, tensor_with(OP_SUB, key, (double)ahead), query),
            scores);
    return bias;
}

// A query that may see no key gets zeros, where Softmax gives NaNs.
static Tensor *zero_masked_rows(Tensor *shares, Tensor *bias) {
    Attributes over_keys = {.axes = 1u << (bias->shape.rank - 1), .keep_dims = true};
    Tensor *is_masked =
        tensor_with(OP_EQUAL, tensor_apply(OP_REDUCE_MAX, &bias, 1, &over_keys), -INFINITY);
    bool may_be_masked = !tensor_is_constant(is_masked);
    for (int64_t i = 0; !may_be_masked && i < tensor_size(is_masked); i++)
        may_be_masked = tensor_integer(is_masked, i);
    return may_be_masked ? tensor_where(is_masked, tensor_scalar(shares, 0), shares) : shares;
}

static Tensor *attention(Call *call) {
    Tensor *q = read_operand(call, SLOT_Q), *k = read_operand(call, SLOT_K);
    Tensor *v = read_operand(call, SLOT_V);
    int64_t heads = q->shape.dims[HEADS], shown = call_int(call, "qk_matmul_output_mode", 0);
    float scale = call_float(call, "scale", 1 / sqrtf((float)q->shape.dims[WIDTH]));
    float cap = call_float(call, "softcap", 0);
    Tensor *stages[4];
    stages[0] =
        tensor_matmul(q, tensor_transpose(repeat_heads(call, k, heads), (int[]){0, 1, 3, 2}));
    stages[0] = stages[1] = tensor_with(OP_MUL, stages[0], scale);
    if (cap > 0)
        stages[1] =
            tensor_with(OP_MUL, tensor_unary(OP_TANH, tensor_with(OP_DIV, stages[0], cap)), cap);
    Tensor *bias = find_bias(call, stages[1]);
    stages[2] = bias ? tensor_binary(OP_ADD, stages[1], bias) : stages[1];
    if (!shape_equal(&stages[2]->shape, &stages[1]->shape) || shown < 0 || shown > 3)
        call_fail(call, "the mask's shape or qk_matmul_output_mode is invalid");
    stages[3] = tensor_apply(OP_SOFTMAX, &stages[2], 1, &(Attributes){.axis = 3});
    stages[3] = bias ? zero_masked_rows(stages[3], bias) : stages[3];
    Tensor *others[OUTPUT_COUNT] = {NULL, k, v, stages[shown]};
    for (size_t i = 1; i < OUTPUT_COUNT && i < call->output_count; i++)
        call->outputs[i] = others[i];
    Tensor *y = tensor_matmul(stages[3], repeat_heads(call, v, heads));
    return call_input(call, SLOT_Q)->shape.rank == 4
               ? y
               : join_heads(tensor_transpose(y, SWAP_HEADS_AND_TOKENS));
}

// The cosines or the sines, with an axis of length 1 for the heads.
static Tensor *read_angles(const Call *call, size_t slot, int head_axis) {
    Tensor *table = call_input(call, slot), *positions = call_optional(call, 3);
    if (positions && table->shape.rank == 2)
        table = tensor_gather(table, positions, 0);
    const int64_t *dims = table->shape.dims;
    if (table->shape.rank != 3)
        call_fail(call, "input %zu has the wrong rank", slot + 1);
    return tensor_reshape(table, head_axis == 1 ? SHAPE(dims[0], 1, dims[1], dims[2])
                                                : SHAPE(dims[0], dims[1], 1, dims[2]));
}

static Tensor *rotary_embedding(Call *call) {
    Tensor *x = call_input(call, 0);
    int head_axis = x->shape.rank == 4 ? 1 : 2;
    x = head_axis == 1 ? x : split_heads(call, x, "num_heads");
    int64_t width = x->shape.dims[WIDTH], turned = call_int(call, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (turned < 2 || turned > width || turned % 2 != 0)
        call_fail(call, "rotary_embedding_dim does not suit the heads' width");
    // The two members of a pair lie along an axis of their own.
    int pair_axis = call_int(call, "interleaved", 0) ? WIDTH + 1 : WIDTH;
    Shape halves = x->shape, pairs = x->shape, whole = x->shape;
    halves.dims[WIDTH] = pairs.dims[WIDTH] = pairs.dims[WIDTH + 1] = turned / 2;
    pairs.dims[pair_axis] = 2;
    pairs.rank++;
    whole.dims[WIDTH] = turned;
    Tensor *front = tensor_reshape(tensor_slice_axis(x, WIDTH, 0, turned), pairs);
    Tensor *first = tensor_slice_axis(front, pair_axis, 0, 1), *a = tensor_reshape(first, halves);
    Tensor *b = tensor_reshape(tensor_slice_axis(front, pair_axis, 1, 1), halves);
    Tensor *cosine = read_angles(call, 1, head_axis), *sine = read_angles(call, 2, head_axis);
    Tensor *parts[] = {
        tensor_binary(OP_SUB, tensor_binary(OP_MUL, cosine, a), tensor_binary(OP_MUL, sine, b)),
        tensor_binary(OP_ADD, tensor_binary(OP_MUL, sine, a), tensor_binary(OP_MUL, cosine, b))};
    for (size_t i = 0; i < 2; i++)
        parts[i] = tensor_reshape(parts[i], first->shape);
    parts[0] = tensor_reshape(tensor_concat(parts, 2, pair_axis), whole);
    parts[1] = tensor_slice_axis(x, WIDTH, turned, width - turned);
    x = tensor_concat(parts, 2, WIDTH);
    return head_axis == 1 ? x : join_heads(x);
}

const Operator IMPORT_ATTENTION[] = {
    {"Attention", attention, 7,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
     "left_window_size right_window_size",
     0},
    {"RotaryEmbedding", rotary_embedding, 4, "interleaved num_heads rotary_embedding_dim", 0},
    {0},
};
