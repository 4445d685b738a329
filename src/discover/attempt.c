#include "discover/attempt.h"

#include "discover/split_inputs.h"
#include "lift/lift.h"

enum { IS_INPUT = 1, IS_WHOLE_INPUT = 2, FOLLOWS_CONTRACTION = 4 };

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
        shape->dims[0] > 1 && shape->dims[1] == 1)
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

static bool is_lookup(const Graph *graph, const Node *node) {
    return node->op == OP_GATHER &&
           graph_value(graph, node->inputs.items[1])->kind != VALUE_CONSTANT;
}

static bool judge_inputs(Attempt *attempt, const NodeList *order) {
    const Graph *graph = &attempt->recording.graph;
    uint8_t *marks = calloc(graph->values.count, 1);
    bool has_first_layer = false;
    bool has_later_weights = false;
    int ambiguous_region = NO_REGION;
    size_t layers = 0;
    for (size_t i = 0; marks && i < graph->inputs.count; i++)
        marks[graph->inputs.items[i]] = IS_INPUT | IS_WHOLE_INPUT;
    for (size_t i = 0; marks && i < order->count; i++) {
        const Node *node = graph_node(graph, order->items[i]);
        uint8_t *mark = &marks[node->output];
        for (size_t k = 0; k < node->inputs.count; k++)
            *mark |= marks[node->inputs.items[k]];
        if (op_is_contraction(node->op)) {
            if (ambiguous_region == NO_REGION && takes_input_as_weights(attempt, node, marks))
                ambiguous_region = node->region;
            has_first_layer |= !(*mark & FOLLOWS_CONTRACTION);
            has_later_weights |= (*mark & FOLLOWS_CONTRACTION) &&
                                 graph_value(graph, node->inputs.items[1])->kind == VALUE_CONSTANT;
        }
        layers += is_contraction(&attempt->recording, node);
        if (op_info(node->op)->family != FAMILY_MOVE || is_lookup(graph, node))
            *mark &= ~(IS_INPUT | IS_WHOLE_INPUT);
        if (node->op == OP_SLICE || node->op == OP_SPLIT || node->op == OP_GATHER)
            *mark &= ~IS_WHOLE_INPUT;
        *mark |= is_contraction(&attempt->recording, node) ? FOLLOWS_CONTRACTION : 0;
    }
    // The one named file holds no weights if the program has some of its own, or only one layer.
    bool is_trusted = is_only_named_file(&attempt->subject) && (has_later_weights || layers == 1);
    bool looks_like_weights =
        ambiguous_region != NO_REGION || (!has_first_layer && attempt->placeholders > 0);
    // With no other data, the named file is what the user can change, whatever it is called.
    attempt->recording.ambiguous_region =
        is_only_named_file(&attempt->subject) ? NO_REGION : ambiguous_region;
    attempt->is_doubtful |= (looks_like_weights && !is_trusted) ||
                            (!has_first_layer && attempt->recording.has_other_layers);
    free(marks);
    return marks;
}

// `has_failed` gets, by region, whether its sums fitted no operator. It stays NULL if all did.
static bool assess(Attempt *attempt, bool **has_failed, Error *error) {
    Recording *recording = &attempt->recording;
    NodeList order = {0};
    bool ok = graph_order(&recording->graph, &order, error);
    bool has_arithmetic = false;
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        has_arithmetic |=
            node->op == OP_PLACEHOLDER
                ? recording->regions.items[node->region].has_sums
                : op_info(node->op)->family != FAMILY_MOVE || is_lookup(&recording->graph, node);
        attempt->placeholders += node->op == OP_PLACEHOLDER;
        if (node->op == OP_PLACEHOLDER)
            recording->regions.items[node->region].is_suspect = true;
        attempt->nodes += !op_is_view(node->op);
        if (node->attributes.is_spelled_out)
            recording->regions.items[node->region].is_spelled_out = true;
        if (node->op != OP_PLACEHOLDER || !recording->regions.items[node->region].has_unfitted_sums)
            continue;
        attempt->unfitted_results +=
            shape_size(&graph_value(&recording->graph, node->output)->shape);
        if (!*has_failed)
            *has_failed = calloc(recording->regions.count, sizeof(bool));
        ok = *has_failed || error_no_memory(error);
        if (ok)
            (*has_failed)[node->region] = true;
    }
    attempt->finding = !has_arithmetic         ? FOUND_NOTHING
                       : attempt->placeholders ? FOUND_PART
                                               : FOUND_WHOLE;
    ok = ok && (judge_inputs(attempt, &order) || error_no_memory(error));
    list_free(&order);
    return ok;
}

void attempt_replace(Attempt *old, Attempt *with) {
    recording_free(&old->recording);
    *old = *with;
    *with = (Attempt){0};
}

