// Sums of products of two tensors: a MatMul, or a layer whose weights are computed at run time.
#include "lift/lifter.h"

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

// Numbers the rows, or the columns, within each matrix. Returns how many each has; 0 if they
// differ.
static int64_t number_lines(const Grid *grid, const uint32_t *matrices, bool of_columns,
                            uint32_t *numbers) {
    Keyed *order = scratch(grid->lifter, Keyed, grid->count);
    for (size_t i = 0; i < grid->count; i++) {
        Product name = grid->names[grid->members[i].item];
        order[i] =
            (Keyed){(uint64_t)matrices[i] << 32 | (of_columns ? name.w : name.x), (uint32_t)i};
    }
    sort_keyed(grid->lifter, order, grid->count);
    int64_t each = 0;
    for (size_t i = 0, lines = 0; i < grid->count; i++) {
        numbers[order[i].item] = (uint32_t)lines;
        bool is_last = i + 1 == grid->count;
        lines += is_last || order[i + 1].key != order[i].key;
        if (!is_last && order[i + 1].key >> 32 == order[i].key >> 32)
            continue;
        if (each && each != (int64_t)lines)
            return 0;
        each = (int64_t)lines;
        lines = 0;
    }
    return each;
}

// Gives each member the lowest of the values of those that have its row, or its column.
static void spread_lowest(const Grid *grid, bool by_column, uint32_t *values) {
    Keyed *order = scratch(grid->lifter, Keyed, grid->count);
    for (size_t i = 0; i < grid->count; i++) {
        Product name = grid->names[grid->members[i].item];
        order[i] = (Keyed){by_column ? name.w : name.x, (uint32_t)i};
    }
    sort_keyed(grid->lifter, order, grid->count);
    for (size_t begin = 0, end; begin < grid->count; begin = end) {
        end = keyed_run_end(order, begin, grid->count);
        uint32_t lowest = UINT32_MAX;
        for (size_t i = begin; i < end; i++)
            lowest = (uint32_t)min_of(lowest, values[order[i].item]);
        for (size_t i = begin; i < end; i++)
            values[order[i].item] = lowest;
    }
}

// A matrix of the batch is named by its lowest row. Under a mask, the compiler may have left out
// about half of its cells.
static bool measure(Grid *grid) {
    Lifter *lifter = grid->lifter;
    uint32_t *matrices = scratch(lifter, uint32_t, grid->count);
    Keyed *order = scratch(lifter, Keyed, grid->count);
    for (size_t i = 0; i < grid->count; i++)
        matrices[i] = grid->names[grid->members[i].item].x;
    for (int round = 0; round < 3; round++)
        spread_lowest(grid, round % 2 == 0, matrices);
    for (size_t i = 0; i < grid->count; i++)
        order[i] = (Keyed){matrices[i], (uint32_t)i};
    sort_keyed(lifter, order, grid->count);
    for (size_t i = 0; i < grid->count; i++) {
        grid->batch += i == 0 || order[i].key != order[i - 1].key;
        matrices[order[i].item] = (uint32_t)grid->batch - 1;
    }
    uint32_t *columns = scratch(lifter, uint32_t, grid->count);
    grid->height = number_lines(grid, matrices, false, grid->cells);
    grid->width = number_lines(grid, matrices, true, columns);
    int64_t cells = grid->batch * grid->height * grid->width;
    for (size_t i = 0; i < grid->count; i++)
        grid->cells[i] =
            (uint32_t)((matrices[i] * grid->height + grid->cells[i]) * grid->width + columns[i]);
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
    Shape own = lifter_shape(grid->lifter, tensor_of(grid->lifter->tensors, element)->value);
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
    int64_t depth = grid->depth;
    Tag *transposed = scratch(lifter, Tag, (size_t)(grid->batch * width * depth));
    for (int64_t column = 0; column < grid->batch * width; column++)
        for (int64_t k = 0; k < depth; k++)
            transposed[(column / width * depth + k) * width + column % width] =
                right[column * depth + k];
    Shape shape = left_shape(grid, left[0], height);
    ValueId inputs[2] = {view_build(lifter, left, shape, NULL)};
    shape.dims[shape.rank - 2] = depth;
    shape.dims[shape.rank - 1] = width;
    inputs[1] = view_build(lifter, transposed, shape, NULL);
    return lifter_elements(lifter, lifter_node(lifter, OP_MATMUL, inputs, 2, NULL), false);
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
static void lift_group(Grid grid, Tag *results) {
    const uint32_t *totals = grid.sums->totals;
    const Keyed *all = grid.members;
    size_t count = grid.count;
    for (size_t i = 0; i < count; i++)
        grid.depth = max_of(grid.depth, totals[all[i].item]);
    grid.members = scratch(grid.lifter, Keyed, count);
    grid.count = 0;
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
    const Value *value = graph_value(lifter->graph, tensor_of(lifter->tensors, element)->value);
    const Node *node =
        value->kind == VALUE_COMPUTED ? graph_node(lifter->graph, value->producer) : NULL;
    for (size_t i = 0; node && node->op == OP_MUL && i < node->inputs.count; i++) {
        const Value *factor = graph_value(lifter->graph, node->inputs.items[i]);
        if (factor->kind == VALUE_CONSTANT &&
            shape_size(&factor->shape) == shape_size(&value->shape))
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
    ArenaMark mark = arena_mark(&lifter->arena);
    Product *names = scratch(lifter, Product, sums->count);
    Keyed *members = scratch(lifter, Keyed, sums->count);
    size_t count = 0;
    for (size_t sum = 0; sum < sums->count; sum++) {
        Product name = {UINT32_MAX, UINT32_MAX};
        for (uint32_t i = sums->starts[sum]; i < sums->starts[sum + 1]; i++)
            name = (Product){(Tag)min_of(name.x, sums->products[i].x),
                             (Tag)min_of(name.w, sums->products[i].w)};
        names[sum] = name;
        results[sum] = PRODUCTS_ARE_SEPARATE;
        if (sums->totals[sum] > 1)
            members[count++] = (Keyed){(uint64_t)tensor_number(lifter->tensors, name.x) << 32 |
                                           tensor_number(lifter->tensors, name.w),
                                       (uint32_t)sum};
    }
    sort_keyed(lifter, members, count);
    for (size_t begin = 0, end; begin < count; begin = end) {
        end = keyed_run_end(members, begin, count);
        lift_group((Grid){.lifter = lifter,
                          .sums = sums,
                          .members = members + begin,
                          .count = end - begin,
                          .names = names},
                   results);
    }
    arena_release(&lifter->arena, mark);
}
