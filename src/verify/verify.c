#include <stdarg.h>
#include <string.h>

#include "check/model.h"
#include "verify/verifier.h"

static unsigned place_of(const Difference *difference) {
    return difference->kind == DIFFERENCE_NONE ? UINT_MAX
           : difference->node == NO_REGION     ? UINT_MAX - 1
                                               : (unsigned)difference->node;
}

void verifier_note(Verifier *verifier, const Difference *difference) {
    // Most weights of a tensor agree only where they have been read correctly.
    bool is_sure = difference->kind == DIFFERENCE_OUTPUTS ||
                   (difference->kind == DIFFERENCE_WEIGHTS &&
                    2 * difference->deviation.count < difference->deviation.total);
    if ((is_sure || !verifier->is_unreliable) &&
        place_of(difference) < place_of(&verifier->result->first))
        verifier->result->first = *difference;
}

bool verifier_is_past_first(const Verifier *verifier, const Node *source_node) {
    return (unsigned)source_node->region > place_of(&verifier->result->first);
}

bool verifier_doubt(Verifier *verifier, const char *format, ...) {
    Doubt doubt;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doubt.text, sizeof doubt.text, format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < verifier->result->doubts.count; i++)
        if (strcmp(verifier->result->doubts.items[i].text, doubt.text) == 0)
            return true;
    return list_push(&verifier->result->doubts, doubt) || error_no_memory(verifier->error);
}

static bool study(Side *side, Error *error) {
    const Graph *graph = side->graph;
    side->facts = calloc(graph->values.count + 1, sizeof *side->facts);
    if (!side->facts)
        return error_no_memory(error);
    if (!graph_order(graph, &side->order, error))
        return false;
    for (size_t i = 0; i < side->order.count; i++) {
        const Node *node = side_node(side, i);
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            side->facts[node->inputs.items[slot]].uses++;
            side->facts[node->inputs.items[slot]].last_user = node;
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        side->facts[graph->outputs.items[i]].uses += 2;
    return layers_find(side, error) && (side->evaluator = evaluator_new(graph, error));
}

static bool note_problems(Verifier *verifier, const Problems *problems) {
    for (size_t i = 0; i < problems->count; i++) {
        const Problem *problem = &problems->items[i];
        bool has_place = problem->region != NO_REGION;
        verifier->is_unreliable |= problem->kind != PROBLEM_UNLIFTED;
        if (!verifier_doubt(verifier, "%s%s%s",
                            has_place ? code_address_text(&problem->code).text : "",
                            has_place ? ": " : "", problem->message))
            return false;
    }
    return true;
}

static bool compare(Verifier *verifier, bool is_whole) {
    const Difference *first = &verifier->result->first;
    Random random = random_stream(100);
    if (!study(&verifier->sides[SOURCE], verifier->error) ||
        !study(&verifier->sides[PROGRAM], verifier->error) ||
        !ends_set_inputs(verifier, &random, 1) || !pairs_find(verifier) ||
        !ends_match_outputs(verifier) || !constants_compare(verifier) || !rounds_compare(verifier))
        return false;
    if (is_whole && first->kind == DIFFERENCE_NONE)
        pairs_check_leftovers(verifier);
    return (!is_whole || first->kind != DIFFERENCE_NONE || switches_compare(verifier)) &&
           ends_compare_with_program(verifier, is_whole ? 1 : MODEL_ROUNDS_ALWAYS);
}

bool verify_model(SourceModel *source, const Subject *subject, const Recording *recording,
                  const Problems *problems, Verification *result, Error *error) {
    Verifier verifier = {source, subject, recording, .result = result, .error = error};
    verifier.sides[SOURCE].graph = &source->graph;
    verifier.sides[PROGRAM].graph = &recording->graph;
    bool ok =
        note_problems(&verifier, problems) && ends_match_inputs(&verifier) &&
        (verifier.sides[SOURCE].inputs.count == 0 || compare(&verifier, problems->count == 0));
    for (Side *side = verifier.sides; side < verifier.sides + SIDES; side++) {
        evaluator_free(side->evaluator);
        layers_free(side);
        free(side->facts);
        list_free(&side->order);
        list_free(&side->inputs);
        list_free(&side->outputs);
    }
    list_free(&verifier.pairs);
    return ok;
}
