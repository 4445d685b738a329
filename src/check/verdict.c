#include "check/verdict.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

const char *problem_kind_name(ProblemKind kind) {
    static const char *const NAMES[] = {"unlifted",      "branch",  "call_differs",
                                        "model_differs", "input",   "output",
                                        "state",         "network", "time_limit"};
    return NAMES[kind];
}

bool problems_add(Problems *problems, ProblemKind kind, int region, CodeAddress code,
                  const char *format, ...) {
    Problem problem = {kind, region, code, ""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem.message, sizeof problem.message, format, arguments);
    va_end(arguments);
    return list_push(problems, problem);
}

static bool add_difference(Problems *problems, int region, CodeAddress code,
                           const Comparison *comparison) {
    ProblemKind kind = region == NO_REGION ? PROBLEM_MODEL_DIFFERS : PROBLEM_CALL_DIFFERS;
    const char *subject = region == NO_REGION ? "the whole model" : "this call";
    if (!comparison->was_made)
        return problems_add(problems, kind, region, code,
                            "%s could not be compared: no output was finite", subject);
    if (isinf(comparison->error) && comparison->tolerance == 0)
        return problems_add(
            problems, kind, region, code,
            "%s could not be compared: on fresh numbers the program crashed or ran other code",
            subject);
    return problems_add(problems, kind, region, code,
                        "%s differs from the program by %.3g, where %.3g is allowed", subject,
                        comparison->error, comparison->tolerance);
}

static bool add_placeholders(const Recording *recording, Problems *problems, Error *error) {
    AUTO_FREE NodeList order = {0};
    bool ok = graph_order(&recording->graph, &order, error);
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        if (node->op == OP_PLACEHOLDER)
            ok = problems_add(problems, PROBLEM_UNLIFTED, node->region,
                              recording->regions.items[node->region].code, "%s was not lifted: %s",
                              node->name, node->attributes.note.reason);
    }
    return ok;
}

// What the recording itself says of the model's ends.
static bool add_doubts(const Recording *recording, Problems *problems) {
    int last = (int)recording->model_regions - 1;
    int ambiguous = recording->ambiguous_region;
    if (ambiguous != NO_REGION &&
        !problems_add(
            problems, PROBLEM_INPUT, ambiguous, recording->regions.items[ambiguous].code,
            "two readings fit this layer: the model's input may be its weights, and what the "
            "model has as weights the input; --input FILE decides"))
        return false;
    if (recording->ignored_file &&
        !problems_add(problems, PROBLEM_INPUT, last, recording->networks.items[0].code,
                      "the named file of numbers has no effect on the outputs, so "
                      "the buffer that this layer takes may be no input"))
        return false;
    if (recording->has_later_layers &&
        !problems_add(
            problems, PROBLEM_NETWORK, last, recording->later_layers_at,
            "a layer with other weights runs here, after what seemed to be the start of the "
            "next inference"))
        return false;
    return !recording->has_unpicked_networks ||
           problems_add(
               problems, PROBLEM_NETWORK, last, recording->networks.items[1].code,
               "another network runs here, and is not in the model; --network N picks one");
}

// One branch may run in several calls.
static bool is_listed(const Problems *problems, const Problem *problem) {
    FOR_EACH (const Problem *, listed, problems)
        if (code_address_equal(&listed->code, &problem->code) &&
            strcmp(listed->message, problem->message) == 0)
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
    for (size_t i = 0; ok && i < recording->regions.count; i++)
        ok = !comparison_failed(&checks->calls[i]) ||
             add_difference(problems, (int)i, recording->regions.items[i].code, &checks->calls[i]);
    if (ok && is_whole && (!checks->model.was_made || comparison_failed(&checks->model)))
        ok = add_difference(problems, NO_REGION, (CodeAddress){0}, &checks->model);
    for (size_t i = 0; ok && i < checks->outside.count; i++)
        ok = list_push(problems, checks->outside.items[i]);
    return (ok && add_doubts(recording, problems)) || error_no_memory(error);
}
