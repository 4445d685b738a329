// The steps of a verification, and the evidence that each verdict needs.
#include <stdarg.h>
#include <string.h>

#include "verify/diagnose.h"

bool verifier_doubt(Verifier *verifier, const char *format, ...) {
    Doubt doubt;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doubt.text, sizeof doubt.text, format, arguments);
    va_end(arguments);
    FOR_EACH (const Doubt *, known, &verifier->result->doubts)
        if (strcmp(known->text, doubt.text) == 0)
            return true;
    return list_push(&verifier->result->doubts, doubt) || error_no_memory(verifier->error);
}

bool verifier_note_change(Verifier *verifier, const Difference *change) {
    return list_push(&verifier->changes, *change) || error_no_memory(verifier->error);
}

static unsigned place_of(const Difference *difference) {
    return difference->kind == DIFFERENCE_NONE ? UINT_MAX
           : difference->node == NO_REGION     ? UINT_MAX - 1
                                               : (unsigned)difference->node;
}

static void keep_if_first(Verifier *verifier, const Difference *difference) {
    if (place_of(difference) < place_of(&verifier->result->first))
        verifier->result->first = *difference;
}

static bool analyse_graph(Side *side, Error *error) {
    const Graph *graph = side->graph;
    side->facts = array_new(Facts, graph->values.count);
    if (!side->facts)
        return error_no_memory(error);
    if (!graph_order(graph, &side->order, error))
        return false;
    FOR_EACH_NODE (node, graph, &side->order) {
        FOR_EACH (const ValueId *, input, &node->inputs) {
            side->facts[*input].uses++;
            side->facts[*input].last_user = node;
        }
    }
    FOR_EACH (const ValueId *, output, &graph->outputs)
        side->facts[*output].uses += 2;
    return layers_find(side, error) && (side->evaluator = evaluator_new(graph, error));
}

static bool note_problems(Verifier *verifier, const Problems *problems) {
    FOR_EACH (const Problem *, problem, problems) {
        bool has_place = problem->region != NO_REGION;
        verifier->is_unreliable |= problem->kind != PROBLEM_UNLIFTED;
        verifier->is_incomplete |=
            problem->kind != PROBLEM_CALL_DIFFERS && problem->kind != PROBLEM_MODEL_DIFFERS;
        if (!verifier_doubt(verifier, "%s%s%s",
                            has_place ? code_address_text(&problem->code).text : "",
                            has_place ? ": " : "", problem->message))
            return false;
    }
    return !verifier_lacks_beginning(verifier) ||
           verifier_doubt(verifier, "the program makes its own input, and how it does so was not "
                                    "recovered; --network-only compares what follows");
}

static bool adopt_match(Verifier *verifier, Match match) {
    verifier->match = match;
    for (int side = 0; side < SIDES; side++)
        verifier->sides[side].digests = match.digests[side];
    return outputs_align(verifier);
}

static bool match_with(Verifier *verifier, Expansion expansion, Match *match) {
    const Side *sides = verifier->sides;
    MatchSide graphs[SIDES] = {{sides[SOURCE].graph, &sides[SOURCE].inputs},
                               {sides[PROGRAM].graph, &sides[PROGRAM].inputs}};
    return match_graphs(graphs, expansion, match, verifier->error);
}

static size_t count_shared_nodes(const Verifier *verifier, const Match *match) {
    const Side *source = &verifier->sides[SOURCE];
    size_t count = 0;
    FOR_EACH_NODE (node, source->graph, &source->order)
        count += match->digests[SOURCE][node->output].unshared == 0;
    return count;
}

