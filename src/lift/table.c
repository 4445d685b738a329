#include "lift/table.h"

#include <math.h>

#include "lift/typed_inputs.h"

// Compilers align their constants to at most this.
enum { ALIGNMENT = 64, CHUNK_WORDS = 1 << 14 };

// How many times larger than the sample's rows a weight may be.
static const float MAX_GROWTH = 1e6F;

static size_t read_constants(Lifter *lifter, uint64_t address, uint32_t *words, size_t count) {
    return lifter->program.read_constants(lifter->program.context, address, words, count);
}

// What follows a table in memory is as a rule a pointer, an allocator's size, text or code.
static bool is_plausible(const uint32_t *pair, float largest) {
    enum { LARGEST_SIZE = 1 << 28, ADDRESS_BITS = 47 };
    bool is_integer =
        pair[1] == 0 ? pair[0] - 1 < LARGEST_SIZE : pair[1] < 1U << (ADDRESS_BITS - 32);
    return !is_integer && fabsf(float_of_bits(pair[0])) <= largest * MAX_GROWTH &&
           fabsf(float_of_bits(pair[1])) <= largest * MAX_GROWTH;
}

// Where the constants from `address` on stop being weights, at `limit` at the latest.
static uint64_t end_of_weights(Lifter *lifter, uint64_t address, uint64_t limit, float largest) {
    uint32_t *words = scratch(lifter, uint32_t, CHUNK_WORDS);
    for (address = (address + 7) / 8 * 8; address < limit;) {
        size_t count = read_constants(lifter, address, words, CHUNK_WORDS);
        for (size_t i = 0; i + 1 < count && address < limit; i += 2, address += 8)
            if (!is_plausible(words + i, largest))
                return address;
        if (count < CHUNK_WORDS)
            return address + 4 * (count % 2);
    }
    return limit;
}

// Returns false if a word is missing.
static bool read_rows(Lifter *lifter, const Columns *columns, int64_t rows, float *numbers) {
    size_t step = (size_t)columns->map.stride / 4;
    int64_t at_once = max_of(1, CHUNK_WORDS / (int64_t)step);
    uint32_t *words = scratch(lifter, uint32_t, (size_t)at_once * step);
    for (size_t begin = 0, end; begin < columns->width; begin = end) {
        uint64_t first = columns->addresses[begin];
        for (end = begin; end < columns->width && columns->addresses[end] - first < 4 * step;)
            end++;
        for (int64_t row = 0; row < rows; row += at_once) {
            size_t count = (size_t)min_of(at_once, rows - row);
            size_t needed = (count - 1) * step + (columns->addresses[end - 1] - first) / 4 + 1;
            if (read_constants(lifter, first + 4 * step * (uint64_t)row, words, needed) < needed)
                return false;
            for (size_t i = 0; i < count; i++)
                for (size_t k = begin; k < end; k++)
                    numbers[((size_t)row + i) * columns->width + k] =
                        float_of_bits(words[i * step + (columns->addresses[k] - first) / 4]);
        }
    }
    return true;
}

static uint64_t end_of_rows(const Table *table, int64_t rows) {
    return table->last_address + 4 + (uint64_t)((rows - 1) * table->stride);
}

static int64_t rows_before(const Table *table, uint64_t end) {
    return end < end_of_rows(table, table->least_rows)
               ? table->least_rows
               : (int64_t)(end - end_of_rows(table, 1)) / table->stride + 1;
}

static void end_at(Table *table, uint64_t start) {
    if (start >= end_of_rows(table, table->least_rows) && start <= table->end) {
        table->end = start;
        table->ends_at_constant = true;
    }
}

static void end_at_constants(const Tensors *tensors, Table *table) {
    FOR_EACH (const uint64_t *, start, &tensors->constant_starts)
        end_at(table, *start);
}

static bool find_end(Lifter *lifter, const Columns *columns, Table *table) {
    size_t count = (size_t)table->least_rows * columns->width;
    float *numbers = scratch(lifter, float, count);
    if (!read_rows(lifter, columns, table->least_rows, numbers))
        return false;
    float largest = 1;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(numbers[i]));
    end_at_constants(lifter->tensors, table);
    uint64_t end =
        end_of_weights(lifter, end_of_rows(table, table->least_rows), table->end, largest);
    table->ends_at_constant &= end >= table->end;
    table->end = end < table->end ? end : table->end;
    return true;
}

static bool are_alike(const Table *a, const Table *b) {
    return a->address == b->address && a->last_address == b->last_address &&
           a->stride == b->stride && a->width == b->width && a->is_bounded == b->is_bounded &&
           (!a->is_bounded || a->end == b->end);
}

ValueId table_read(Lifter *lifter, const Columns *columns, bool may_reuse) {
    Tensors *tensors = lifter->tensors;
    Table table = {.address = columns->addresses[0],
                   .last_address = columns->addresses[columns->width - 1],
                   .stride = columns->map.stride,
                   .width = columns->width,
                   .least_rows = columns->least_rows,
                   .is_bounded = columns->map.is_bounded};
    table.end = end_of_rows(&table, columns->map.rows);
    for (size_t i = tensors->tables.count; may_reuse && i-- > 0;) {
        Table *known = &tensors->tables.items[i];
        if (are_alike(known, &table) &&
            lifter_shape(lifter, known->value).dims[0] >= table.least_rows) {
            known->least_rows = max_of(known->least_rows, table.least_rows);
            return known->value;
        }
    }
    if (!table.is_bounded && !find_end(lifter, columns, &table))
        return NO_VALUE;
    int64_t rows = rows_before(&table, table.end);
    // The code's bound may be no table's, so see that the end is there before making room.
    uint32_t last;
    if (!read_constants(lifter, end_of_rows(&table, rows) - 4, &last, 1))
        return NO_VALUE;
    Value *value =
        lifter_constant(lifter, TYPE_FLOAT32, SHAPE(rows, (int64_t)table.width), &table.value);
    if (!read_rows(lifter, columns, rows, value->data))
        return NO_VALUE;
    lifter_require(lifter, list_push(&tensors->tables, table));
    return table.value;
}

