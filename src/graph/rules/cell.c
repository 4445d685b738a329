#include "graph/rules/cell.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "graph/rules/pattern.h"

// The first four are the gates in the order of ONNX: a GRU has UPDATE, RESET and CANDIDATE.
enum { INPUT, OUTPUT, FORGET, CELL, MEMORY, REMEMBERED, PREVIOUS, GATED };
enum { UPDATE = INPUT, RESET, CANDIDATE };
enum { MOST_PRODUCTS = CELL_GUESSES / 2, MOST_CONSTANTS = 4, MOST_ADDITIONS = 8 };

// One row of a matrix, times a vector.
typedef struct {
    const float *weights;
    int64_t step, width;
    const Element *operands;
} Product;

// What goes into one unit of a gate.
typedef struct {
    int product_count, constant_count;
    Product products[MOST_PRODUCTS];
    struct {
        float number;
        int after; // how many products came before
    } constants[MOST_CONSTANTS];
    Element reset, behind_reset; // of a term Sigmoid(reset) * behind_reset; NO_VALUE for none
} Sum;

typedef struct {
    Rewriter *rewriter;
    const Graph *graph;
    Map *rows;
    Cell *cell;
    CellStep *step;
    int guess;
    bool defines;           // the cell's parameters
    int64_t sample, unit;   // at hand
    const Element *columns; // that the recurrence takes for this sample, or NULL
    Element *resets;        // those of a GRU that resets before its product
} Reader;

static const Sum EMPTY_SUM = {.reset.value = NO_VALUE};

static const Element *row_of(Reader *reader, ValueId matrix, int64_t row, int64_t width) {
    MapValue *known = map_insert(reader->rows, (uint64_t)matrix << 32 | (uint64_t)row);
    rewriter_require(reader->rewriter, known);
    if (known->pointer)
        return known->pointer;
    Element *elements = arena_array(&reader->rewriter->arena, Element, width);
    for (int64_t i = 0; i < width; i++)
        elements[i] = elements_origin(reader->graph, (Element){row * width + i, matrix});
    return known->pointer = elements;
}

static bool add_constant(Sum *sum, const Value *constant, int64_t index) {
    float number = (float)graph_constant_element(constant, index);
    if (sum->constant_count == MOST_CONSTANTS)
        return false;
    sum->constants[sum->constant_count].number = number;
    sum->constants[sum->constant_count++].after = sum->product_count;
    return true;
}

static bool add_product(Reader *reader, const Node *node, int64_t index, Sum *sum) {
    const Graph *graph = reader->graph;
    const Value *matrix = match_floats(graph, match_input(node, 1));
    const Shape *shape = match_input_shape(graph, node, 1);
    if (!matrix || shape->rank != 2 || sum->product_count == MOST_PRODUCTS)
        return false;
    bool is_gemm = node->op == OP_GEMM;
    int64_t height = shape->dims[!is_gemm], width = shape->dims[is_gemm], row = index % height;
    sum->products[sum->product_count++] =
        (Product){(const float *)matrix->data + (is_gemm ? row * width : row), is_gemm ? 1 : height,
                  width, row_of(reader, match_input(node, 0), index / height, width)};
    const Value *bias = node->inputs.count > 2 ? match_floats(graph, match_input(node, 2)) : NULL;
    return node->inputs.count == 2 || (bias && add_constant(sum, bias, row));
}

static bool read_sum(Reader *reader, Element element, int depth, Sum *sum) {
    const Graph *graph = reader->graph;
    const Value *value = graph_value(graph, element.value);
    const Node *node = graph_producer(graph, element.value);
    if (!node)
        return value->data && add_constant(sum, value, element.index);
    if (node->op == OP_GEMM || node->op == OP_MATMUL)
        return add_product(reader, node, element.index, sum);
    if (node->op == OP_ADD)
        return depth < MOST_ADDITIONS &&
               read_sum(reader, elements_operand(graph, element, 0), depth + 1, sum) &&
               read_sum(reader, elements_operand(graph, element, 1), depth + 1, sum);
    ElementMatch term;
    if (sum->reset.value != NO_VALUE ||
        !pattern_match_element(graph, element,
                               NODE(OP_MUL, NODE(OP_SIGMOID, ANY(RESET)), ANY(GATED)), &term))
        return false;
    sum->reset = term.at[RESET];
    sum->behind_reset = term.at[GATED];
    return true;
}

