#include "report/formula.h"

#include <ctype.h>
#include <string.h>

#include "support/phrase.h"

enum { MAX_SYMBOLS = 32, MOST_INLINED = 12, MOST_LISTED = 6 };
// How tightly a term holds together.
typedef enum { COMPARISON, SUM, PRODUCT, ATOM } Binding;

typedef struct {
    const char *text;
    Binding binding;
} Term;

// The subscript for each axis of a value.
typedef struct {
    const char *at[MAX_RANK];
} Index;

typedef struct {
    const Graph *graph;
    Arena *arena;
    const int *uses;
    int inlined;
    size_t symbol_count;
    struct {
        ValueId value;
        const char *stem, *name;
    } symbols[MAX_SYMBOLS];
    const char *legend;
} Writer;

#define say(writer, ...) phrase((writer)->arena, __VA_ARGS__)

static const char *const TAPS[MAX_SPATIAL_RANK] = {"i", "j", "k"};

static Term term_of(Writer *writer, const Node *node, const Index *index);

const char *formula_source_name(const Graph *graph, ValueId id) {
    const Node *node = graph_producer(graph, id);
    return node && node->op != OP_SPLIT ? node->name : graph_value(graph, id)->name;
}

static const Shape *shape_of(const Writer *writer, const Node *node, size_t slot) {
    return &graph_value(writer->graph, node->inputs.items[slot])->shape;
}

static const char *symbol(Writer *writer, ValueId id, const char *stem) {
    int number = 1;
    for (size_t i = 0; i < writer->symbol_count; i++) {
        if (writer->symbols[i].value == id)
            return writer->symbols[i].name;
        number += strcmp(writer->symbols[i].stem, stem) == 0;
    }
    const char *source = formula_source_name(writer->graph, id);
    if (writer->symbol_count == MAX_SYMBOLS)
        return source;
    const char *name = number > 1 ? say(writer, "%s%d", stem, number) : stem;
    writer->symbols[writer->symbol_count].value = id;
    writer->symbols[writer->symbol_count].stem = stem;
    writer->symbols[writer->symbol_count++].name = name;
    writer->legend =
        phrase_append(writer->arena, writer->legend, say(writer, "%s = %s", name, source));
    return name;
}

// Axes of length one are left out.
static const char *subscripted(Writer *writer, const char *name, const Shape *shape,
                               const Index *index) {
    const char *list = "";
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1)
            list = phrase_append(writer->arena, list, index->at[axis]);
    return list[0] ? say(writer, "%s[%s]", name, list) : name;
}

// A number that is exact in float32 is shown with the few digits of one.
static const char *number(Writer *writer, double value) {
    return say(writer, "%s",
               number_text((float)value == value ? TYPE_FLOAT32 : TYPE_FLOAT64, value).text);
}

static const char *named(Writer *writer, const Node *node, size_t slot, const char *stem,
                         const Index *index) {
    return subscripted(writer, symbol(writer, node->inputs.items[slot], stem),
                       shape_of(writer, node, slot), index);
}

static bool takes_operands_in(Op op) {
    return op_is_elementwise(op) || op == OP_BATCH_NORM;
}

// The producer of that input, if the formula spells it out.
static const Node *inlined_producer(const Writer *writer, const Node *node, size_t slot) {
    ValueId id = node->inputs.items[slot];
    const Value *value = graph_value(writer->graph, id);
    if (value->kind != VALUE_COMPUTED || !takes_operands_in(node->op) || writer->uses[id] != 1 ||
        !shape_equal(&value->shape, &graph_value(writer->graph, node->output)->shape))
        return NULL;
    const Node *producer = graph_node(writer->graph, value->producer);
    return producer->region == node->region && producer->op != OP_PLACEHOLDER &&
                   op_info(producer->op)->family != FAMILY_MOVE
               ? producer
               : NULL;
}