// Multiplies out more until the outputs match. Otherwise the match that got furthest is kept.
static bool match_outputs(Verifier *verifier, Expansion last, bool *is_matched,
                          ValueId mismatch[SIDES]) {
    Match best = {0}, match = {0};
    bool ok = true;
    *is_matched = false;
    for (Expansion expansion = 0; ok && !*is_matched && !match.is_too_large && expansion <= last;
         expansion++) {
        ok = match_with(verifier, expansion, &match);
        bool is_done = ok && !match.is_too_large && (ok = adopt_match(verifier, match));
        *is_matched = is_done && !outputs_find_mismatch(verifier, mismatch);
        Match discarded = match;
        if (*is_matched ||
            (is_done && (expansion <= EXPAND_PLANES || count_shared_nodes(verifier, &match) >
                                                           count_shared_nodes(verifier, &best)))) {
            discarded = best;
            best = match;
        }
        match_free(&discarded);
    }
    verifier->match = best;
    if (ok && !best.digests[SOURCE])
        return error_set(verifier->error, ERROR_INPUT, "the model has too many elements to verify");
    ok = ok && adopt_match(verifier, best);
    *is_matched = ok && !outputs_find_mismatch(verifier, mismatch);
    return ok;
}

// A change in the last bits is within what matching allows for folding. Any other would have kept
// its node from matching, unless the number is never used, and a compiler may store such a one as
// 0.
static void keep_changes(Verifier *verifier, bool is_matched) {
    FOR_EACH (const Difference *, change, &verifier->changes) {
        const Deviation *deviation = &change->deviation;
        if (deviation->far == 0 || (!is_matched && deviation->zeroed < deviation->count))
            keep_if_first(verifier, change);
    }
}

static bool list_unmatched(Verifier *verifier, const Diagnosis *diagnosis) {
    Verification *result = verifier->result;
    for (int side = 0; side < SIDES; side++) {
        const MismatchPath *path = &diagnosis->paths[side];
        for (size_t i = 0; i < path->nodes.count; i++) {
            const Node *node = path->nodes.items[i];
            Unmatched unmatched = {
                side, side == SOURCE ? node->region : (int)(node - path->side->graph->nodes.items)};
            const Unmatched *last = list_last_or_null(&result->unmatched);
            if ((!last || last->side != side || last->node != unmatched.node) &&
                !list_push(&result->unmatched, unmatched))
                return error_no_memory(verifier->error);
        }
    }
    return result->counterexample.is_found ||
           verifier_doubt(verifier, "some nodes have no match in the other graph, and no input "
                                    "was found on which that shows");
}

static bool note_other_outputs(Verifier *verifier) {
    const Side *sides = verifier->sides;
    Difference difference = difference_of(
        DIFFERENCE_INTERFACE, NULL, NULL, "the model gives %s, and the binary gives %s",
        shapes_text(sides[SOURCE].graph, &sides[SOURCE].graph->outputs).text,
        shapes_text(sides[PROGRAM].graph, &sides[PROGRAM].graph->outputs).text);
    if (verifier->result->doubts.count > 0)
        return verifier_doubt(verifier, "%.390s", difference.message);
    keep_if_first(verifier, &difference);
    return true;
}

// Why outputs that do not match may still come from the source, or NULL.
static const char *excuse_outputs(const Verifier *verifier) {
    const Side *source = &verifier->sides[SOURCE], *program = &verifier->sides[PROGRAM];
    bool only_prints = verifier->recording->output_runs.count == 0;
    // An output that is only printed is recovered without a last operator that only copies.
    if (only_prints && outputs_are_shuffled(verifier))
        return "the outputs have the model's numbers, but lie in memory in another order; have the "
               "program write them to a file";
    if (!outputs_are_in_other_graph(verifier, PROGRAM))
        return NULL;
    if (program->outputs.count > source->outputs.count && !verifier->have_same_output_size &&
        outputs_are_in_other_graph(verifier, SOURCE))
        return "the binary gives more than the model's outputs, but only tensors that the model "
               "computes too";
    for (size_t i = 0;
         only_prints && recording_may_pick(verifier->recording) && i < source->outputs.count; i++)
        if (!type_is_float(graph_type(source->graph, source->outputs.items[i])))
            return "the model ends by picking classes; the binary computes its scores, and how it "
                   "picks from them is not recovered";
    return NULL;
}