// The state is the start or the end of one product's operands, and the rest are the inputs.
static bool guess_operands(Reader *reader, const Sum *sum) {
    Cell *cell = reader->cell;
    CellStep *step = reader->step;
    int chosen = reader->guess < 0 ? -1 : reader->guess / 2;
    int64_t features = reader->guess < 0 ? 0 : -cell->hidden, first = 0;
    for (int i = 0; i < sum->product_count; i++)
        features += sum->products[i].width;
    if (chosen >= sum->product_count || features <= 0 ||
        (chosen >= 0 && (first = sum->products[chosen].width - cell->hidden) < reader->guess % 2))
        return false;
    first *= reader->guess % 2;
    Arena *arena = &reader->rewriter->arena;
    if (!cell->weights) {
        int64_t rows = op_gate_count(cell->op) * cell->hidden;
        cell->features = features;
        cell->weights = arena_array(arena, float, rows *features);
        cell->recurrence = arena_array(arena, float, rows * cell->hidden);
        cell->biases = arena_array(arena, float, 2 * rows);
    }
    if (features != cell->features)
        return false;
    if (reader->sample == 0) {
        step->inputs = arena_array(arena, Element, cell->batch * features);
        step->previous =
            chosen < 0 ? NULL : arena_array(arena, Element, cell->batch * cell->hidden);
    }
    Element *input = step->inputs + reader->sample * features;
    Element *previous = step->previous ? step->previous + reader->sample * cell->hidden : NULL;
    reader->columns = previous;
    for (int i = 0; i < sum->product_count; i++)
        for (int64_t k = 0; k < sum->products[i].width; k++)
            *(previous && i == chosen && k >= first && k < first + cell->hidden ? previous++
                                                                                : input++) =
                sum->products[i].operands[k];
    return true;
}

static bool take_parameter(const Reader *reader, float *parameter, float number) {
    if (reader->defines && reader->sample == 0)
        *parameter = number;
    return *parameter == number;
}

// A sum may lack the inputs or the state, but no part of either. Returns the number of the product
// that has the state, plus one, or -1 if the weights are not the cell's.
static int take_weights(const Reader *reader, const Sum *sum, int gate, const Element *state,
                        bool has_inputs) {
    const Cell *cell = reader->cell;
    int64_t row = gate * cell->hidden + reader->unit, feature = 0, unit = 0;
    const Element *inputs = reader->step->inputs + reader->sample * cell->features;
    int with_state = 0;
    for (const Product *own = sum->products; own < sum->products + sum->product_count; own++) {
        for (int64_t k = 0; k < own->width; k++) {
            float *parameter = NULL;
            if (state && unit < cell->hidden && elements_are_one(own->operands[k], state[unit])) {
                parameter = &cell->recurrence[row * cell->hidden + unit++];
                with_state = (int)(own - sum->products) + 1;
            } else if (feature < cell->features &&
                       elements_are_one(own->operands[k], inputs[feature])) {
                parameter = &cell->weights[row * cell->features + feature++];
            }
            if (!parameter || !take_parameter(reader, parameter, own->weights[k * own->step]))
                return -1;
        }
    }
    return feature == (has_inputs ? cell->features : 0) && unit == (state ? cell->hidden : 0)
               ? with_state
               : -1;
}

static float *bias_of(const Reader *reader, int gate, bool is_recurrent) {
    const Cell *cell = reader->cell;
    return &cell->biases[(is_recurrent * op_gate_count(cell->op) + gate) * cell->hidden +
                         reader->unit];
}