// An operand that is broadcast to the node's result.
static const char *operand(Writer *writer, const Node *node, size_t slot, const Index *index,
                           Binding least) {
    const Value *value = graph_value(writer->graph, node->inputs.items[slot]);
    if (value->kind == VALUE_CONSTANT && shape_size(&value->shape) == 1)
        return number(writer, graph_constant_element(value, 0));
    const Node *producer = inlined_producer(writer, node, slot);
    if (producer && writer->inlined++ < MOST_INLINED) {
        Term term = term_of(writer, producer, index);
        return term.binding < least ? say(writer, "(%s)", term.text) : term.text;
    }
    Index own = {0};
    int skipped = graph_value(writer->graph, node->output)->shape.rank - value->shape.rank;
    for (int axis = 0; axis < value->shape.rank; axis++)
        own.at[axis] = index->at[axis + skipped];
    return named(writer, node, slot, value->kind == VALUE_CONSTANT ? "a" : "x", &own);
}

static const char *times(Writer *writer, int64_t factor, const char *name) {
    return factor == 1 ? name : say(writer, "%lld%s", (long long)factor, name);
}

static const char *plus(Writer *writer, const char *text, int64_t offset) {
    return offset == 0 ? text : say(writer, "%s%+lld", text, (long long)offset);
}

// Where the window's tap lies in the operand.
static Index window_index(Writer *writer, const Node *node, const Index *index) {
    const Window *window = &node->attributes.window;
    Index own = *index;
    for (int axis = 0; axis < window->rank && axis < MAX_SPATIAL_RANK; axis++) {
        const char *at = index->at[axis + 2];
        const char *tap = window->kernel[axis] == 1
                              ? ""
                              : say(writer, "%c%s", node->op == OP_CONV_TRANSPOSE ? '-' : '+',
                                    times(writer, window->dilation[axis], TAPS[axis]));
        if (node->op != OP_CONV_TRANSPOSE)
            at = plus(writer, say(writer, "%s%s", times(writer, window->stride[axis], at), tap),
                      -window->pad_begin[axis]);
        else
            at = say(writer, "(%s)/%lld",
                     plus(writer, say(writer, "%s%s", at, tap), window->pad_begin[axis]),
                     (long long)window->stride[axis]);
        own.at[axis + 2] = at;
    }
    return own;
}

static Term contraction(Writer *writer, const Node *node, const Index *left, const Index *right,
                        const char *channel) {
    bool has_weights = graph_value(writer->graph, node->inputs.items[1])->kind == VALUE_CONSTANT;
    const char *x = named(writer, node, 0, "x", left);
    const char *sum =
        say(writer, "sum(%s * %s)", x, named(writer, node, 1, has_weights ? "w" : "x", right));
    return node->inputs.count < 3 ? (Term){sum, ATOM}
                                  : (Term){say(writer, "%s + %s", sum,
                                               named(writer, node, 2, "b", &(Index){{channel}})),
                                           SUM};
}

static Term convolution(Writer *writer, const Node *node, const Index *index) {
    const char *channel = index->at[1];
    long long groups = node->attributes.group;
    long long inputs = shape_of(writer, node, 0)->dims[1] / groups;
    long long outputs = graph_value(writer->graph, node->output)->shape.dims[1] / groups;
    const char *group = outputs == 1 ? channel : say(writer, "(%s/%lld)", channel, outputs);
    Index left = window_index(writer, node, index);
    left.at[1] = groups == 1   ? "c"
                 : inputs == 1 ? group
                               : say(writer, "%s+c", times(writer, inputs, group));
    Index right = {{channel, "c", TAPS[0], TAPS[1], TAPS[2]}};
    if (node->op == OP_CONV_TRANSPOSE) {
        right.at[0] = left.at[1];
        right.at[1] = groups == 1 ? channel : say(writer, "%s%%%lld", channel, outputs);
    }
    return contraction(writer, node, &left, &right, channel);
}

static Term product(Writer *writer, const Node *node, const Index *index) {
    int rank = graph_value(writer->graph, node->output)->shape.rank;
    Index sides[2] = {0};
    for (size_t slot = 0; slot < 2; slot++) {
        int own_rank = shape_of(writer, node, slot)->rank;
        memcpy(sides[slot].at, index->at + rank - own_rank, (size_t)own_rank * sizeof(char *));
        sides[slot].at[own_rank - 1 - (int)slot] = "c";
    }
    if (node->op == OP_GEMM)
        sides[1] = (Index){{index->at[1], "c"}};
    return contraction(writer, node, &sides[0], &sides[1], index->at[rank - 1]);
}