// Zeros before the end are padding, unless there are too many for that and something real follows.
static int64_t without_padding(const Table *table, const float *numbers, int64_t rows) {
    size_t count = (size_t)rows * table->width;
    while (count > 0 && bits_of_float(numbers[count - 1]) == 0)
        count--;
    int64_t filled =
        max_of((int64_t)((count + table->width - 1) / table->width), table->least_rows);
    bool is_tight = table->end - end_of_rows(table, rows) < ALIGNMENT;
    bool are_rows = (rows - filled) * table->stride >= ALIGNMENT &&
                    (table->ends_at_constant || (rows - filled == 1 && is_tight));
    return are_rows ? rows : filled;
}

static void trim(Lifter *lifter, Table *table, const bool *is_needed) {
    const Tensors *tensors = lifter->tensors;
    end_at_constants(tensors, table);
    FOR_EACH (const Table *, other, &tensors->tables)
        if (is_needed[other->value])
            end_at(table, other->address);
    Value *value = graph_value(lifter->graph, table->value);
    int64_t rows = min_of(rows_before(table, table->end), value->shape.dims[0]);
    value->shape.dims[0] = without_padding(table, value->data, rows);
    void *smaller = realloc(value->data, (size_t)shape_size(&value->shape) * sizeof(float));
    value->data = smaller ? smaller : value->data;
}

// The input that the indices of a Gather come from.
static ValueId source_of_ids(const Graph *graph, ValueId id) {
    for (;;) {
        const Node *node = graph_producer(graph, id);
        // The first operand of a Where is a test of the same ids.
        if (!node ||
            (node->op == OP_CAST && graph_type(graph, node->inputs.items[0]) == TYPE_FLOAT32))
            return id;
        id = node->inputs.items[0];
    }
}

// Whether the node tells some ids outside the table from those inside.
static bool sorts_out_ids(const Graph *graph, const Node *node, ValueId source, int64_t rows) {
    if ((node->op != OP_LESS && node->op != OP_EQUAL) ||
        source_of_ids(graph, node->output) != source)
        return false;
    const Value *bound = graph_value(graph, node->inputs.items[1]);
    double id = bound->kind == VALUE_CONSTANT ? graph_constant_element(bound, 0) : 1;
    return id < (node->op == OP_LESS) || id >= (double)rows;
}

// In `id < rows ? table[id] : 0` the program reads no row for a large id. The model computes both
// sides, and Gather would refuse that id.
static void guard_gather(Lifter *lifter, NodeId gather, const NodeList *order) {
    Graph *graph = lifter->graph;
    ValueId ids = graph_node(graph, gather)->inputs.items[1];
    ValueId source = source_of_ids(graph, ids);
    int64_t rows = lifter_shape(lifter, graph_node(graph, gather)->inputs.items[0]).dims[0];
    bool is_needed = false;
    FOR_EACH (const NodeId *, node, order)
        is_needed |= sorts_out_ids(graph, graph_node(graph, *node), source, rows);
    const Node *producer = graph_producer(graph, ids);
    if (!is_needed || (producer && (producer->op == OP_WHERE || producer->op == OP_MOD)))
        return;
    int region = graph->region;
    graph->region = graph_node(graph, gather)->region;
    ElementType type = graph_value(graph, ids)->type;
    ids = graph_add_binary(graph, OP_MAX, ids, graph_add_integer(graph, type, -rows));
    ids = graph_add_binary(graph, OP_MIN, ids, graph_add_integer(graph, type, rows - 1));
    graph->region = region;
    if (ids != NO_VALUE)
        graph_node(graph, gather)->inputs.items[1] = ids;
}

static void limit_ids(Lifter *lifter, NodeId gather, const NodeList *order) {
    Graph *graph = lifter->graph;
    FOR_EACH (const Table *, table, &lifter->tensors->tables) {
        const ValueId *inputs = graph_node(graph, gather)->inputs.items;
        if (table->value != inputs[0])
            continue;
        Value *ids = graph_value(graph, source_of_ids(graph, inputs[1]));
        int64_t rows = lifter_shape(lifter, table->value).dims[0];
        ids->id_limit = ids->id_limit ? min_of(ids->id_limit, rows) : rows;
        ids->id_limit_is_inferred |= !table->is_bounded;
        guard_gather(lifter, gather, order);
    }
}

void tables_finish(Lifter *lifter) {
    Graph *graph = lifter->graph;
    Tensors *tensors = lifter->tensors;
    if (tensors->typed_inputs.count == 0)
        return;
    bool *is_needed = scratch(lifter, bool, graph->values.count);
    AUTO_FREE NodeList order = {0}; // nothing below allocates from the arena
    if (!graph_order(graph, &order, &graph->error))
        return;
    FOR_EACH (const NodeId *, node, &order)
        if (graph_node(graph, *node)->op == OP_GATHER)
            is_needed[graph_node(graph, *node)->inputs.items[0]] = true;
    FOR_EACH (Table *, table, &tensors->tables)
        if (!table->is_bounded)
            trim(lifter, table, is_needed);
    FOR_EACH (const NodeId *, node, &order)
        if (graph_node(graph, *node)->op == OP_GATHER)
            limit_ids(lifter, *node, &order);
    typed_inputs_finish(lifter, &order);
}