// A compiler may have added the two biases in advance, in the first step or in all.
static bool take_biases(const Reader *reader, const Sum *sum, int with_state, float *first,
                        float *second) {
    float own[2] = {0};
    for (int i = 0; i < sum->constant_count; i++)
        own[i > 0] += sum->constants[i].number;
    bool swaps = sum->constant_count == 2 && sum->constants[0].after == with_state &&
                 sum->constants[1].after != with_state;
    if (reader->defines && reader->sample == 0) {
        *first = own[swaps];
        *second += own[!swaps];
    }
    return fabsf(own[0] + own[1] - (*first + *second)) <=
           FLT_EPSILON * (fabsf(*first) + fabsf(*second));
}

static bool take_gate(Reader *reader, int gate, Element element, const Element *state) {
    Sum sum = EMPTY_SUM;
    if (!read_sum(reader, element, 0, &sum) || sum.reset.value != NO_VALUE ||
        (gate == 0 && reader->unit == 0 && !guess_operands(reader, &sum)))
        return false;
    int with_state = take_weights(reader, &sum, gate, state ? state : reader->columns, true);
    return with_state >= 0 && take_biases(reader, &sum, with_state, bias_of(reader, gate, false),
                                          bias_of(reader, gate, true));
}

static bool read_rnn(Reader *reader, Element state) {
    const Node *node = graph_producer(reader->graph, state.value);
    Op activation = reader->cell->attributes.is_rectified ? OP_RELU : OP_TANH;
    return node && node->op == activation &&
           take_gate(reader, 0, elements_operand(reader->graph, state, 0), NULL);
}

static bool read_lstm(Reader *reader, Element state) {
    const Pattern *admitted = NODE(OP_MUL, NODE(OP_SIGMOID, ANY(INPUT)), NODE(OP_TANH, ANY(CELL)));
    const Pattern *forget = NODE(OP_SIGMOID, ANY(FORGET));
    const Pattern *memory =
        reader->guess < 0
            ? EITHER(admitted, NODE(OP_ADD, admitted, NODE(OP_MUL, forget, EXACTLY(0))))
            : NODE(OP_ADD, admitted, NODE(OP_MUL, forget, ANY(REMEMBERED)));
    ElementMatch match;
    if (!pattern_match_element(
            reader->graph, state,
            NODE(OP_MUL, NODE(OP_SIGMOID, ANY(OUTPUT)), NODE(OP_TANH, CALLED(MEMORY, memory))),
            &match))
        return false;
    for (int gate = INPUT; gate <= CELL; gate++)
        if ((gate != FORGET || reader->guess >= 0) &&
            !take_gate(reader, gate, match.at[gate], NULL))
            return false;
    CellStep *step = reader->step;
    int64_t size = reader->cell->batch * reader->cell->hidden;
    int64_t at = reader->sample * reader->cell->hidden + reader->unit;
    if (at == 0) {
        step->memory = arena_array(&reader->rewriter->arena, Element, 2 * size);
        step->remembered = reader->guess < 0 ? NULL : step->memory + size;
    }
    step->memory[at] = match.at[MEMORY];
    step->memory[size + at] = match.at[REMEMBERED];
    return true;
}

// The candidate is Tanh(W x + b + reset * (R h + b')). Without a state or b', no reset is left.
static bool take_reset_product(Reader *reader, const Sum *outer) {
    Sum inner = EMPTY_SUM;
    bool has_reset = outer->reset.value != NO_VALUE;
    return (!has_reset ||
            (read_sum(reader, outer->behind_reset, 0, &inner) && inner.reset.value == NO_VALUE &&
             take_gate(reader, RESET, outer->reset, NULL))) &&
           take_weights(reader, outer, CANDIDATE, NULL, true) >= 0 &&
           take_weights(reader, &inner, CANDIDATE, reader->columns, false) >= 0 &&
           outer->constant_count <= 1 && inner.constant_count <= 1 &&
           take_parameter(reader, bias_of(reader, CANDIDATE, false), outer->constants[0].number) &&
           take_parameter(reader, bias_of(reader, CANDIDATE, true), inner.constants[0].number);
}