static Term reduction(Writer *writer, const Node *node, const Index *index, const char *name) {
    static const char *const LETTERS[MAX_RANK] = {"i", "j", "k", "l", "m", "p", "q", "r"};
    OpFamily family = op_info(node->op)->family;
    Index own = family == FAMILY_POOL ? window_index(writer, node, index) : *index;
    bool keeps_axes = family != FAMILY_REDUCE || node->attributes.keep_dims;
    for (int axis = 0, reduced = 0; family != FAMILY_POOL && axis < shape_of(writer, node, 0)->rank;
         axis++)
        own.at[axis] = (family == FAMILY_REDUCE ? node->attributes.axes >> axis & 1 : axis >= 2)
                           ? LETTERS[reduced++]
                           : index->at[keeps_axes ? axis : axis - reduced];
    return (Term){say(writer, "%s(%s)", name, named(writer, node, 0, "x", &own)), ATOM};
}

static Term arg_max(Writer *writer, const Node *node, const Index *index) {
    Node alike = {.op = OP_REDUCE_MAX, .inputs = node->inputs, .attributes = node->attributes};
    alike.attributes.axes = 1u << node->attributes.axis;
    return reduction(writer, &alike, index, "argmax");
}

static Term batch_norm(Writer *writer, const Node *node, const Index *index) {
    static const char *const STEMS[] = {"gamma", "beta", "mean", "var"};
    const char *x = operand(writer, node, 0, index, SUM);
    const char *vectors[COUNT_OF(STEMS)];
    for (size_t i = 0; i < COUNT_OF(STEMS); i++)
        vectors[i] = named(writer, node, i + 1, STEMS[i], &(Index){{index->at[1]}});
    return (Term){say(writer, "(%s - %s) / sqrt(%s + %s) * %s + %s", x, vectors[2], vectors[3],
                      number(writer, node->attributes.alpha), vectors[0], vectors[1]),
                  SUM};
}

// Those that compare an element with the others along one axis.
static Term normalisation(Writer *writer, const Node *node, const Index *index) {
    const Attributes *own = &node->attributes;
    int axis = node->op == OP_LRN ? 1 : own->axis;
    Index along = *index;
    along.at[axis] = node->op == OP_LRN
                         ? plus(writer, say(writer, "%s+i", index->at[1]), -(own->size - 1) / 2)
                         : "i";
    const char *x = named(writer, node, 0, "x", index);
    const char *others = named(writer, node, 0, "x", &along);
    const char *alpha = number(writer, own->alpha);
    if (node->op == OP_SOFTMAX)
        return (Term){say(writer, "exp(%s) / sum(exp(%s))", x, others), PRODUCT};
    if (node->op == OP_LOG_SOFTMAX)
        return (Term){say(writer, "%s - log(sum(exp(%s)))", x, others), SUM};
    if (node->op == OP_LRN)
        return (Term){say(writer, "%s / (%s + %s * sum(%s^2) / %lld)^%s", x,
                          number(writer, own->bias), alpha, others, (long long)own->size,
                          number(writer, own->beta)),
                      PRODUCT};
    Index last = {{index->at[axis]}};
    const char *scaled = say(writer, "(%s - mean(%s)) / sqrt(var(%s) + %s) * %s", x, others, others,
                             alpha, named(writer, node, 1, "gamma", &last));
    return node->inputs.count < 3
               ? (Term){scaled, PRODUCT}
               : (Term){say(writer, "%s + %s", scaled, named(writer, node, 2, "beta", &last)), SUM};
}

static const char *lower_case_name(Writer *writer, Op op) {
    char *name = say(writer, "%s", op_info(op)->name);
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return name;
}

