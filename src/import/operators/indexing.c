// Operators that pick or place elements by their indices. Most become one Gather from the
// flattened tensor.
#include "import/call.h"

// Makes negative indices count from the front of an axis of that length.
static Tensor *from_front(Tensor *indices, int64_t length) {
    return tensor_where(tensor_with(OP_LESS, indices, 0),
                        tensor_with(OP_ADD, indices, (double)length), indices);
}

// `offsets` + the indices * `stride`.
static Tensor *advance(Tensor *offsets, Tensor *indices, int64_t length, int64_t stride) {
    tensor_check_indices(indices, length);
    indices = from_front(tensor_cast(indices, TYPE_INT64), length);
    return tensor_binary(OP_ADD, offsets,
                         stride == 1 ? indices : tensor_with(OP_MUL, indices, (double)stride));
}

// Where the elements lie that GatherElements and ScatterElements name.
static Tensor *element_offsets(const Call *call) {
    Tensor *x = call_input(call, 0), *indices = call_input(call, 1);
    int axis = call_axis(call, x, 0);
    bool suits = indices->shape.rank == x->shape.rank;
    for (int other = 0; suits && other < x->shape.rank; other++)
        suits = other == axis || indices->shape.dims[other] <= x->shape.dims[other];
    if (!suits)
        call_fail(call, "the indices do not suit the input's shape");
    int64_t strides[MAX_RANK];
    shape_strides(&x->shape, strides);
    int64_t stride = strides[axis];
    strides[axis] = 0;
    return advance(tensor_offsets(call->importer, indices->shape, strides), indices,
                   x->shape.dims[axis], stride);
}

static Tensor *gather_elements(Call *call) {
    return tensor_take(call_input(call, 0), element_offsets(call));
}

// GatherND and ScatterND name blocks by their leading coordinates. Returns the blocks' numbers, and
// sets `blocks` to the input with one axis for all of them.
static Tensor *block_numbers(const Call *call, Tensor **blocks) {
    Tensor *x = call_input(call, 0), *indices = call_input(call, 1);
    int last = tensor_axis(call->importer, -1, indices->shape.rank);
    int64_t shared = call_int(call, "batch_dims", 0), count = indices->shape.dims[last];
    if (shared < 0 || shared > last || count < 1 || shared + count > x->shape.rank)
        call_fail(call, "the indices or batch_dims do not suit the input's rank");
    Shape outer = x->shape, places = indices->shape, rest = {1, {0}};
    outer.rank = (int)(shared + count);
    places.rank = last;
    int64_t strides[MAX_RANK], batch_strides[MAX_RANK] = {0};
    shape_strides(&outer, strides);
    for (int axis = 0; axis < shared; axis++)
        batch_strides[axis] = outer.dims[axis] == 1 ? 0 : strides[axis];
    Tensor *numbers = tensor_offsets(call->importer, places, batch_strides);
    for (int i = 0; i < count; i++)
        numbers = advance(numbers, tensor_reshape(tensor_slice_axis(indices, last, i, 1), places),
                          outer.dims[shared + i], strides[shared + i]);
    rest.dims[0] = shape_size(&outer);
    for (int axis = outer.rank; axis < x->shape.rank; axis++)
        rest.dims[rest.rank++] = x->shape.dims[axis];
    *blocks = tensor_reshape(x, rest);
    return numbers;
}

static Tensor *gather_nd(Call *call) {
    Tensor *blocks, *numbers = block_numbers(call, &blocks);
    return tensor_gather(blocks, numbers, 0);
}