// The candidate is Tanh(W x + R (reset * h) + b).
static bool take_reset_state(Reader *reader, const Sum *sum, Element candidate) {
    int64_t hidden = reader->cell->hidden;
    if (!reader->columns)
        return take_gate(reader, CANDIDATE, candidate, NULL);
    if (reader->unit == 0) {
        reader->resets = arena_array(&reader->rewriter->arena, Element, 2 * hidden);
        int64_t unit = 0;
        for (const Product *own = sum->products; own < sum->products + sum->product_count; own++) {
            for (int64_t k = 0; k < own->width && unit < hidden; k++) {
                ElementMatch match;
                if (!pattern_match_element(
                        reader->graph, own->operands[k],
                        NODE(OP_MUL, NODE(OP_SIGMOID, ANY(RESET)), ANY(PREVIOUS)), &match) ||
                    !elements_are_one(match.at[PREVIOUS], reader->columns[unit]))
                    continue;
                reader->resets[unit] = match.at[RESET];
                reader->resets[hidden + unit++] = own->operands[k];
            }
        }
        if (unit < hidden)
            return false;
    }
    return take_gate(reader, RESET, reader->resets[reader->unit], NULL) &&
           take_gate(reader, CANDIDATE, candidate, reader->resets + hidden);
}

static bool read_gru(Reader *reader, Element state) {
    const Pattern *z = NODE(OP_SIGMOID, ANY(UPDATE)), *n = NODE(OP_TANH, ANY(CANDIDATE));
    const Pattern *h = reader->guess < 0 ? EXACTLY(0) : ANY(PREVIOUS),
                  *rest = NODE(OP_SUB, EXACTLY(1), z);
    const Pattern *first = EITHER(NODE(OP_MUL, rest, n), NODE(OP_SUB, n, NODE(OP_MUL, z, n)),
                                  NODE(OP_ADD, n, NODE(OP_MUL, z, NEGATED(n))));
    const Pattern *later = EITHER(NODE(OP_ADD, NODE(OP_MUL, rest, n), NODE(OP_MUL, z, h)),
                                  NODE(OP_ADD, n, NODE(OP_MUL, z, NODE(OP_SUB, h, n))),
                                  NODE(OP_ADD, h, NODE(OP_MUL, rest, NODE(OP_SUB, n, h))));
    ElementMatch match;
    Sum sum = EMPTY_SUM;
    if (!pattern_match_element(reader->graph, state,
                               reader->guess < 0 ? EITHER(first, later) : later, &match) ||
        !take_gate(reader, UPDATE, match.at[UPDATE], NULL) ||
        (reader->columns && !elements_are_one(match.at[PREVIOUS], reader->columns[reader->unit])) ||
        !read_sum(reader, match.at[CANDIDATE], 0, &sum))
        return false;
    bool *resets_product = &reader->cell->attributes.linear_before_reset;
    if (reader->defines && reader->sample == 0 && reader->unit == 0)
        *resets_product = sum.reset.value != NO_VALUE;
    return *resets_product ? take_reset_product(reader, &sum)
                           : take_reset_state(reader, &sum, match.at[CANDIDATE]);
}

bool cell_read_step(Rewriter *rewriter, Map *rows, Cell *cell, int guess, CellStep *step) {
    Reader reader = {rewriter, rewriter->graph, rows, cell, step, guess, .defines = !cell->weights};
    const Element *state = step->state;
    *step = (CellStep){.state = state};
    for (reader.sample = 0; reader.sample < cell->batch; reader.sample++)
        for (reader.unit = 0; reader.unit < cell->hidden; reader.unit++, state++)
            if (!(cell->op == OP_LSTM  ? read_lstm
                  : cell->op == OP_GRU ? read_gru
                                       : read_rnn)(&reader, *state))
                return false;
    return true;
}
