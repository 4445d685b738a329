#include "formulas.h"

#include <math.h>
#include <string.h>

#include "graph/evaluate.h"

enum { INPUTS = 3, ID_INPUT = 2, TABLE_ROWS = 10 };

uint32_t random_below(uint32_t *seed, uint32_t end) {
    *seed = *seed * 1664525U + 1013904223U;
    return (*seed >> 8) % end;
}

static ValueId add_weights(Graph *graph, Shape shape, uint32_t seed, float factor) {
    ValueId id = graph_add_constant(graph, TYPE_FLOAT32, shape);
    float *weights = graph_value(graph, id)->data;
    for (int64_t i = 0; i < shape_size(&shape); i++)
        weights[i] = ((float)random_below(&seed, 2001) / 1000 - 1) * factor;
    return id;
}

static Window window_of(int64_t kernel, int64_t stride, int64_t pad) {
    return (Window){2, {kernel, kernel}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
}

static Attributes attributes_of(Op op, const float *given, const Shape *shape) {
    int axis = (int)given[0];
    Attributes attributes = {.alpha = given[0], .beta = given[1], .group = 1, .keep_dims = true};
    attributes.axes = (unsigned)axis;
    attributes.axis = op == OP_SOFTMAX || op == OP_CONCAT ? axis : 0;
    attributes.window = window_of(op == OP_CONV ? 3 : axis, (int64_t)given[1], (int64_t)given[2]);
    for (int i = 0; i < shape->rank; i++) {
        attributes.perm[i] = i == axis ? shape->rank - 1 : i == shape->rank - 1 ? axis : i;
        attributes.slice.start[i] = i == axis ? (int64_t)given[1] : 0;
        attributes.slice.step[i] = 1;
        attributes.slice.count[i] = shape->dims[i] - (i == axis);
    }
    return attributes;
}

// Takes the operands from the top of the stack, and returns the new height.
static size_t apply_operator(Graph *graph, char *word, ValueId *stack, size_t height) {
    float given[3] = {0};
    char *rest = word, *name = strsep(&rest, ":");
    for (int i = 0; rest && i < 3; i++)
        given[i] = strtof(strsep(&rest, ":"), NULL);
    Op op = 0;
    while (strcmp(op_info(op)->name, name) != 0)
        assert_true(++op < OP_COUNT);
    size_t count = op == OP_CONCAT ? 2 : op == OP_GATHER ? 1 : (size_t)op_info(op)->fewest_inputs;
    assert_true(height >= count);
    ValueId *operands = stack + height - count;
    if (operands[0] == NO_VALUE)
        return height - count + 1;
    Shape shape = graph_value(graph, operands[0])->shape;
    if (op == OP_CONV)
        operands[1] =
            add_weights(graph, SHAPE(shape.dims[1], shape.dims[1], 3, 3), (uint32_t)given[0],
                        *(const float *)graph_value(graph, operands[1])->data);
    if (op == OP_GATHER) {
        operands[1] = operands[0];
        operands[0] = add_weights(graph, SHAPE(TABLE_ROWS, 3), (uint32_t)given[0], 1);
    }
    Attributes attributes = attributes_of(op, given, &shape);
    operands[0] = graph_add_node(graph, op, operands, count + (op == OP_GATHER), &attributes);
    return height - count + 1;
}

void formula_build(Graph *graph, const char *formula, Shape shape) {
    *graph = (Graph){0};
    ValueId x = graph_add_input(graph, shape), y = graph_add_input(graph, shape);
    ValueId id = graph_add_typed_input(graph, TYPE_INT64, shape), stack[64] = {0};
    size_t height = 0;
    char text[1024], *rest = text;
    snprintf(text, sizeof text, "%s", formula);
    for (char *word, *end; (word = strsep(&rest, " "));) {
        float number = strtof(word + (*word == '#'), &end);
        assert_true(height + 2 < COUNT_OF(stack));
        if (*word >= 'A' && *word <= 'Z') {
            height = apply_operator(graph, word, stack, height);
            continue;
        }
        stack[height] = *word == '#' ? graph_add_integer(graph, TYPE_INT64, (int64_t)number)
                        : strcmp(word, "x") == 0  ? x
                        : strcmp(word, "y") == 0  ? y
                        : strcmp(word, "id") == 0 ? id
                        : *word == 'd' && height  ? stack[height - 1]
                                                  : graph_add_scalar(graph, TYPE_FLOAT32, number);
        height++;
    }
    if (height != 1 || stack[0] == NO_VALUE)
        fail_msg("%s: %s", formula, graph->error.message);
    assert_true(list_push(&graph->outputs, stack[0]));
}

static int64_t output_size(const Graph *graph) {
    return shape_size(&graph_value(graph, graph->outputs.items[0])->shape);
}

bool formulas_match(const char *source, const char *program, Shape shape, Expansion expansion) {
    Graph graphs[SIDES];
    formula_build(&graphs[SOURCE], source, shape);
    formula_build(&graphs[PROGRAM], program, shape);
    MatchSide sides[SIDES] = {{&graphs[SOURCE], &graphs[SOURCE].inputs},
                              {&graphs[PROGRAM], &graphs[PROGRAM].inputs}};
    Match match;
    Error error = {0};
    assert_true(match_graphs(sides, expansion, &match, &error));
    bool agrees = !match.is_too_large && !match.may_overflow &&
                  output_size(&graphs[SOURCE]) == output_size(&graphs[PROGRAM]);
    for (int64_t i = 0; agrees && i < output_size(&graphs[SOURCE]); i++)
        agrees = terms_agree(match.outputs[SOURCE][graphs[SOURCE].outputs.items[0]][i],
                             match.outputs[PROGRAM][graphs[PROGRAM].outputs.items[0]][i]);
    match_free(&match);
    graph_free(&graphs[SOURCE]);
    graph_free(&graphs[PROGRAM]);
    return agrees;
}

static double *evaluate(const Graph *graph, Evaluator *evaluator, int64_t size) {
    void *numbers = test_malloc((size_t)size * sizeof(double));
    Error error = {0};
    uint32_t seed = 1;
    for (int input = 0; input < INPUTS; input++) {
        for (int64_t i = 0; i < size; i++)
            element_set(graph_type(graph, graph->inputs.items[input]), numbers, i,
                        input == ID_INPUT ? random_below(&seed, TABLE_ROWS)
                                          : (double)random_below(&seed, 65) / 4 - 8);
        assert_true(evaluator_set(evaluator, graph->inputs.items[input], numbers, &error));
    }
    test_free(numbers);
    double *results = test_malloc((size_t)output_size(graph) * sizeof *results);
    assert_true(
        evaluator_list(evaluator, graph->outputs.items, 1, PRECISION_FLOAT64, results, &error));
    return results;
}

bool formulas_give_the_same(const char *source, const char *program, Shape shape) {
    Graph graphs[SIDES];
    Evaluator *evaluators[SIDES];
    double *results[SIDES];
    Error error = {0};
    for (int side = 0; side < SIDES; side++) {
        formula_build(&graphs[side], side == SOURCE ? source : program, shape);
        assert_non_null(evaluators[side] = evaluator_new(&graphs[side], &error));
        results[side] = evaluate(&graphs[side], evaluators[side], shape_size(&shape));
    }
    bool agrees = output_size(&graphs[SOURCE]) == output_size(&graphs[PROGRAM]);
    // Where the source is not defined, the program may give anything.
    for (int64_t i = 0; agrees && i < output_size(&graphs[SOURCE]); i++)
        agrees = !isfinite(results[SOURCE][i]) || fabs(results[SOURCE][i] - results[PROGRAM][i]) <=
                                                      1e-4 * (1 + fabs(results[SOURCE][i]));
    for (int side = 0; side < SIDES; side++) {
        test_free(results[side]);
        evaluator_free(evaluators[side]);
        graph_free(&graphs[side]);
    }
    return agrees;
}
