#include "driver/attempt.h"

#include "discover/inputs.h"
#include "support/deadline.h"

// By value.
enum {
    IS_INPUT = 1, // or a copy of some of its elements
    IS_WHOLE_INPUT = 2,
    FOLLOWS_CONTRACTION = 4,
    FROM_FIRST_FRAME = 8,
    FROM_LATER_FRAMES = 16,
};

static bool is_only_named_file(const Subject *subject) {
    return subject->inputs[0].file->is_named && !subject->reads_other_data;
}

// Weights taken for the input meet the activations of an earlier layer, or else the real input,
// which then looks like the weights of a single channel. But the one named file would hardly hold
// the weights of the first layer alone.
static bool takes_input_as_weights(const Attempt *attempt, const Node *node, const uint8_t *marks) {
    const Graph *graph = &attempt->recording.graph;
    bool may_be_first_weights = !is_only_named_file(&attempt->subject);
    const ValueId *operands = node->inputs.items;
    const Shape *shape = &graph_value(graph, node->output)->shape;
    if (may_be_first_weights && node->op == OP_CONV && (marks[operands[0]] & IS_INPUT) &&
        shape->dims[1] == 1 &&
        (shape->dims[0] > 1 || graph_size(graph, operands[1]) > graph_size(graph, operands[0])))
        return true;
    int64_t outputs = shape_size(shape);
    for (int side = 0; side < 2; side++) {
        int64_t size = shape_size(&graph_value(graph, operands[side])->shape);
        int64_t other_size = shape_size(&graph_value(graph, operands[!side])->shape);
        // All of it has been in the earlier layer too, as in attention to the input itself.
        bool is_shared = marks[operands[side]] & IS_WHOLE_INPUT;
        if ((marks[operands[side]] & IS_INPUT) &&
            ((marks[operands[!side]] & FOLLOWS_CONTRACTION)
                 ? !is_shared
                 : may_be_first_weights && outputs > 1 && outputs * other_size == size))
            return true;
    }
    return false;
}

// Whether it is a later layer that takes its weights from the program. One that fits no operator
// does if it takes nothing from the input but the results of earlier layers.
static bool has_own_weights(const Recording *recording, const Node *node, const uint8_t *marks) {
    if (!is_contraction(recording, node) || !(marks_of_operands(node, marks) & FOLLOWS_CONTRACTION))
        return false;
    if (op_is_contraction(node->op))
        return graph_value(&recording->graph, node->inputs.items[1])->kind == VALUE_CONSTANT;
    FOR_EACH (const ValueId *, operand, &node->inputs)
        if (marks[*operand] && !(marks[*operand] & FOLLOWS_CONTRACTION))
            return false;
    return true;
}

static bool is_lookup(const Graph *graph, const Node *node) {
    return node->op == OP_GATHER &&
           graph_value(graph, node->inputs.items[1])->kind != VALUE_CONSTANT;
}

static bool judge_inputs(Attempt *attempt, const NodeList *order) {
    const Graph *graph = &attempt->recording.graph;
    AUTO_FREE uint8_t *marks = array_new(uint8_t, graph->values.count);
    bool has_first_layer = false;
    bool has_later_weights = false;
    int ambiguous_region = NO_REGION;
    size_t layers = 0;
    bool needs_later_frames = false;
    bool combines_frames = false;
    for (size_t i = 0; marks && i < graph->inputs.count; i++)
        marks[graph->inputs.items[i]] =
            IS_INPUT | IS_WHOLE_INPUT |
            (attempt->subject.inputs[i].is_spare ? FROM_LATER_FRAMES : FROM_FIRST_FRAME);
    for (size_t i = 0; marks && i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        uint8_t *mark = &marks[node->output];
        *mark |= marks_of_operands(node, marks);
        if (op_is_contraction(node->op)) {
            if (ambiguous_region == NO_REGION && takes_input_as_weights(attempt, node, marks))
                ambiguous_region = node->region;
            if (layers == 0)
                attempt->joins_rows = (*mark & FROM_FIRST_FRAME) && (*mark & FROM_LATER_FRAMES);
            has_first_layer |= !(*mark & FOLLOWS_CONTRACTION);
        }
        if (node->op == OP_PLACEHOLDER && !(*mark & FOLLOWS_CONTRACTION) &&
            !is_contraction(&attempt->recording, node))
            attempt->unlifted_step = attempt->recording.regions.items[node->region].code;
        has_later_weights |= has_own_weights(&attempt->recording, node, marks);
        needs_later_frames |= *mark & FROM_LATER_FRAMES;
        combines_frames |=
            (*mark & FROM_FIRST_FRAME) && (*mark & FROM_LATER_FRAMES) && !node_only_moves(node);
        layers += is_contraction(&attempt->recording, node);
        if ((!node_only_moves(node) && node->op != OP_CAST) || is_lookup(graph, node))
            *mark &= ~(IS_INPUT | IS_WHOLE_INPUT);
        if (node->op == OP_SLICE || node->op == OP_SPLIT || node->op == OP_GATHER)
            *mark &= ~IS_WHOLE_INPUT;
        *mark |= is_contraction(&attempt->recording, node) ? FOLLOWS_CONTRACTION : 0;
    }
    // The one named file holds no weights if the program has some of its own, or only one layer.
    bool is_only_file = is_only_named_file(&attempt->subject);
    bool looks_like_weights =
        ambiguous_region != NO_REGION || (!has_first_layer && attempt->placeholders > 0);
    bool follows_constant_layers = !has_first_layer && attempt->recording.has_other_layers;
    attempt->may_follow_weights =
        !(is_only_file && has_later_weights) &&
        (follows_constant_layers || (looks_like_weights && !(is_only_file && layers == 1)));
    // With no other data, the named file is what the user can change, whatever it is called.
    attempt->recording.ambiguous_region = is_only_file ? NO_REGION : ambiguous_region;
    attempt->has_separate_frames = needs_later_frames && !combines_frames;
    return marks;
}

