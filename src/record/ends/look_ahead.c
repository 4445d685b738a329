// Looks a little way past what seemed to be the start of a second inference. A real one multiplies
// by the same weights as the first. But a Winograd convolution uses its first factors again for the
// next tile, and a network may compute its stem twice; these go on to weights that are new. And a
// trigger may be armed only in a later frame.
#include "record/recorder.h"
#include "support/bits.h"

enum {
    // How far it looks: well under a second of interpreting.
    MAX_WORK = 1 << 23,
    MAX_PAUSES = 1 << 17,
    MAX_OPEN_NODES = 1 << 18, // after which the formulas are forgotten, to bound their memory
    MIN_NEW_WEIGHTS = 16,     // fewer may be the literals of a normalisation
};

// 0 unless the node is the first use of a weight that lies in memory.
static uint64_t weight_address(const Formula *formula, size_t node) {
    bool is_first_use = (formula->node_ops.items[node] & NODE_OP_MASK) == EXPR_TERM;
    return is_first_use ? formula_address(formula, formula->nodes.items[node].b) : 0;
}

// Probing has lifted the open region's layers already, and has shown only some of their weights.
static uint64_t probed_weight_bytes(const Graph *graph) {
    int64_t most = 0;
    for (size_t i = graph->nodes.count; i-- > 0 && graph->nodes.items[i].region == graph->region;) {
        const Node *node = &graph->nodes.items[i];
        if (op_is_contraction(node->op))
            most = max_of(most, shape_size(&graph_value(graph, node->inputs.items[1])->shape));
    }
    return (uint64_t)most * sizeof(float);
}

static bool note_weights(Recorder *recorder) {
    const Formula *formula = recorder->session.formula;
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    for (size_t i = 0; i < formula->nodes.count; i++) {
        // In a large layer, the first uses are kept as runs between two samples.
        bool is_product = op_is_product(formula->node_ops.items[i] & NODE_OP_MASK);
        uint64_t address = is_product ? formula_address(formula, formula->nodes.items[i].b) : 0;
        lowest = address && address < lowest ? address : lowest;
        highest = address > highest ? address : highest;
    }
    uint64_t unseen = probed_weight_bytes(&recorder->recording->graph);
    unseen = unseen < lowest ? unseen : lowest;
    return highest == 0 ||
           list_push(&recorder->weights,
                     (MemoryRange){lowest - unseen, highest - lowest + 4 + 2 * unseen});
}

bool recorder_forget_formulas(Recorder *recorder, Error *error) {
    Session *session = &recorder->session;
    const LiveOut *live_out = recorder->unlifted_live_out;
    recorder->unlifted_live_out = NULL;
    if (!live_out && !(live_out = machine_end_region(session->machine, error)))
        return false;
    FOR_EACH (const Result *, result, &live_out->results)
        *result->tag = tensors_next_element(&recorder->recording->tensors) - 1;
    machine_begin_region(session->machine);
    return true;
}

static bool is_input(const Recording *recording, Tag tag) {
    return tag_is_element(tag) && region_of_element(recording, tag) == NO_REGION;
}

static bool tests_input(const Recorder *recorder, size_t node) {
    const Formula *formula = recorder->session.formula;
    ExprOp op = formula->node_ops.items[node] & NODE_OP_MASK;
    Expr test = formula->nodes.items[node];
    return (op == EXPR_LESS || op == EXPR_EQUAL) &&
           (is_input(recorder->recording, test.a) || is_input(recorder->recording, test.b));
}

typedef struct {
    size_t next_node, new_weights;
    bool has_new_test;
} LookAhead;

// `is_new_code` is about what has made the latest nodes.
static void scan_nodes(const Recorder *recorder, LookAhead *ahead, bool is_new_code) {
    const Formula *formula = recorder->session.formula;
    size_t found = 0;
    for (; ahead->next_node < formula->nodes.count; ahead->next_node++) {
        uint64_t weight = weight_address(formula, ahead->next_node);
        found += weight && !ranges_hold(&recorder->weights, weight);
        ahead->has_new_test |=
            is_new_code && !recorder->has_tested_input && tests_input(recorder, ahead->next_node);
    }
    // A probed layer has shown only some of its weights, but most of its code.
    if (found > 0 && (is_new_code || !recording_has_probed(recorder->recording)))
        ahead->new_weights += found;
}

bool recorder_note_first_inference(Recorder *recorder) {
    for (size_t i = 0; !recorder->has_tested_input && i < recorder->session.formula->nodes.count;
         i++)
        recorder->has_tested_input = tests_input(recorder, i);
    return note_weights(recorder);
}

bool recorder_look_past_repeat(Recorder *recorder) {
    Session *session = &recorder->session;
    const Formula *formula = session->formula;
    Recording *recording = recorder->recording;
    // The recording is complete, whatever stops us here.
    Error error = {0};
    bool goes_on = recorder_forget_formulas(recorder, &error);
    uint64_t limit = formula->dynamic_work + formula->static_work + MAX_WORK;
    LookAhead ahead = {0};
    for (int pauses = 0;
         goes_on && pauses < MAX_PAUSES && formula->dynamic_work + formula->static_work < limit;
         pauses++) {
        unsigned before = session->pause.happened;
        if ((before & (HAPPENED_EXIT | HAPPENED_WAIT)) || !session_next(session, &error))
            break;
        // A system call or a tick takes as long as some thousands of other pauses.
        pauses +=
            session->pause.happened & (HAPPENED_SYSCALL | HAPPENED_TICK) ? MAX_PAUSES / 64 : 0;
        scan_nodes(recorder, &ahead, before & HAPPENED_NEW_CODE);
        goes_on = ahead.new_weights < MIN_NEW_WEIGHTS && !ahead.has_new_test;
        if (goes_on && formula->nodes.count > MAX_OPEN_NODES) {
            goes_on = recorder_forget_formulas(recorder, &error);
            ahead.next_node = 0;
        }
    }
    recording->has_later_layers = ahead.new_weights >= MIN_NEW_WEIGHTS;
    recording->later_layers_at = recorder_locate(recorder, session->previous_address);
    return !ahead.has_new_test || recording->later_layers_at.is_system_library ||
           recording_add_branch(recording, recording->later_layers_at, recording->regions.count - 1,
                                "test of the input that the first inference does not make");
}
