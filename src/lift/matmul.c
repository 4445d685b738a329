// Sums of products of two tensors: a MatMul, or a layer whose weights are computed at run time.
#include "lift/sums.h"

// Sums of one length over the same two tensors. A row or column is named by its lowest element.
typedef struct {
    Lifter *lifter;
    const Sums *sums;
    Keyed *members;
    size_t count;
    Product *names; // by sum
    int64_t batch, height, width, depth;
    uint32_t *cells; // by member
} Grid;

// The members, keyed by their value in `high` and then by their row or column.
static Keyed *key_by_line(const Grid *grid, const uint32_t *high, bool by_column) {
    Keyed *order = scratch(grid->lifter, Keyed, grid->count);
    for (uint32_t i = 0; i < grid->count; i++) {
        Product name = grid->names[grid->members[i].item];
        order[i] = (Keyed){(high ? (uint64_t)high[i] << 32 : 0) | (by_column ? name.w : name.x), i};
    }
    return order;
}

// A matrix of the batch is named by its lowest row, which is passed on along columns and rows.
static uint32_t *name_matrices(const Grid *grid) {
    uint32_t *matrices = scratch(grid->lifter, uint32_t, grid->count);
    for (size_t i = 0; i < grid->count; i++)
        matrices[i] = grid->names[grid->members[i].item].x;
    // Under a triangular mask, a column and then a row lead to a full column.
    for (int round = 0; round < 3; round++) {
        FOR_EACH_GROUP (grid->lifter, line, key_by_line(grid, NULL, round % 2 == 0), grid->count) {
            uint32_t lowest = UINT32_MAX;
            for (size_t i = 0; i < line.count; i++)
                lowest = (uint32_t)min_of(lowest, matrices[line.items[i].item]);
            for (size_t i = 0; i < line.count; i++)
                matrices[line.items[i].item] = lowest;
        }
    }
    return matrices;
}

// Numbers the rows, or the columns, through all matrices. Returns how many each has; 0 if they
// differ.
static int64_t number_lines(Grid *grid, const uint32_t *matrices, bool of_columns,
                            uint32_t *numbers) {
    uint32_t lines = 0, each = 0;
    grid->batch = 0;
    FOR_EACH_GROUP (grid->lifter, line, key_by_line(grid, matrices, of_columns), grid->count) {
        for (size_t i = 0; i < line.count; i++)
            numbers[line.items[i].item] = lines;
        lines++;
        if (line.items + line.count < line.end &&
            line.items[line.count].key >> 32 == line.items[0].key >> 32)
            continue;
        each = each ? each : lines;
        if (lines != each * ++grid->batch)
            return 0;
    }
    return each;
}

// Under a mask, the compiler may have left out about half of the cells.
static bool measure(Grid *grid) {
    const uint32_t *matrices = name_matrices(grid);
    uint32_t *columns = scratch(grid->lifter, uint32_t, grid->count);
    grid->height = number_lines(grid, matrices, false, grid->cells);
    grid->width = number_lines(grid, matrices, true, columns);
    int64_t cells = grid->batch * grid->height * grid->width;
    for (size_t i = 0; cells > 0 && i < grid->count; i++)
        grid->cells[i] = (uint32_t)(grid->cells[i] * grid->width + columns[i] % grid->width);
    return cells > grid->batch && cells <= 2 * (int64_t)grid->count;
}

static bool agree(Tag *slot, Tag element) {
    *slot = *slot ? *slot : element;
    return *slot == element;
}

// Both tables have the depth as their last axis.
static bool fill_tables(const Grid *grid, Tag *left, Tag *right) {
    Keyed *order = scratch(grid->lifter, Keyed, (size_t)grid->depth);
    for (size_t i = 0; i < grid->count; i++) {
        const Product *products = grid->sums->products + grid->sums->starts[grid->members[i].item];
        for (int64_t k = 0; k < grid->depth; k++)
            order[grid->depth - 1 - k] = (Keyed){products[k].x, products[k].w};
        sort_keyed(grid->lifter, order, (size_t)grid->depth);
        int64_t row = grid->cells[i] / grid->width;
        int64_t column = row / grid->height * grid->width + grid->cells[i] % grid->width;
        for (int64_t k = 0; k < grid->depth; k++)
            if (!agree(&left[row * grid->depth + k], (Tag)order[k].key) ||
                !agree(&right[column * grid->depth + k], order[k].item))
                return false;
    }
    return true;
}

// The left operand's own axes are kept where they suit.
static Shape left_shape(const Grid *grid, Tag element, int64_t height) {
    Shape own = shape_of_element(grid->lifter, element);
    if (own.rank >= 2 && shape_size(&own) == grid->batch * height * grid->depth &&
        own.dims[own.rank - 1] == grid->depth && own.dims[own.rank - 2] == height)
        return own;
    // The heads of an attention, within each sequence.
    if (own.rank >= 3 && grid->batch > own.dims[0] && grid->batch % own.dims[0] == 0)
        return SHAPE(own.dims[0], grid->batch / own.dims[0], height, grid->depth);
    return grid->batch > 1 ? SHAPE(grid->batch, height, grid->depth) : SHAPE(height, grid->depth);
}

