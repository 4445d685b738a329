// Matches the inputs and the outputs of the two graphs.
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "check/inputs.h"
#include "check/model.h"
#include "verify/verifier.h"

enum { UNUSED = -1 };

// Compilers replace the characters that C does not allow in a name.
static bool are_same_name(const char *a, const char *b) {
    for (; *a && *b; a++, b++)
        if (*a != *b && (isalnum((unsigned char)*a) || isalnum((unsigned char)*b)))
            return false;
    return *a == *b;
}

// Fills in the symbolic dimensions: as the program's input has them, or else from its size.
static bool resolve(Shape declared, const Shape *found, Shape *shape) {
    bool is_like = declared.rank == found->rank;
    int open_axis = -1;
    *shape = declared;
    for (int axis = declared.rank; axis-- > 0;) {
        is_like = is_like && (declared.dims[axis] == 0 || declared.dims[axis] == found->dims[axis]);
        if (declared.dims[axis] == 0 && (open_axis < 0 || axis > 0))
            open_axis = axis;
        shape->dims[axis] += declared.dims[axis] == 0;
    }
    if (is_like)
        *shape = *found;
    else if (open_axis >= 0 && shape_size(found) % shape_size(shape) == 0)
        shape->dims[open_axis] = shape_size(found) / shape_size(shape);
    return shape_size(shape) == shape_size(found);
}

static bool fits(const SourcePort *port, const Value *input, Shape *shape) {
    return resolve(port->shape, &input->shape, shape) &&
           graph_type_is_integer(port->type) == graph_type_is_integer(input->type);
}

// `owners` gets, for each of the program's inputs, one of the source's. Names come before order.
static bool match_one_to_one(const Verifier *verifier, Shape *shapes, int *owners) {
    const SourceModel *model = verifier->model;
    const Graph *graph = verifier->sides[PROGRAM].graph;
    size_t matched = 0;
    for (int by_name = 1; by_name >= 0; by_name--) {
        for (size_t i = 0; i < graph->inputs.count; i++) {
            const Value *input = graph_value(graph, graph->inputs.items[i]);
            for (int k = 0; owners[i] == UNUSED && (size_t)k < model->inputs.count; k++) {
                bool is_free =
                    !by_name || (graph->input_names.count > 0 &&
                                 are_same_name(model->inputs.items[k].name, input->name));
                for (size_t other = 0; other < graph->inputs.count; other++)
                    is_free &= owners[other] != k;
                Shape shape;
                if (is_free && fits(&model->inputs.items[k], input, &shape)) {
                    shapes[k] = shape;
                    owners[i] = k;
                    matched++;
                }
            }
        }
    }
    return matched == graph->inputs.count;
}

static int64_t total_size(const Graph *graph, const ValueList *values) {
    int64_t total = 0;
    for (size_t i = 0; i < values->count; i++)
        total += shape_size(&graph_value(graph, values->items[i])->shape);
    return total;
}

typedef struct {
    char text[200];
} ShapesText;

static void append_shape(ShapesText *list, const Shape *shape, ElementType type) {
    size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%.100s%s", length ? ", " : "",
             shape_text(shape).text, graph_type_is_integer(type) ? " integers" : "");
}

static ShapesText shapes_text(const Graph *graph, const ValueList *values) {
    ShapesText list = {""};
    for (size_t i = 0; i < values->count; i++)
        append_shape(&list, &graph_value(graph, values->items[i])->shape,
                     graph_value(graph, values->items[i])->type);
    return list;
}

static bool note_other_inputs(Verifier *verifier, const Shape *shapes) {
    const Graph *graph = verifier->sides[PROGRAM].graph;
    ShapesText expected = {""};
    for (size_t i = 0; i < verifier->model->inputs.count; i++)
        append_shape(&expected, &shapes[i], verifier->model->inputs.items[i].type);
    Difference difference = difference_of(DIFFERENCE_INTERFACE, NULL, NULL,
                                          "the model takes %s, and the binary takes %s",
                                          expected.text, shapes_text(graph, &graph->inputs).text);
    verifier->sides[SOURCE].inputs.count = 0;
    if (verifier->subject->start.address || verifier->result->doubts.count > 0)
        return verifier_doubt(verifier, "%.390s", difference.message);
    verifier_note(verifier, &difference);
    return true;
}

static bool is_needed(const Graph *graph, ValueId input, bool *needs, Error *error) {
    NodeList order = {0};
    bool ok = graph_order(graph, &order, error);
    for (size_t i = 0; ok && i < order.count; i++)
        for (size_t slot = 0; slot < graph_node(graph, order.items[i])->inputs.count; slot++)
            *needs |= graph_node(graph, order.items[i])->inputs.items[slot] == input;
    list_free(&order);
    return ok;
}