static bool explain_mismatch(Verifier *verifier, const ValueId outputs[SIDES], bool is_whole) {
    Verification *result = verifier->result;
    const char *excuse = excuse_outputs(verifier);
    if (excuse)
        return verifier_doubt(verifier, "%s", excuse);
    Diagnosis diagnosis = {0};
    bool ok = diagnose(verifier, outputs, &diagnosis) &&
              (verifier->have_same_output_size
                   ? search_counterexample(verifier, is_whole ? &diagnosis : NULL)
                   : note_other_outputs(verifier));
    bool is_shown = result->counterexample.is_found || result->first.kind == DIFFERENCE_INTERFACE;
    // What shows a difference may lie in a part of the program that the graph lacks.
    if (ok && ((is_shown && !verifier->is_incomplete) ||
               (diagnosis.is_evidence && !verifier->is_unreliable)))
        keep_if_first(verifier, &diagnosis.cause);
    ok = ok && (!is_whole || list_unmatched(verifier, &diagnosis));
    diagnosis_free(&diagnosis);
    return ok;
}

static bool has_placeholder(const Side *side) {
    FOR_EACH_NODE (node, side->graph, &side->order)
        if (node->op == OP_PLACEHOLDER)
            return true;
    return false;
}

static bool compare(Verifier *verifier) {
    ValueId mismatch[SIDES];
    bool is_matched;
    if (!analyse_graph(&verifier->sides[SOURCE], verifier->error) ||
        !analyse_graph(&verifier->sides[PROGRAM], verifier->error))
        return false;
    inputs_skip_preparation(verifier);
    derived_weights_adopt(verifier);
    bool is_whole = !has_placeholder(&verifier->sides[PROGRAM]);
    if (!match_outputs(verifier, is_whole ? EXPAND_SUMS : EXPAND_PLANES, &is_matched, mismatch) ||
        !pairs_find(verifier) || !constants_compare(verifier))
        return false;
    // Even matching graphs are tried once, as that is the one test of the source against the
    // program.
    if (!(is_matched ? search_counterexample(verifier, NULL)
                     : explain_mismatch(verifier, mismatch, is_whole)))
        return false;
    keep_changes(verifier, is_matched);
    Difference outputs = difference_of(DIFFERENCE_OUTPUTS, NULL, NULL, "the outputs differ");
    if (verifier->result->counterexample.is_found)
        keep_if_first(verifier, &outputs);
    return !is_matched || !verifier->match.may_overflow ||
           verifier_doubt(verifier, "the binary has steps that cancel out in exact arithmetic, but "
                                    "may not in floats");
}

bool verify_model(SourceModel *source, const Subject *subject, const Recording *recording,
                  const Problems *problems, Verification *result, Error *error) {
    Verifier verifier = {source, subject, recording, .result = result, .error = error};
    verifier.sides[SOURCE].graph = &source->graph;
    verifier.sides[PROGRAM].graph = &recording->graph;
    bool ok = note_problems(&verifier, problems) &&
              (recording->is_network_only ? inputs_match_networks : inputs_match)(&verifier) &&
              (verifier.sides[SOURCE].inputs.count == 0 || compare(&verifier));
    for (Side *side = verifier.sides; side < verifier.sides + SIDES; side++) {
        evaluator_free(side->evaluator);
        layers_free(side);
        free(side->facts);
        list_free(&side->order);
        list_free(&side->inputs);
        list_free(&side->outputs);
    }
    match_free(&verifier.match);
    list_free(&verifier.pairs);
    list_free(&verifier.changes);
    return ok;
}

void verification_free(Verification *result) {
    inputs_free(&result->counterexample.inputs);
    steps_free(&result->left_out);
    list_free(&result->doubts);
    list_free(&result->unmatched);
}