// Only the nodes that the outputs need count.
static bool assess(Attempt *attempt, Error *error) {
    Recording *recording = &attempt->recording;
    const Graph *graph = &recording->graph;
    AUTO_FREE NodeList order = {0};
    bool ok = graph_order(graph, &order, error);
    bool has_arithmetic = false;
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        attempt->nodes += !op_is_view(node->op);
        if (node->attributes.is_spelled_out)
            recording->regions.items[node->region].is_spelled_out = true;
        if (node->op != OP_PLACEHOLDER) {
            has_arithmetic |= !node_only_moves(node) || is_lookup(graph, node);
            continue;
        }
        Region *region = &recording->regions.items[node->region];
        has_arithmetic |= region->has_sums;
        region->is_suspect = true;
        attempt->placeholders++;
        region->has_unfitted_results |= region->has_unfitted_sums;
        if (region->has_unfitted_sums)
            attempt->unfitted_results += shape_size(&graph_value(graph, node->output)->shape);
    }
    attempt->finding = !has_arithmetic                          ? FOUND_NOTHING
                       : recording->ending == ENDING_TIME_LIMIT ? FOUND_BEGINNING
                       : attempt->placeholders                  ? FOUND_PART
                                                                : FOUND_WHOLE;
    return ok && (judge_inputs(attempt, &order) || error_no_memory(error));
}

bool attempt_record(Attempt *attempt, Error *error) {
    Recording *recording = &attempt->recording;
    RecordOptions options = attempt->options;
    options.ends_if_spoilt = true;
    if (record(&attempt->subject, &options, recording, error))
        return recording->was_cut_wrongly || recording->was_spoilt_by_tiles ||
               assess(attempt, error);
    recording_free(recording);
    if (deadline_excuses(error)) {
        recording->ending = ENDING_TIME_LIMIT;
        return true;
    }
    attempt->has_diverged = error->kind == ERROR_DIVERGED;
    // A run to the exit may pass a limit, such as that on calls. The first inference still stands.
    if (!attempt->has_diverged &&
        !(error->kind == ERROR_PROGRAM && attempt->subject.is_followed_to_exit))
        return false;
    *error = (Error){0};
    return true;
}

bool attempt_is_more_complete(const Attempt *attempt, const Attempt *other) {
    return attempt->finding != other->finding ? attempt->finding > other->finding
                                              : attempt->placeholders < other->placeholders;
}

bool attempt_repeats_one_network(const Attempt *attempt) {
    return attempt->finding != FOUND_NOTHING && attempt->recording.ending == ENDING_REPEAT &&
           !attempt->subject.may_not_exit && attempt->recording.networks.count == 1 &&
           !attempt->has_other_networks;
}

void attempt_keep_if(bool is_better, Attempt *best, Attempt *attempt) {
    if (is_better) {
        attempt_free(best);
        *best = *attempt;
        *attempt = (Attempt){0};
    }
    attempt_free(attempt);
}

void attempt_free(Attempt *attempt) {
    recording_free(&attempt->recording);
    list_free(&attempt->labels.calls);
    checks_free(&attempt->checks);
    list_free(&attempt->problems);
    *attempt = (Attempt){0};
}

bool attempt_drop_unused_inputs(Attempt *attempt, Error *error) {
    Subject *subject = &attempt->final_subject;
    *subject = attempt->subject;
    Graph *graph = &attempt->recording.graph;
    AUTO_FREE NodeList order = {0};
    if (!graph_order(graph, &order, error))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < subject->input_count; i++) {
        ValueId id = graph->inputs.items[i];
        bool is_needed = !subject->inputs[i].is_spare && attempt->recording.networks.count < 2;
        for (size_t k = 0; k < graph->outputs.count; k++)
            is_needed |= graph->outputs.items[k] == id;
        for (size_t n = 0; n < order.count; n++)
            for (size_t k = 0; k < graph_node(graph, order.items[n])->inputs.count; k++)
                is_needed |= graph_node(graph, order.items[n])->inputs.items[k] == id;
        subject->inputs[kept] = subject->inputs[i];
        // Numbers of less than a word may go on past the last whole one.
        subject->inputs[kept].size = type_size(graph_value(graph, id)->type) *
                                     (uint64_t)shape_size(&graph_value(graph, id)->shape);
        graph->inputs.items[kept] = id;
        kept += is_needed;
    }
    subject->input_count = graph->inputs.count = kept;
    const DataFile *first = attempt->subject.inputs[0].file;
    for (size_t i = 0; i < attempt->subject.input_count - attempt->subject.state_count; i++)
        if (attempt->subject.inputs[i].file->order < first->order)
            first = attempt->subject.inputs[i].file;
    subject->first_read = !first || first->address || inputs_include(subject, first) ? NULL : first;
    return true;
}