static bool is_more_complete(const Attempt *a, const Attempt *b) {
    return a->finding != b->finding ? a->finding > b->finding : a->placeholders < b->placeholders;
}

static void keep_if(bool is_better, Attempt *best, Attempt *attempt) {
    if (is_better)
        attempt_replace(best, attempt);
    recording_free(&attempt->recording);
}

// They are why the loops come up again.
static void print_placeholders(const Recording *recording, FILE *out) {
    NodeList order = {0};
    bool ok = graph_order(&recording->graph, &order, &(Error){0});
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        const PlaceholderNote *note = &node->attributes.note;
        if (node->op == OP_PLACEHOLDER)
            fprintf(out, "call %d at %s: not lifted in this try, since %s: %s\n", node->region,
                    note->address, note->reason, note->formula);
    }
    list_free(&order);
}

// Probing may spoil a region, which is then recorded again by the interpreter.
static bool record_soundly(RecordOptions options, Attempt *attempt, bool **has_failed,
                           Error *error) {
    enum { MAX_TRIES = 3 };
    Recording *recording = &attempt->recording;
    bool *barred = NULL;
    for (int tries = 1;; tries++) {
        Error problem = {0};
        bool ok = record(&attempt->subject, &options, recording, &problem) &&
                  (recording->was_cut_wrongly || assess(attempt, has_failed, &problem));
        free(barred);
        if (options.probe.dump)
            print_placeholders(recording, options.probe.dump);
        barred = ok && !recording->was_cut_wrongly ? recording_bar_suspects(recording) : NULL;
        bool has_erred = problem.kind == ERROR_DIVERGED && options.probe.probing != PROBE_NOTHING;
        if (!barred && !has_erred)
            return ok || error_set(error, problem.kind, "%s", problem.message);
        options.barred = barred;
        options.barred_count = barred ? recording->regions.count : 0;
        options.probe.probing =
            has_erred || tries == MAX_TRIES ? PROBE_NOTHING : options.probe.probing;
        recording_free(recording);
        *attempt = (Attempt){.subject = attempt->subject};
        free(*has_failed);
        *has_failed = NULL;
    }
}

// Records once and keeps the result if it is the best so far. Changes the options to those that
// are worth a further try, and says whether there are any.
static bool try_recording(const Subject *subject, RecordOptions *options, Attempt *best,
                          bool *tries_again, Error *error) {
    Attempt attempt = {.subject = *subject};
    Recording *recording = &attempt.recording;
    bool *has_failed = NULL;
    bool ok = record_soundly(*options, &attempt, &has_failed, error);
    bool has_kept_products = options->keeps_products;
    bool has_numbered = options->numbers_buffers;
    free(options->keeps_products);
    options->keeps_products = NULL;
    options->keeps_products_count = 0;
    options->numbers_buffers = false;
    attempt.options = *options;
    *tries_again = recording->was_cut_wrongly || has_failed ||
                   (recording->is_cut_by_nests && attempt.placeholders > 0);
    if (has_failed && !has_numbered) {
        // Numbering rules out probing, so a try without it is worth the time where that is long.
        options->numbers_buffers = has_kept_products || !recording_has_probed(recording);
        options->keeps_products = has_failed;
        options->keeps_products_count = recording->regions.count;
    } else {
        // A call that holds several layers, or a part of one, needs the cuts of a whole survey.
        // And what looked like tiles may be the steps of a recurrent cell.
        free(has_failed);
        *tries_again &=
            options->cutting == CUT_AS_SEEMS_BEST && recording->other_cutting != CUT_AS_SEEMS_BEST;
        options->cutting = recording->other_cutting;
    }
    keep_if(ok && is_more_complete(&attempt, best), best, &attempt);
    return ok;
}

static bool record_until_best(const Subject *subject, RecordOptions options, Attempt *best,
                              Error *error) {
    bool ok = true;
    for (bool tries_again = true; ok && tries_again;)
        ok = try_recording(subject, &options, best, &tries_again, error);
    free(options.keeps_products);
    return ok;
}

int64_t attempt_output_size(const Attempt *attempt) {
    const Graph *graph = &attempt->recording.graph;
    int64_t size = 0;
    for (size_t i = 0; i < graph->outputs.count; i++)
        size += shape_size(&graph_value(graph, graph->outputs.items[i])->shape);
    return size;
}

// A model that was whole may gain a last step on each output, but not the picking of a few.
static bool gains_by_cut(const Attempt *cut, const Attempt *uncut, const LibraryCall *call) {
    const Recording *recording = &uncut->recording;
    bool was_whole = uncut->finding == FOUND_WHOLE && call->region >= recording->model_regions &&
                     call->region < recording->regions.count;
    return !is_more_complete(uncut, cut) &&
           (!was_whole || attempt_output_size(cut) == attempt_output_size(uncut));
}

