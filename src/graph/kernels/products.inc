// Matrix products.

// How much of a float32 matrix is widened at a time.
enum { PANEL_ROWS = 256, PANEL_COLUMNS = 512 };

// A row-major matrix inside an operand.
typedef struct {
    const Operand *operand;
    int64_t first, row_stride;
} Matrix;

// result += left * right, where `right` is stored as columns x depth if it is transposed.
typedef struct {
    Matrix left, right;
    bool right_is_transposed;
    int64_t rows, columns, depth;
    Real *result;
    int64_t result_stride;
} Product;

typedef struct {
    int64_t first, count;
} Range;

// A part of a matrix in this precision: in place if it can be, or else widened into `panel`.
static const Real *matrix_part(const Matrix *matrix, Range rows, Range columns, Real *panel,
                               int *stride) {
    int64_t first = matrix->first + rows.first * matrix->row_stride + columns.first;
    if (!needs_widening(matrix->operand)) {
        *stride = (int)matrix->row_stride;
        return (const Real *)matrix->operand->numbers + first;
    }
    for (int64_t row = 0; row < rows.count; row++)
        copy_elements(panel + row * columns.count, matrix->operand,
                      first + row * matrix->row_stride, columns.count);
    *stride = (int)columns.count;
    return panel;
}

static void multiply_parts(const Product *product, Range rows, Range columns, Range depth,
                           Real *left_panel, Real *right_panel) {
    bool transposed = product->right_is_transposed;
    int left_stride, right_stride;
    const Real *left = matrix_part(&product->left, rows, depth, left_panel, &left_stride);
    const Real *right = matrix_part(&product->right, transposed ? columns : depth,
                                    transposed ? depth : columns, right_panel, &right_stride);
    BLAS_GEMM(CblasRowMajor, CblasNoTrans, transposed ? CblasTrans : CblasNoTrans, (int)rows.count,
              (int)columns.count, (int)depth.count, 1, left, left_stride, right, right_stride, 1,
              product->result + rows.first * product->result_stride + columns.first,
              (int)product->result_stride);
}

static Range range_from(int64_t first, int64_t step, int64_t end) {
    return (Range){first, min_of(step, end - first)};
}

static bool multiply(const KernelCall *call, const Product *product) {
    bool widen_left = needs_widening(product->left.operand);
    bool widen_right = needs_widening(product->right.operand);
    int64_t rows = product->rows, columns = product->columns, depth = product->depth;
    int64_t row_step = widen_left ? min_of(rows, PANEL_ROWS) : rows;
    int64_t column_step = widen_right ? min_of(columns, PANEL_ROWS) : columns;
    int64_t depth_step = widen_left || widen_right ? min_of(depth, PANEL_COLUMNS) : depth;
    int64_t left_size = widen_left ? row_step * depth_step : 0;
    int64_t right_size = widen_right ? column_step * depth_step : 0;
    Real *panels = recycler_take(call->recycler, (left_size + right_size) * sizeof *panels);
    if (!panels)
        return error_no_memory(call->error);
    for (int64_t row = 0; row < rows; row += row_step)
        for (int64_t column = 0; column < columns; column += column_step)
            for (int64_t term = 0; term < depth; term += depth_step)
                multiply_parts(product, range_from(row, row_step, rows),
                               range_from(column, column_step, columns),
                               range_from(term, depth_step, depth), panels, panels + left_size);
    recycler_give(call->recycler, panels);
    return true;
}

// Starts the sums of a Conv or Gemm.
VECTORISED static void fill_with_bias(const KernelCall *call) {
    const Real *bias = call->operand_count == 3 ? call->operands[2].numbers : NULL;
    int64_t channels = call->shape->dims[1], area = shape_area(call->shape);
    for (int64_t plane = 0; plane < call->shape->dims[0] * channels; plane++)
        fill(results(call) + plane * area, area, bias ? bias[plane % channels] : 0);
}

// Keeps a sum for each lane, and so can be vectorised.
VECTORISED static Real dot(const Real *x, const float *weights, int64_t count) {
    enum { LANES = 128 / sizeof(Real) };
    Real sums[LANES] = {0}, total = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += x[i + lane] * weights[i + lane];
    for (; i < count; i++)
        total += x[i] * weights[i];
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

static bool run_gemm(const KernelCall *call) {
    enum { HUGE_MATRIX = 1 << 20 };
    const Operand *matrix = &call->operands[1];
    const float *weights = matrix->type == TYPE_FLOAT32 ? matrix->numbers : NULL;
    int64_t depth = call->operands[0].shape->dims[1];
    fill_with_bias(call);
    // Each weight is used once, so the copy that BLAS makes of it would take most of the time.
    if (weights && call->shape->dims[0] == 1 && shape_size(matrix->shape) >= HUGE_MATRIX) {
        for (int64_t i = 0; i < call->shape->dims[1]; i++)
            results(call)[i] += dot(call->operands[0].numbers, weights + i * depth, depth);
        return true;
    }
    Product product = {.left = {&call->operands[0], 0, depth},
                       .right = {&call->operands[1], 0, depth},
                       .right_is_transposed = true,
                       .rows = call->shape->dims[0],
                       .columns = call->shape->dims[1],
                       .depth = depth,
                       .result = results(call),
                       .result_stride = call->shape->dims[1]};
    return multiply(call, &product);
}

static bool run_matmul(const KernelCall *call) {
    const Operand *left = &call->operands[0], *right = &call->operands[1];
    Shape batch = shape_batch(call->shape);
    Shape left_batch = shape_batch(left->shape), right_batch = shape_batch(right->shape);
    int64_t rows = call->shape->dims[batch.rank], columns = call->shape->dims[batch.rank + 1];
    int64_t depth = right->shape->dims[right_batch.rank];
    fill(results(call), shape_size(call->shape), 0);
    for (int64_t i = 0; i < shape_size(&batch); i++) {
        int64_t left_index = shape_broadcast_index(&left_batch, &batch, i);
        int64_t right_index = shape_broadcast_index(&right_batch, &batch, i);
        Product product = {.left = {left, left_index * rows * depth, depth},
                           .right = {right, right_index * depth * columns, columns},
                           .rows = rows,
                           .columns = columns,
                           .depth = depth,
                           .result = results(call) + i * rows * columns,
                           .result_stride = columns};
        if (!multiply(call, &product))
            return false;
    }
    return true;
}