static Term elementwise(Writer *writer, const Node *node, const Index *index) {
    static const struct {
        const char *sign;
        Binding own, left, right;
    } INFIXES[OP_COUNT] = {[OP_ADD] = {" + ", SUM, SUM, SUM},
                           [OP_SUB] = {" - ", SUM, SUM, PRODUCT},
                           [OP_MUL] = {" * ", PRODUCT, PRODUCT, PRODUCT},
                           [OP_DIV] = {" / ", PRODUCT, PRODUCT, ATOM},
                           [OP_POW] = {"^", PRODUCT, ATOM, ATOM},
                           [OP_LESS] = {" < ", COMPARISON, SUM, SUM},
                           [OP_LESS_OR_EQUAL] = {" <= ", COMPARISON, SUM, SUM},
                           [OP_EQUAL] = {" == ", COMPARISON, SUM, SUM}};
    if (INFIXES[node->op].sign) {
        const char *left = operand(writer, node, 0, index, INFIXES[node->op].left);
        return (Term){say(writer, "%s%s%s", left, INFIXES[node->op].sign,
                          operand(writer, node, 1, index, INFIXES[node->op].right)),
                      INFIXES[node->op].own};
    }
    if (node->op == OP_NEG)
        return (Term){say(writer, "-%s", operand(writer, node, 0, index, PRODUCT)), PRODUCT};
    const char *list = "";
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        list = phrase_append(writer->arena, list, operand(writer, node, slot, index, COMPARISON));
    const char *alpha = number(writer, node->attributes.alpha);
    const char *beta = number(writer, node->attributes.beta);
    if (node->op == OP_MOD && node->attributes.truncates)
        return (Term){say(writer, "fmod(%s)", list), ATOM};
    if (node->op == OP_RELU)
        return (Term){say(writer, "max(%s, 0)", list), ATOM};
    if (node->op == OP_CLIP)
        return (Term){say(writer, "min(max(%s, %s), %s)", list, alpha, beta), ATOM};
    for (int i = 0; i < op_parameter_count(node->op); i++)
        list = phrase_append(writer->arena, list, i == 0 ? alpha : beta);
    return (Term){say(writer, "%s(%s)", lower_case_name(writer, node->op), list), ATOM};
}

// False for the moves that have no simple subscripts.
static bool source_index(Writer *writer, const Node *node, const Index *index, Index *source) {
    const Attributes *own = &node->attributes;
    int64_t before = 0;
    for (int part = 0; node->op == OP_SPLIT && part < own->split.part; part++)
        before += own->split.lengths[part];
    for (int axis = 0; axis < graph_value(writer->graph, node->output)->shape.rank; axis++) {
        const char *at = index->at[axis];
        if (node->op == OP_TRANSPOSE)
            source->at[own->perm[axis]] = at;
        else if (node->op == OP_SPLIT)
            source->at[axis] = plus(writer, at, axis == own->axis ? before : 0);
        else if (node->op == OP_SLICE)
            source->at[axis] = own->slice.count[axis] == 1
                                   ? say(writer, "%lld", (long long)own->slice.start[axis])
                                   : plus(writer, times(writer, own->slice.step[axis], at),
                                          own->slice.start[axis]);
        else
            return false;
    }
    return true;
}

static const char *gather(Writer *writer, const Node *node, const Index *index) {
    int axis = node->attributes.axis;
    int picked = shape_of(writer, node, 1)->rank;
    Index ids = {0};
    Index source = *index;
    memcpy(ids.at, index->at + axis, (size_t)picked * sizeof(char *));
    for (int later = axis + 1; later < shape_of(writer, node, 0)->rank; later++)
        source.at[later] = index->at[later + picked - 1];
    source.at[axis] = named(writer, node, 1, "ids", &ids);
    return named(writer, node, 0, "x", &source);
}

static const char *whole_call(Writer *writer, const Node *node, const Index *index) {
    const char *list = "";
    for (size_t slot = 0; slot < node->inputs.count && slot <= MOST_LISTED; slot++)
        list = phrase_append(writer->arena, list,
                             slot < MOST_LISTED ? symbol(writer, node->inputs.items[slot], "x")
                                                : "...");
    return subscripted(writer, say(writer, "%s(%s)", lower_case_name(writer, node->op), list),
                       &graph_value(writer->graph, node->output)->shape, index);
}