static Tag emit(const Grid *grid, const Tag *left, const Tag *right, int64_t height,
                int64_t width) {
    Lifter *lifter = grid->lifter;
    Shape shape = left_shape(grid, left[0], height);
    ValueId rows = view_build(lifter, left, shape, NULL);
    shape.dims[shape.rank - 2] = grid->depth;
    shape.dims[shape.rank - 1] = width;
    ValueId columns = view_build(
        lifter, table_transposed(lifter, right, grid->batch, width, grid->depth), shape, NULL);
    return lifter_elements(lifter, lifter_add(lifter, OP_MATMUL, NULL, rows, columns), false);
}

static bool lift_grid(Grid *grid, Tag *results) {
    Lifter *lifter = grid->lifter;
    grid->cells = scratch(lifter, uint32_t, grid->count);
    if (!measure(grid))
        return false;
    int64_t height = grid->height;
    int64_t width = grid->width;
    Tag *rows = scratch(lifter, Tag, (size_t)(grid->batch * height * grid->depth));
    Tag *columns = scratch(lifter, Tag, (size_t)(grid->batch * width * grid->depth));
    if (!fill_tables(grid, rows, columns))
        return false;
    // The left operand is the one that is read along its last axis.
    bool swaps = rows[1] != rows[0] + 1 && columns[1] == columns[0] + 1;
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the swap is the point
    Tag first =
        swaps ? emit(grid, columns, rows, width, height) : emit(grid, rows, columns, height, width);
    for (size_t i = 0; i < grid->count; i++) {
        int64_t cell = grid->cells[i];
        int64_t within = cell % (height * width);
        results[grid->members[i].item] =
            first + (Tag)(swaps ? cell - within + within % width * height + within / width : cell);
    }
    return true;
}

// Shorter sums beside a MatMul are its unfinished ones.
static void lift_group(Grid grid, Group group, Tag *results) {
    const uint32_t *totals = grid.sums->totals;
    const Keyed *all = group.items;
    size_t count = group.count;
    for (size_t i = 0; i < count; i++)
        grid.depth = max_of(grid.depth, totals[all[i].item]);
    grid.members = scratch(grid.lifter, Keyed, count);
    for (size_t i = 0; i < count; i++)
        if (totals[all[i].item] == grid.depth)
            grid.members[grid.count++] = all[i];
    if (!lift_grid(&grid, results))
        return;
    for (size_t i = 0; i < count; i++)
        if (totals[all[i].item] != grid.depth)
            results[all[i].item] = unlifted(UNLIFTED_UNFINISHED);
}

bool matmul_is_scaled_weight(const Lifter *lifter, Tag element) {
    const Tensor *tensor = tensor_of(lifter->tensors, element);
    const Node *node = graph_producer(lifter->graph, tensor->value);
    for (size_t i = 0; node && node->op == OP_MUL && i < node->inputs.count; i++) {
        const Value *factor = graph_value(lifter->graph, node->inputs.items[i]);
        if (factor->kind == VALUE_CONSTANT && shape_size(&factor->shape) == tensor->size)
            return true;
    }
    return false;
}

static void lift_as_layer(Lifter *lifter, const Sums *sums, Tag *results) {
    contraction_lift(lifter, sums, results);
    for (size_t i = 0; i < sums->count; i++)
        if (results[i] == PRODUCTS_SHARE_WEIGHT || results[i] == unlifted(UNLIFTED_CONTRACTION))
            results[i] = PRODUCTS_ARE_SEPARATE;
}

void matmul_lift(Lifter *lifter, const Sums *sums, Tag *results) {
    if (matmul_is_scaled_weight(lifter, sums->products[0].w)) {
        lift_as_layer(lifter, sums, results);
        return;
    }
    SCRATCH_SCOPE(&lifter->arena);
    Product *names = scratch(lifter, Product, sums->count);
    Keyed *members = scratch(lifter, Keyed, sums->count);
    size_t count = 0;
    for (size_t sum = 0; sum < sums->count; sum++) {
        Product name = {UINT32_MAX, UINT32_MAX};
        FOR_EACH_PRODUCT (sums, sum, i)
            name = (Product){(Tag)min_of(name.x, sums->products[i].x),
                             (Tag)min_of(name.w, sums->products[i].w)};
        names[sum] = name;
        results[sum] = PRODUCTS_ARE_SEPARATE;
        if (sums->totals[sum] > 1)
            members[count++] = (Keyed){(uint64_t)tensor_number(lifter->tensors, name.x) << 32 |
                                           tensor_number(lifter->tensors, name.w),
                                       (uint32_t)sum};
    }
    FOR_EACH_GROUP (lifter, group, members, count)
        lift_group((Grid){lifter, sums, .names = names}, group, results);
}