static bool match_inputs(Verifier *verifier, Shape *shapes) {
    SourceModel *model = verifier->model;
    Side *source = &verifier->sides[SOURCE];
    Side *program = &verifier->sides[PROGRAM];
    const ValueList *inputs = &program->graph->inputs;
    int owners[MAX_INPUTS];
    int64_t total = 0;
    for (size_t i = 0; i < MAX_INPUTS; i++)
        owners[i] = UNUSED;
    for (size_t i = 0; i < model->inputs.count; i++) {
        resolve(model->inputs.items[i].shape, &SHAPE(1), &shapes[i]);
        total += shape_size(&shapes[i]);
    }
    // A program that reads several inputs into one buffer has them as one, and the reverse.
    bool are_joined =
        model->inputs.count != inputs->count && total == total_size(program->graph, inputs);
    if (!are_joined && !match_one_to_one(verifier, shapes, owners))
        return note_other_inputs(verifier, shapes);
    if (!import_build(model, shapes, verifier->error))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < inputs->count; i++)
        ok = list_push(&program->inputs, inputs->items[i]);
    for (size_t i = 0; ok && i < (are_joined ? model->inputs.count : inputs->count); i++)
        ok = list_push(&source->inputs,
                       model->graph.inputs.items[are_joined ? i : (size_t)owners[i]]);
    if (!ok)
        return error_no_memory(verifier->error);
    bool lacks_one = false;
    for (size_t i = 0; ok && !are_joined && i < model->inputs.count; i++) {
        bool is_owner = false;
        for (size_t k = 0; k < inputs->count; k++)
            is_owner |= owners[k] == (int)i;
        ok = is_owner ||
             is_needed(&model->graph, model->graph.inputs.items[i], &lacks_one, verifier->error);
    }
    return ok && (!lacks_one || note_other_inputs(verifier, shapes));
}

bool ends_match_inputs(Verifier *verifier) {
    Shape *shapes = calloc(verifier->model->inputs.count + 1, sizeof *shapes);
    bool ok = (shapes || error_no_memory(verifier->error)) && match_inputs(verifier, shapes);
    free(shapes);
    return ok;
}

// Copies the inputs of the program's evaluator to the source's, and forgets all else there.
static bool copy_inputs(Verifier *verifier) {
    Side *source = &verifier->sides[SOURCE];
    Side *program = &verifier->sides[PROGRAM];
    float *all = malloc(((size_t)total_size(program->graph, &program->inputs) + 1) * sizeof *all);
    bool ok = all || error_no_memory(verifier->error);
    float *next = all;
    for (size_t i = 0; ok && i < program->inputs.count; i++) {
        ValueId id = program->inputs.items[i];
        const float *numbers =
            evaluator_get(program->evaluator, id, PRECISION_FLOAT32, verifier->error);
        if ((ok = numbers))
            next = mempcpy(next, numbers, (size_t)side_size(program, id) * sizeof *all);
    }
    evaluator_forget_all(source->evaluator);
    next = all;
    for (size_t i = 0; ok && i < source->inputs.count;
         next += side_size(source, source->inputs.items[i++]))
        ok = evaluator_set(source->evaluator, source->inputs.items[i], next, verifier->error);
    free(all);
    return ok;
}

bool ends_set_inputs(Verifier *verifier, Random *random, float scale) {
    for (Side *side = verifier->sides; side < verifier->sides + SIDES; side++)
        for (size_t id = 0; id < side->graph->values.count; id++)
            side->facts[id].is_given = false;
    const Side *program = &verifier->sides[PROGRAM];
    return start_on_fresh_inputs(NULL, program->evaluator, verifier->subject, program->graph,
                                 random, scale, verifier->error) &&
           copy_inputs(verifier);
}

// Moves the program's output that is most like the source's output `index` to that place.
static bool fetch_nearest(Verifier *verifier, size_t index) {
    Side *sides = verifier->sides;
    ValueId *outputs = sides[PROGRAM].outputs.items;
    Numbers expected;
    size_t best = index;
    double least = INFINITY;
    if (!numbers_of(&sides[SOURCE], sides[SOURCE].outputs.items[index], &expected, verifier->error))
        return false;
    for (size_t i = index; i < sides[PROGRAM].outputs.count; i++) {
        Numbers found;
        if (side_size(&sides[PROGRAM], outputs[i]) != expected.count)
            continue;
        if (!numbers_of(&sides[PROGRAM], outputs[i], &found, verifier->error))
            return false;
        double gap = found.numbers ? numbers_deviation(expected, found, 0).largest : 1e300;
        best = gap < least ? i : best;
        least = fmin(least, gap);
    }
    ValueId nearest = outputs[best];
    memmove(outputs + index + 1, outputs + index, (best - index) * sizeof *outputs);
    outputs[index] = nearest;
    return true;
}