static const char *move(Writer *writer, const Node *node, const Index *index) {
    Index source = {0};
    if (node->op == OP_GATHER)
        return gather(writer, node, index);
    if (source_index(writer, node, index, &source))
        return named(writer, node, 0, "x", &source);
    return whole_call(writer, node, index);
}

static Term term_of(Writer *writer, const Node *node, const Index *index) {
    switch (node->op) {
    case OP_CONV:
    case OP_CONV_TRANSPOSE: return convolution(writer, node, index);
    case OP_GEMM:
    case OP_MATMUL: return product(writer, node, index);
    case OP_BATCH_NORM: return batch_norm(writer, node, index);
    case OP_LAYER_NORM:
    case OP_LRN:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return normalisation(writer, node, index);
    case OP_MAX_POOL:
    case OP_GLOBAL_MAX_POOL:
    case OP_REDUCE_MAX: return reduction(writer, node, index, "max");
    case OP_AVERAGE_POOL:
    case OP_GLOBAL_AVERAGE_POOL:
    case OP_REDUCE_MEAN: return reduction(writer, node, index, "mean");
    case OP_SUM_POOL:
    case OP_REDUCE_SUM: return reduction(writer, node, index, "sum");
    case OP_REDUCE_MIN: return reduction(writer, node, index, "min");
    case OP_ARG_MAX: return arg_max(writer, node, index);
    case OP_TOP_K:
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN: return (Term){whole_call(writer, node, index), ATOM};
    case OP_PLACEHOLDER: return (Term){node->attributes.note.formula, COMPARISON};
    default:
        return op_is_elementwise(node->op) ? elementwise(writer, node, index)
                                           : (Term){move(writer, node, index), ATOM};
    }
}

// With three axes, a map has its channels first, and a sequence last.
static bool is_map(const Graph *graph, const Node *node) {
    for (int steps = 0; steps < MOST_INLINED && takes_operands_in(node->op); steps++) {
        const Node *producer = graph_producer(graph, node->inputs.items[0]);
        if (!producer)
            break;
        node = producer;
    }
    return node->op == OP_CONV || node->op == OP_CONV_TRANSPOSE || node->op == OP_BATCH_NORM ||
           op_info(node->op)->family == FAMILY_POOL;
}

const LayerFormula *formulas_of_layers(const Graph *graph, const NodeList *order, Arena *arena) {
    static const Index BY_RANK[] = {{{0}},
                                    {{"o"}},
                                    {{"n", "o"}},
                                    {{"n", "t", "o"}},
                                    {{"n", "o", "h", "w"}},
                                    {{"n", "o", "d", "h", "w"}}};
    static const Index OF_LINES = {{"n", "o", "w"}};
    static const Index OF_MANY = {{"n", "o", "s", "t", "u", "v", "h", "w"}};
    int *uses = arena_array(arena, int, graph->values.count);
    LayerFormula *formulas = arena_array(arena, LayerFormula, order->count);
    for (size_t i = 0; i < order->count; i++)
        for (size_t slot = 0; slot < graph_node(graph, order->items[i])->inputs.count; slot++)
            uses[graph_node(graph, order->items[i])->inputs.items[slot]]++;
    for (size_t i = 0; i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        const Shape *shape = &graph_value(graph, node->output)->shape;
        const Index *index = shape->rank >= (int)COUNT_OF(BY_RANK)     ? &OF_MANY
                             : shape->rank == 3 && is_map(graph, node) ? &OF_LINES
                                                                       : &BY_RANK[shape->rank];
        Writer writer = {graph, arena, uses, .legend = ""};
        formulas[i].left =
            node->op == OP_PLACEHOLDER ? "one element" : subscripted(&writer, "y", shape, index);
        formulas[i].right = term_of(&writer, node, index).text;
        formulas[i].legend = writer.legend;
    }
    return formulas;
}
