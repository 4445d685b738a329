#include "check/verdict.h"

#include <math.h>
#include <string.h>

const char *problem_kind_name(ProblemKind kind) {
    static const char *const NAMES[] = {"unlifted",      "branch",  "call_differs",
                                        "model_differs", "input",   "output",
                                        "state",         "network", "time_limit"};
    return NAMES[kind];
}

static void describe_difference(Problem *problem, const char *subject,
                                const Comparison *comparison) {
    if (!comparison->was_made)
        snprintf(problem->message, sizeof problem->message,
                 "%s could not be compared: no output was finite", subject);
    else if (isinf(comparison->error) && comparison->tolerance == 0)
        snprintf(problem->message, sizeof problem->message,
                 "%s could not be compared: on fresh numbers the program crashed or ran other code",
                 subject);
    else
        snprintf(problem->message, sizeof problem->message,
                 "%s differs from the program by %.3g, where %.3g is allowed", subject,
                 comparison->error, comparison->tolerance);
}

static bool add_placeholders(const Recording *recording, Problems *problems, Error *error) {
    NodeList order = {0};
    bool ok = graph_order(&recording->graph, &order, error);
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        if (node->op != OP_PLACEHOLDER)
            continue;
        Problem problem = {PROBLEM_UNLIFTED, node->region,
                           recording->regions.items[node->region].code, ""};
        snprintf(problem.message, sizeof problem.message, "%s was not lifted: %s", node->name,
                 node->attributes.note.reason);
        ok = list_push(problems, problem);
    }
    list_free(&order);
    return ok;
}

// What the recording itself says of the model's ends.
static bool add_doubts(const Recording *recording, Problems *problems) {
    int last = (int)recording->model_regions - 1;
    int ambiguous = recording->ambiguous_region;
    if (ambiguous != NO_REGION &&
        !list_push(
            problems,
            (Problem){
                PROBLEM_INPUT, ambiguous, recording->regions.items[ambiguous].code,
                "two readings fit this layer: the model's input may be its weights, and what the "
                "model has as weights the input; --input FILE decides"}))
        return false;
    if (recording->ignored_file &&
        !list_push(problems, (Problem){PROBLEM_INPUT, last, recording->networks.items[0].code,
                                       "the named file of numbers has no effect on the outputs, so "
                                       "the buffer that this layer takes may be no input"}))
        return false;
    if (recording->has_later_layers &&
        !list_push(
            problems,
            (Problem){
                PROBLEM_NETWORK, last, recording->later_layers_at,
                "a layer with other weights runs here, after what seemed to be the start of the "
                "next inference"}))
        return false;
    return !recording->has_unpicked_networks ||
           list_push(
               problems,
               (Problem){
                   PROBLEM_NETWORK, last, recording->networks.items[1].code,
                   "another network runs here, and is not in the model; --network N picks one"});
}

static bool add_outside(const Recording *recording, const Checks *checks, Problems *problems) {
    for (size_t i = 0; i < checks->outside.count; i++)
        if (!list_push(problems, checks->outside.items[i]))
            return false;
    return add_doubts(recording, problems);
}

// One branch may run in several calls.
static bool is_listed(const Problems *problems, const Problem *problem) {
    for (size_t i = 0; i < problems->count; i++)
        if (code_address_equal(&problems->items[i].code, &problem->code) &&
            strcmp(problems->items[i].message, problem->message) == 0)
            return true;
    return false;
}

bool verdict_find_problems(const Recording *recording, const Checks *checks, Problems *problems,
                           Error *error) {
    bool ok = add_placeholders(recording, problems, error);
    bool is_whole = problems->count == 0;
    for (size_t i = 0; ok && i < recording->branches.count; i++) {
        const Branch *branch = &recording->branches.items[i];
        Problem problem = {PROBLEM_BRANCH, branch->region, branch->code, ""};
        snprintf(problem.message, sizeof problem.message,
                 "%s: other inputs may give other behaviour", branch->what);
        ok = branch->is_outside_model || is_listed(problems, &problem) ||
             list_push(problems, problem);
    }
    for (size_t i = 0; ok && i < recording->regions.count; i++) {
        Problem problem = {PROBLEM_CALL_DIFFERS, (int)i, recording->regions.items[i].code, ""};
        describe_difference(&problem, "this call", &checks->calls[i]);
        ok = !comparison_failed(&checks->calls[i]) || list_push(problems, problem);
    }
    if (ok && is_whole && (!checks->model.was_made || comparison_failed(&checks->model))) {
        Problem problem = {.kind = PROBLEM_MODEL_DIFFERS, .region = NO_REGION};
        describe_difference(&problem, "the whole model", &checks->model);
        ok = list_push(problems, problem);
    }
    return (ok && add_outside(recording, checks, problems)) || error_no_memory(error);
}