bool ends_match_outputs(Verifier *verifier) {
    Side *sides = verifier->sides;
    for (Side *side = sides; side < sides + SIDES; side++)
        for (size_t i = 0; i < side->graph->outputs.count; i++)
            if (!list_push(&side->outputs, side->graph->outputs.items[i]))
                return error_no_memory(verifier->error);
    verifier->have_same_output_size = total_size(sides[SOURCE].graph, &sides[SOURCE].outputs) ==
                                      total_size(sides[PROGRAM].graph, &sides[PROGRAM].outputs);
    verifier->are_outputs_comparable = verifier->have_same_output_size;
    // Outputs that are found by name, or in memory, have no order.
    const PortNames *names = &sides[PROGRAM].graph->output_names;
    bool is_unordered = verifier->recording->output_runs.count == 0 ||
                        (names->count > 0 && names->items[0].text[0]) ||
                        !verifier->have_same_output_size;
    for (size_t i = 0;
         is_unordered && i < sides[SOURCE].outputs.count && i < sides[PROGRAM].outputs.count; i++)
        if (!fetch_nearest(verifier, i))
            return false;
    if (verifier->have_same_output_size)
        return true;
    Difference difference = difference_of(
        DIFFERENCE_INTERFACE, NULL, NULL, "the model gives %s, and the binary gives %s",
        shapes_text(sides[SOURCE].graph, &sides[SOURCE].graph->outputs).text,
        shapes_text(sides[PROGRAM].graph, &sides[PROGRAM].graph->outputs).text);
    if (verifier->result->doubts.count > 0)
        return verifier_doubt(verifier, "%.390s", difference.message);
    verifier_note(verifier, &difference);
    return true;
}

// The source's outputs, one after the other. The caller frees them.
static void *evaluate_source(Verifier *verifier, Precision precision) {
    Side *source = &verifier->sides[SOURCE];
    size_t width = precision == PRECISION_FLOAT32 ? sizeof(float) : sizeof(double);
    char *all = malloc(((size_t)total_size(source->graph, &source->outputs) + 1) * width);
    char *next = all;
    bool ok = (all || error_no_memory(verifier->error)) &&
              evaluator_compute(source->evaluator, source->outputs.items, source->outputs.count,
                                precision, verifier->error);
    for (size_t i = 0; ok && i < source->outputs.count; i++) {
        const void *numbers =
            evaluator_get(source->evaluator, source->outputs.items[i], precision, verifier->error);
        if ((ok = numbers))
            next =
                mempcpy(next, numbers, (size_t)side_size(source, source->outputs.items[i]) * width);
    }
    if (ok)
        return all;
    free(all);
    return NULL;
}

static bool compare_round(Verifier *verifier, ModelRound *round) {
    Side *program = &verifier->sides[PROGRAM];
    if (!model_round_run(round, verifier->subject, verifier->recording, verifier->error) ||
        !model_round_set_inputs(round, verifier->subject, program->graph, program->evaluator,
                                verifier->error) ||
        !copy_inputs(verifier))
        return false;
    float *ours = round->ours[PRECISION_FLOAT32] = evaluate_source(verifier, PRECISION_FLOAT32);
    double *exact = round->ours[PRECISION_FLOAT64] =
        ours ? evaluate_source(verifier, PRECISION_FLOAT64) : NULL;
    Comparison comparison = {0};
    for (size_t i = 0, done = 0; exact && !round->was_lost && i < program->outputs.count; i++) {
        const Observed *theirs = round->theirs;
        while (theirs->value != program->outputs.items[i])
            theirs++;
        comparison_add(&comparison, theirs, ours + done, exact + done, false);
        done += theirs->size;
    }
    if (comparison.was_made)
        comparison_keep_worst(&verifier->result->outputs, &comparison);
    return exact;
}

bool ends_compare_with_program(Verifier *verifier, int rounds) {
    const Comparison *outputs = &verifier->result->outputs;
    // What the program does before and after the recovered part is unknown without a file.
    bool is_exact =
        verifier->result->doubts.count == 0 ||
        (verifier->recording->output_runs.count > 0 && !verifier->subject->start.address);
    bool ok = true;
    for (int i = 0; ok && is_exact && verifier->are_outputs_comparable && i < rounds; i++) {
        ModelRound round = {.number = i};
        ok = compare_round(verifier, &round);
        model_round_free(&round, verifier->sides[PROGRAM].graph);
    }
    Difference difference = difference_of(DIFFERENCE_OUTPUTS, NULL, NULL,
                                          "the outputs differ by %.3g, where %.3g is allowed",
                                          outputs->error, outputs->tolerance);
    if (comparison_failed(outputs))
        verifier_note(verifier, &difference);
    return ok;
}