bool attempt_record_as_divided(const Subject *subject, RecordOptions options, Attempt *best,
                               Error *error) {
    if (!record_until_best(subject, options, best, error))
        return false;
    const LibraryCall *call = recording_find_missed_cut(&best->recording);
    if (!call)
        return true;
    options = best->options;
    options.extra_cut = call->cut;
    Attempt cut = {0};
    bool ok = record_until_best(subject, options, &cut, error);
    keep_if(ok && gains_by_cut(&cut, best, call), best, &cut);
    return ok;
}

static bool has_shape_for_each(const Subject *subject, size_t shapes) {
    return shapes == 0 || shapes == subject->input_count ||
           shapes == subject->input_count - subject->inputs[subject->input_count - 1].is_spare;
}

// Where the inputs may be divided in several ways, the one that gives the simplest graph wins.
static bool record_each_way(const Subject *whole, RecordOptions options, Attempt *best,
                            Error *error) {
    enum { BY_CALLS, BY_PLACES, UNDIVIDED, WAYS };
    if (options.interface)
        return attempt_record_as_divided(whole, options, best, error);
    Subject ways[WAYS] = {*whole, *whole, *whole};
    size_t shapes = options.shape_count;
    bool may_divide =
        !whole->inputs[0].file->address && (shapes < 2 || shapes != whole->input_count);
    if (split_by_shapes(&ways[BY_PLACES], options.input_shapes, shapes))
        ways[BY_CALLS] = ways[UNDIVIDED] = ways[BY_PLACES];
    else if (may_divide && !split_by_destination(&ways[BY_PLACES], &ways[BY_CALLS], error))
        return false;
    bool has_tried = false;
    for (int way = 0; way < WAYS; way++) {
        // What looked like several inputs may be rows that the model's first layer has copied.
        if (!has_shape_for_each(&ways[way], shapes) ||
            (way > 0 && ways[way].input_count == ways[way - 1].input_count) ||
            (way == UNDIVIDED && (best->finding == FOUND_WHOLE || (shapes > 0 && has_tried))))
            continue;
        Attempt attempt = {0};
        bool ok = attempt_record_as_divided(&ways[way], options, &attempt, error);
        // A loop over frames is recorded again, which needs its first frame apart.
        bool hides_frames = way == UNDIVIDED && attempt.finding != FOUND_WHOLE &&
                            best->finding != FOUND_NOTHING &&
                            subject_may_read_frames(&best->subject);
        keep_if(ok && !hides_frames &&
                    (is_more_complete(&attempt, best) ||
                     (!is_more_complete(best, &attempt) && attempt.nodes < best->nodes)),
                best, &attempt);
        has_tried = true;
        if (!ok)
            return false;
    }
    size_t count = ways[BY_CALLS].input_count;
    return has_tried || error_set(error, ERROR_INPUT, "%zu shape%s given for %zu input%s", shapes,
                                  shapes == 1 ? " is" : "s are", count, count == 1 ? "" : "s");
}

bool attempt_record(const Subject *subject, RecordOptions options, Attempt *best, Error *error) {
    if (options.on_start)
        options.on_start(options.context, subject);
    Attempt attempt = {0};
    bool ok = record_each_way(subject, options, &attempt, error);
    bool by_doubt = attempt.finding != FOUND_NOTHING && best->finding != FOUND_NOTHING &&
                    attempt.is_doubtful != best->is_doubtful;
    keep_if(ok && (by_doubt ? best->is_doubtful : is_more_complete(&attempt, best)), best,
            &attempt);
    return ok;
}

bool attempt_spell_out(Attempt *best, Error *error) {
    if (best->unfitted_results == 0 || best->unfitted_results > MAX_SPELLED_OPERANDS / 8)
        return true;
    RecordOptions options = best->options;
    options.may_spell_out = true;
    options.probe.probing = PROBE_NOTHING;
    Attempt attempt = {.subject = best->subject};
    bool *has_failed = NULL;
    bool ok = record_soundly(options, &attempt, &has_failed, error);
    free(has_failed);
    keep_if(ok && is_more_complete(&attempt, best), best, &attempt);
    return ok;
}

bool attempt_drop_unused_inputs(Attempt *attempt, Error *error) {
    Subject *subject = &attempt->subject;
    Graph *graph = &attempt->recording.graph;
    NodeList order = {0};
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
        graph->inputs.items[kept] = id;
        kept += is_needed;
    }
    subject->input_count = graph->inputs.count = kept;
    list_free(&order);
    return true;
}
