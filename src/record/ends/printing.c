// What the program does with the model's results: which of them it hands to a function as doubles,
// as printf takes them, and whether it changes them first.
#include "record/recorder.h"
#include "shadow/history.h"

// The doubles that are kept, and the operations that is_choice looks at before it says yes.
enum { MAX_ARGUMENTS = 1 << 20, MAX_FORMULA_STEPS = 64 };
// printf makes many calls of its own, and a maths function few.
enum { MIN_CALLS_TO_FORMAT = 4 };

// Fresh inputs show a factor or an offset. Anything else may differ from the element only far out
// or at one spot, as `fmin(y, 100)` does.
static bool is_choice(const Formula *formula, Tag tag, int *steps_left) {
    if (!tag_is_node(tag))
        return false;
    ExprOp op = formula_op(formula, tag);
    Expr node = formula_expr(formula, tag);
    if (--*steps_left < 0 ||
        (op != EXPR_MUL && op != EXPR_DIV && op != EXPR_ADD && op != EXPR_SUB) ||
        (tag_is_dynamic(node.a) && tag_is_dynamic(node.b)))
        return true;
    return is_choice(formula, tag_is_dynamic(node.a) ? node.a : node.b, steps_left);
}

static bool note_call(Recorder *recorder) {
    const Session *session = &recorder->session;
    bool is_outermost = !recorder->formatter_stack;
    if (is_outermost)
        recorder->first_open_argument = recorder->arguments.count;
    for (size_t i = recorder->first_open_argument;
         i < recorder->arguments.count && i < recorder->first_open_argument + VECTOR_ARGUMENTS; i++)
        recorder->arguments.items[i].inner_calls++;
    for (int i = 0; i < VECTOR_ARGUMENTS && recorder->arguments.count < MAX_ARGUMENTS; i++) {
        Tag tag = machine_double_argument(session->machine, i);
        if (tag == TAG_ZERO)
            break;
        Argument argument = {tag_is_node(tag) ? TAG_ZERO : tag,
                             is_choice(session->formula, tag, &(int){MAX_FORMULA_STEPS}),
                             (int)recorder->recording->regions.count,
                             session->previous_address,
                             session->pause.address,
                             is_outermost,
                             0};
        if (!list_push(&recorder->arguments, argument))
            return false;
        if (!recorder->formatter_stack)
            recorder->formatter_stack = session->pause.stack;
    }
    return true;
}

bool recorder_note_printing(Recorder *recorder, Error *error) {
    const Session *session = &recorder->session;
    const LiveOut *live_out = machine_open_live_out(session->machine);
    for (; recorder->seen_tainted_uses < live_out->tainted_uses.count;
         recorder->seen_tainted_uses++)
        if (recorder->formatter_stack &&
            !map_insert(&recorder->formatting_sites,
                        live_out->tainted_uses.items[recorder->seen_tainted_uses].site))
            return error_no_memory(error);
    // Inlined layers may have run a second time since the last pause.
    if (session->pause.thread != session->run.thread || recorder->watch.ending == ENDING_REPEAT)
        return true;
    if (session->pause.stack > recorder->formatter_stack)
        recorder->formatter_stack = 0;
    return !(session->pause.happened & HAPPENED_CALL) || note_call(recorder) ||
           error_no_memory(error);
}

// is_choice for a value that has been lifted, as far back as `first_region`.
static bool chooses(const Graph *graph, ValueId id, size_t first_region, int steps) {
    if (region_of(graph, id) < (int)first_region || steps == 0)
        return false;
    const Node *node = graph_producer(graph, id);
    bool is_move = node_only_moves(node);
    bool does = !is_move && node->op != OP_MUL && node->op != OP_DIV && node->op != OP_ADD &&
                node->op != OP_SUB;
    size_t computed = 0;
    for (size_t k = 0; !does && k < node->inputs.count && k < 3; k++) {
        computed += !is_constant(graph, node->inputs.items[k]);
        does = chooses(graph, node->inputs.items[k], first_region, steps - 1);
    }
    return does || (!is_move && computed > 1);
}

static Formatting find_formatting(const Recorder *recorder) {
    const Recording *recording = recorder->recording;
    Formatting formatting = {0};
    FOR_EACH (const Argument *, argument, &recorder->arguments) {
        if (!argument->is_outermost || argument->inner_calls < MIN_CALLS_TO_FORMAT ||
            (size_t)argument->region < recording->networks.items[recording->network].last_region)
            continue;
        size_t i = 0;
        while (i + 1 < MAX_FORMATTERS && formatting.functions[i] &&
               formatting.functions[i] != argument->function)
            i++;
        formatting.functions[i] = argument->function;
        formatting.count++;
    }
    return formatting;
}

bool recorder_sum_up_printing(Recorder *recorder) {
    enum { MAX_DEPTH = 6 }; // in nodes
    Recording *recording = recorder->recording;
    Printing *printing = &recording->printing;
    Map plain = {0};
    Map formatted = {0};
    bool has_maths_call = false;
    bool ok = true;
    for (size_t i = 0; ok && i < recorder->arguments.count; i++) {
        const Argument *argument = &recorder->arguments.items[i];
        ValueId value =
            argument->element ? recording_value_of(recording, argument->element) : NO_VALUE;
        if (argument->region < (int)recording->model_regions)
            continue;
        if (value != NO_VALUE &&
            region_of(&recording->graph, value) < (int)recording->model_regions) {
            ok = map_insert(&plain, argument->element) &&
                 (argument->inner_calls < MIN_CALLS_TO_FORMAT ||
                  map_insert(&formatted, argument->element));
            continue;
        }
        CodeAddress code = recorder_locate(recorder, argument->caller);
        if (!printing->has_derived && !code.is_system_library) {
            printing->has_derived = true;
            printing->derived_at = code;
        }
        bool is_changed = !code.is_system_library &&
                          (value == NO_VALUE ? argument->is_choice
                                             : chooses(&recording->graph, value,
                                                       recording->model_regions, MAX_DEPTH));
        // Its result may be a constant on the sample, as that of `exp(-1e10 * y * y)` is.
        has_maths_call |=
            is_changed && argument->is_outermost && argument->inner_calls < MIN_CALLS_TO_FORMAT;
        if (!printing->has_choice && is_changed && !recorder->session.subject->is_interpreter) {
            printing->has_choice = true;
            printing->choice_at = code;
        }
    }
    printing->formatting = find_formatting(recorder);
    printing->plain_count = plain.count;
    printing->formatted_count = has_maths_call ? 0 : formatted.count;
    map_free(&plain);
    map_free(&formatted);
    return ok;
}