// Replaces blocks along the first axis: a Gather from the old ones with the new ones behind them.
static Tensor *scatter(const Call *call, Tensor *blocks, Tensor *numbers) {
    static const Op REDUCTIONS[] = {OP_COUNT, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    Op reduction = REDUCTIONS[call_choice(call, "reduction", "none add mul max min")];
    int64_t old_count = blocks->shape.dims[0], count = tensor_size(numbers);
    Shape shape = blocks->shape;
    shape.dims[0] = count;
    Tensor *updates = tensor_reshape(call_input(call, 2), shape);
    numbers = tensor_reshape(numbers, SHAPE(count));
    // A reduction may meet a block twice, so each round ends before a repetition.
    for (int64_t first = 0, end; first < count; first = end) {
        Tensor *sources = tensor_offsets(call->importer, SHAPE(old_count), (int64_t[]){1});
        for (end = first; end < count; end++) {
            if (reduction != OP_COUNT &&
                tensor_integer(sources, tensor_integer(numbers, end)) >= old_count)
                break;
            tensor_set_integer(sources, tensor_integer(numbers, end), old_count + end - first);
        }
        Tensor *fresh = tensor_slice_axis(updates, 0, first, end - first);
        if (reduction != OP_COUNT)
            fresh = tensor_binary(
                reduction,
                tensor_gather(blocks, tensor_slice_axis(numbers, 0, first, end - first), 0), fresh);
        blocks = tensor_gather(tensor_concat((Tensor *[]){blocks, fresh}, 2, 0), sources, 0);
    }
    return tensor_reshape(blocks, call_input(call, 0)->shape);
}

static Tensor *scatter_elements(Call *call) {
    Tensor *x = call_input(call, 0);
    call_constant(call, 1);
    return scatter(call, tensor_reshape(x, SHAPE(tensor_size(x))), element_offsets(call));
}

static Tensor *scatter_nd(Call *call) {
    call_constant(call, 1);
    Tensor *blocks, *numbers = block_numbers(call, &blocks);
    return scatter(call, blocks, numbers);
}

// 0, 1, 2 and so on along one axis of a tensor of that rank.
static Tensor *count_along(const Call *call, int axis, int rank, int64_t length) {
    return tensor_offsets(call->importer, shape_along_axis(length, axis, rank),
                          (int64_t[MAX_RANK]){1});
}

static Tensor *one_hot(Call *call) {
    Tensor *indices = tensor_cast(call_input(call, 0), TYPE_INT64);
    Tensor *values = tensor_reshape(call_input(call, 2), SHAPE(2));
    int64_t depth = tensor_integer(call_scalar(call, 1), 0);
    Shape shape = indices->shape;
    if (shape.rank == MAX_RANK)
        call_fail(call, "the result has more than %d axes", MAX_RANK);
    int axis = tensor_axis(call->importer, call_int(call, "axis", -1), shape.rank + 1);
    shape = shape_with_axis(&shape, axis);
    indices = tensor_reshape(indices, shape);
    if (call->opset >= 11)
        indices = from_front(indices, depth);
    return tensor_where(
        tensor_binary(OP_EQUAL, indices, count_along(call, axis, shape.rank, depth)),
        tensor_slice_axis(values, 0, 1, 1), tensor_slice_axis(values, 0, 0, 1));
}

// Before opset 13, everything from the axis on counted as one axis.
static Tensor *hardmax(Call *call) {
    Tensor *x = call_input(call, 0);
    Shape shape = x->shape;
    int axis = call_axis(call, x, call->opset < 13 && shape.rank > 1 ? 1 : -1);
    if (call->opset < 13) {
        x = tensor_as_matrix(x, axis);
        axis = 1;
    }
    Tensor *best = tensor_apply(OP_ARG_MAX, &x, 1, &(Attributes){.axis = axis, .keep_dims = true});
    Tensor *is_best =
        tensor_binary(OP_EQUAL, best, count_along(call, axis, x->shape.rank, x->shape.dims[axis]));
    return tensor_reshape(tensor_cast(is_best, x->type), shape);
}

// The smallest are the largest of the negated numbers.
Tensor *import_top_k(Call *call) {
    Tensor *x = call_input(call, 0);
    int64_t count =
        call->opset < 10 ? call_required_int(call, "k") : tensor_integer(call_scalar(call, 1), 0);
    bool is_largest = call_int(call, "largest", 1);
    int axis = call_axis(call, x, -1);
    Tensor *ranked = is_largest ? x : tensor_unary(OP_NEG, x);
    Attributes along = {.axis = axis, .axes = 1u << axis, .keep_dims = true, .size = count};
    Attributes indices = along;
    indices.gives_indices = true;
    if (call_wants(call, 1))
        call->outputs[1] = tensor_apply(count == 1 ? OP_ARG_MAX : OP_TOP_K, &ranked, 1, &indices);
    if (count == 1)
        return tensor_apply(is_largest ? OP_REDUCE_MAX : OP_REDUCE_MIN, &x, 1, &along);
    Tensor *values = tensor_apply(OP_TOP_K, &ranked, 1, &along);
    return is_largest ? values : tensor_unary(OP_NEG, values);
}

// Exporters use it on constants, as for arange.
static Tensor *non_zero(Call *call) {
    Tensor *x = call_constant(call, 0);
    int64_t count = 0, strides[MAX_RANK];
    for (int64_t i = 0; i < tensor_size(x); i++)
        count += tensor_real(x, i) != 0;
    Tensor *places = tensor_new(call->importer, TYPE_INT64, SHAPE(x->shape.rank, count));
    shape_strides(&x->shape, strides);
    for (int64_t i = 0, column = 0; column < count; i++) {
        for (int axis = 0; tensor_real(x, i) != 0 && axis < x->shape.rank; axis++)
            tensor_set_integer(places, axis * count + column,
                               i / strides[axis] % x->shape.dims[axis]);
        column += tensor_real(x, i) != 0;
    }
    return places;
}

static Tensor *eye_like(Call *call) {
    Tensor *x = call_input(call, 0);
    if (x->shape.rank != 2)
        call_fail(call, "the input is not a matrix");
    Tensor *distances = tensor_offsets(call->importer, x->shape, (int64_t[]){-1, 1});
    return tensor_cast(
        tensor_with(OP_EQUAL, distances, (double)call_int(call, "k", 0)),
        tensor_type_of(call->importer, call_int(call, "dtype", TYPE_INFO[x->type].onnx)));
}

const Operator IMPORT_INDEXING[] = {
    {"GatherElements", gather_elements, 2, "axis", 0},
    {"GatherND", gather_nd, 2, "batch_dims", 0},
    {"ScatterElements", scatter_elements, 3, "axis reduction", 0},
    {"Scatter", scatter_elements, 3, "axis", 0},
    {"ScatterND", scatter_nd, 3, "reduction", 0},
    {"OneHot", one_hot, 3, "axis", 0},
    {"Hardmax", hardmax, 1, "axis", 0},
    {"NonZero", non_zero, 1, "", 0},
    {"EyeLike", eye_like, 1, "dtype k", 0},
    {0},
};
