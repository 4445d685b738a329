// The last resort for arithmetic that fits no operator: the operands of each result are listed with
// a Gather. That is exact, but explains nothing.
#include "lift/sums.h"

static Tag add_results(Lifter *lifter, Op op, const ValueId *inputs, size_t count,
                       Attributes attributes) {
    attributes.is_spelled_out = true;
    return lifter_elements(lifter, lifter_node(lifter, op, inputs, count, &attributes), false);
}

// A row for each list that is not empty, in the order in which the results are stored.
typedef struct {
    Keyed *rows; // `item` is the list's number
    Shape shape;
} Matrix;

// Gives each list that is not empty the result `failure` for now. False if there are none or too
// many.
static bool lay_out(Lifter *lifter, const uint32_t *starts, const Place *places, size_t count,
                    int failure, Tag *results, Matrix *matrix) {
    *matrix = (Matrix){scratch(lifter, Keyed, count), SHAPE(1, 0, 0)};
    int64_t *dims = matrix->shape.dims;
    for (size_t i = 0; i < count; i++) {
        results[i] = starts[i + 1] > starts[i] ? unlifted(failure) : TAG_ZERO;
        if (!results[i])
            continue;
        matrix->rows[dims[1]++] = (Keyed){(uint64_t)places[i].buffer << 32 | places[i].index, i};
        dims[2] = max_of(dims[2], starts[i + 1] - starts[i]);
    }
    sort_keyed(lifter, matrix->rows, (size_t)dims[1]);
    return dims[1] > 0 && dims[1] * dims[2] <= MAX_SPELLED_OPERANDS;
}

static void reduce_rows(Lifter *lifter, Op op, ValueId value, const Matrix *matrix, Tag *results) {
    Tag first = add_results(lifter, reduction_of(op), &value, 1, (Attributes){.axes = 1U << 2});
    for (int64_t row = 0; row < matrix->shape.dims[1]; row++)
        results[matrix->rows[row].item] = first + (Tag)row;
}

void spell_out_products(Lifter *lifter, const Sums *sums, Tag *results) {
    Matrix matrix;
    if (!lay_out(lifter, sums->starts, sums->places, sums->count, UNLIFTED_CONTRACTION, results,
                 &matrix))
        return;
    size_t width = (size_t)matrix.shape.dims[2];
    size_t size = (size_t)shape_size(&matrix.shape);
    // Short rows end in products of zeros.
    Tag *left = scratch(lifter, Tag, size);
    Tag *right = scratch(lifter, Tag, size);
    for (size_t row = 0; row < size / width; row++) {
        uint32_t begin = sums->starts[matrix.rows[row].item];
        for (uint32_t k = 0; begin + k < sums->starts[matrix.rows[row].item + 1]; k++) {
            left[row * width + k] = sums->products[begin + k].x;
            right[row * width + k] = sums->products[begin + k].w;
        }
    }
    ValueId products = lifter_add(lifter, OP_MUL, NULL, view_gather(lifter, left, matrix.shape),
                                  view_gather(lifter, right, matrix.shape));
    reduce_rows(lifter, OP_ADD, products, &matrix, results);
    for (size_t i = 0; i < sums->count; i++)
        if (sums->totals[i] != sums_known(sums, i))
            results[i] = unlifted(UNLIFTED_CONTRACTION);
}

void spell_out_windows(Lifter *lifter, Op op, const Windows *windows, const Place *places,
                       Tag *results) {
    Matrix matrix;
    if (!lay_out(lifter, windows->starts, places, windows->count, UNLIFTED_REDUCTION, results,
                 &matrix))
        return;
    size_t width = (size_t)matrix.shape.dims[2];
    size_t size = (size_t)shape_size(&matrix.shape);
    Tag *table = scratch(lifter, Tag, size);
    for (size_t row = 0; row < size / width; row++) {
        const uint32_t *bounds = &windows->starts[matrix.rows[row].item];
        Tag filler = op == OP_ADD ? TAG_ZERO : windows->elements[bounds[0]];
        for (size_t k = 0; k < width; k++)
            table[row * width + k] =
                bounds[0] + k < bounds[1] ? windows->elements[bounds[0] + k] : filler;
    }
    reduce_rows(lifter, op, view_gather(lifter, table, matrix.shape), &matrix, results);
}

void spell_out_elementwise(Lifter *lifter, Op op, int arity, const Tag *const *operands,
                           const Keyed *members, size_t count, Tag *results) {
    ValueId inputs[3];
    Tag *table = scratch(lifter, Tag, count);
    for (int k = 0; k < arity; k++) {
        for (size_t i = 0; i < count; i++)
            table[i] = operands[k][members[i].item];
        inputs[k] = view_gather(lifter, table, SHAPE(1, (int64_t)count));
    }
    Tag first = add_results(lifter, op, inputs, (size_t)arity, (Attributes){0});
    for (size_t i = 0; i < count; i++)
        results[members[i].item] = first + (Tag)i;
}
