// Looks a little way past what seemed to be the start of a second inference. A real one multiplies
// by the same weights as the first. But a Winograd convolution uses its first factors again for the
// next tile, and a network may compute its stem twice; these go on to weights that are new.
#include "record/recorder.h"
#include "support/bits.h"

enum { MAX_WORK = 1 << 23, MAX_PAUSES = 1 << 16, MAX_OPEN_NODES = 1 << 18, MIN_NEW_WEIGHTS = 16 };

// 0 unless the node is the first use of a weight that lies in memory.
static uint64_t weight_address(const Formula *formula, size_t node) {
    Tag weight = formula->nodes.items[node].b;
    return (formula->node_ops.items[node] & NODE_OP_MASK) == EXPR_TERM && !tag_is_dynamic(weight)
               ? formula_address(formula, weight)
               : 0;
}

bool recorder_note_weights(Recorder *recorder) {
    const Formula *formula = recorder->session.formula;
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    for (size_t i = 0; i < formula->nodes.count; i++) {
        uint64_t address = weight_address(formula, i);
        lowest = address && address < lowest ? address : lowest;
        highest = address > highest ? address : highest;
    }
    return highest == 0 ||
           list_push(&recorder->weights, (MemoryRange){lowest, highest - lowest + 4});
}

static bool is_new_weight(const Recorder *recorder, uint64_t address) {
    for (size_t i = 0; address && i < recorder->weights.count; i++)
        if (address - recorder->weights.items[i].address < recorder->weights.items[i].size)
            return false;
    return address;
}

// Nothing is lifted any more, so it is enough that results stay tensor data.
static bool forget_formulas(Recorder *recorder, const Harvest *harvest, Error *error) {
    Session *session = &recorder->session;
    if (!harvest && !(harvest = machine_end_region(session->machine, error)))
        return false;
    for (size_t i = 0; i < harvest->results.count; i++)
        *harvest->results.items[i].tag = session->input_tags[0];
    machine_begin_region(session->machine);
    return true;
}

// A probed layer has shown only some of its weights, but all of its code.
static bool may_be_new_layer(const Recording *recording, bool is_new_code) {
    for (size_t i = 0; !is_new_code && i < recording->regions.count; i++)
        if (recording->regions.items[i].is_probed)
            return false;
    return true;
}

void recorder_look_past_repeat(Recorder *recorder) {
    Session *session = &recorder->session;
    const Formula *formula = session->formula;
    Recording *recording = recorder->recording;
    // The recording is complete, whatever stops us here.
    Error error = {0};
    bool ok = forget_formulas(recorder, recorder->unlifted_harvest, &error);
    uint64_t limit = formula->dynamic_work + formula->static_work + MAX_WORK;
    size_t next_node = 0;
    size_t new_weights = 0;
    for (int pauses = 0; ok && pauses < MAX_PAUSES && new_weights < MIN_NEW_WEIGHTS &&
                         formula->dynamic_work + formula->static_work < limit;
         pauses++) {
        bool is_new_code = session->pause.happened & HAPPENED_NEW_CODE;
        if ((session->pause.happened & (HAPPENED_EXIT | HAPPENED_WAIT)) ||
            !session_next(session, &error))
            return;
        // A system call takes as long as thousands of other pauses.
        pauses +=
            session->pause.happened & (HAPPENED_SYSCALL | HAPPENED_TICK) ? MAX_PAUSES / 64 : 0;
        size_t found = 0;
        for (; next_node < formula->nodes.count; next_node++)
            found += is_new_weight(recorder, weight_address(formula, next_node));
        new_weights += found > 0 && may_be_new_layer(recording, is_new_code) ? found : 0;
        if (formula->nodes.count > MAX_OPEN_NODES) {
            ok = forget_formulas(recorder, NULL, &error);
            next_node = 0;
        }
    }
    recording->has_later_layers = new_weights >= MIN_NEW_WEIGHTS;
    if (recording->has_later_layers)
        recording->later_layers_at = recorder_locate(recorder, session->previous_address);
}
