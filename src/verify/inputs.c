// Matches the inputs of the two graphs.
#include <ctype.h>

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

// A compiler may narrow ids from int64 to int32.
static bool have_like_types(const SourcePort *port, const Value *input) {
    return port->type == input->type || (type_is_integer(port->type) && !type_wraps(port->type) &&
                                         type_is_integer(input->type) && !type_wraps(input->type));
}

static bool fits(const SourcePort *port, const Value *input, Shape *shape) {
    return resolve(port->shape, &input->shape, shape) && have_like_types(port, input);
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

static bool note_other_inputs(Verifier *verifier, const Shape *shapes) {
    const Graph *graph = verifier->sides[PROGRAM].graph;
    ShapesText expected = {""};
    for (size_t i = 0; i < verifier->model->inputs.count; i++)
        shapes_text_append(&expected, &shapes[i], verifier->model->inputs.items[i].type);
    Difference difference = difference_of(DIFFERENCE_INTERFACE, NULL, NULL,
                                          "the model takes %s, and the binary takes %s",
                                          expected.text, shapes_text(graph, &graph->inputs).text);
    verifier->sides[SOURCE].inputs.count = 0;
    if (verifier->subject->start.address && !verifier->recording->is_network_only)
        return verifier_doubt(verifier,
                              "%.330s; --network-only leaves out the steps before the first layer",
                              difference.message);
    if (verifier->result->doubts.count > 0)
        return verifier_doubt(verifier, "%.390s", difference.message);
    verifier->result->first = difference;
    return true;
}

// Whether the binary may be the model on several frames: its input and its output are as many times
// as large.
static bool may_take_frames(Verifier *verifier, const Shape *shapes) {
    const Graph *program = verifier->sides[PROGRAM].graph, *source = &verifier->model->graph;
    if (verifier->model->inputs.count != 1 || program->inputs.count != 1)
        return false;
    const Shape *found = graph_shape(program, program->inputs.items[0]);
    int64_t frames = shape_size(found) / shape_size(shapes);
    bool is_one_map = found->rank > 3 && found->dims[0] == 1 &&
                      found->dims[found->rank - 1] != shapes->dims[shapes->rank - 1];
    return frames > 1 && frames * shape_size(shapes) == shape_size(found) && !is_one_map &&
           import_build(verifier->model, shapes, &(Error){0}) &&
           graph_total_size(program, &program->outputs) %
                   (frames * graph_total_size(source, &source->outputs)) ==
               0;
}

static bool is_needed(const Graph *graph, ValueId input, bool *needs, Error *error) {
    AUTO_FREE NodeList order = {0};
    if (!graph_order(graph, &order, error))
        return false;
    FOR_EACH_NODE (node, graph, &order)
        FOR_EACH (const ValueId *, operand, &node->inputs)
            *needs |= *operand == input;
    return true;
}

bool inputs_match(Verifier *verifier) {
    SourceModel *model = verifier->model;
    AUTO_FREE Shape *shapes = array_new(Shape, model->inputs.count);
    if (!shapes)
        return error_no_memory(verifier->error);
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
        model->inputs.count != inputs->count && total == graph_total_size(program->graph, inputs);
    if (!are_joined && !match_one_to_one(verifier, shapes, owners))
        return (!may_take_frames(verifier, shapes) ||
                verifier_doubt(verifier,
                               "the binary may run the model on several frames at once; give it a "
                               "sample of one, or a source with that batch size")) &&
               note_other_inputs(verifier, shapes);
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

bool inputs_match_networks(Verifier *verifier) {
    SourceModel *model = verifier->model;
    const Graph *program = verifier->sides[PROGRAM].graph;
    size_t count = model->inputs.count;
    AUTO_FREE Shape *shapes = array_new(Shape, count);
    if (!shapes)
        return error_no_memory(verifier->error);
    for (size_t i = 0; i < count; i++)
        resolve(model->inputs.items[i].shape,
                i < program->inputs.count ? graph_shape(program, program->inputs.items[i])
                                          : &SHAPE(1),
                &shapes[i]);
    if (!import_build(model, shapes, verifier->error) ||
        !graph_keep_network(&model->graph, verifier->recording->state_count,
                            &verifier->result->left_out, verifier->error))
        return false;
    bool are_alike = count == program->inputs.count;
    for (size_t i = 0; i < count; i++) {
        shapes[i] = *graph_shape(&model->graph, model->graph.inputs.items[i]);
        are_alike =
            are_alike && shape_size(&shapes[i]) == graph_size(program, program->inputs.items[i]);
    }
    for (size_t i = 0; are_alike && i < count; i++)
        if (!list_push(&verifier->sides[SOURCE].inputs, model->graph.inputs.items[i]) ||
            !list_push(&verifier->sides[PROGRAM].inputs, program->inputs.items[i]))
            return error_no_memory(verifier->error);
    return are_alike || note_other_inputs(verifier, shapes);
}

void inputs_skip_preparation(Verifier *verifier) {
    Side *source = &verifier->sides[SOURCE];
    if (!verifier_lacks_beginning(verifier) || source->inputs.count != 1 ||
        source->layers.count == 0)
        return;
    ValueId operand = source->layers.items[0].node->inputs.items[0];
    if (side_size(source, operand) == side_size(source, source->inputs.items[0]))
        source->inputs.items[0] = operand;
}
