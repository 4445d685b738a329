// Follows the program's counters, and what else it carries from one inference to the next, as if
// they were tensor data. The interpreter then takes both sides of `if (runs > 1000000 && x[3] ==
// 7)`, though no run would come there.
//
// It looks at formulas and not at the graph, since arithmetic on integers is seldom lifted, and a
// placeholder does not say whether a counter has changed a number or only chosen its address.
#include <string.h>

#include "record/recorder.h"
#include "shadow/history.h"

// By node.
enum {
    HAS_COUNTER = 1,
    HAS_DATA = 2,
    HAS_COUNT = 4, // a counter has chosen it, or is in it as a float
    IS_CHANGED = 8 // tensor data has met such a number
};

bool recorder_tag_counters(Recorder *recorder, Error *error) {
    const RecordOptions *options = recorder->options;
    const Pause *pause = &recorder->session.pause;
    Recording *recording = recorder->recording;
    Machine *machine = recorder->session.machine;
    size_t count = options->carried ? options->carried->count : 0;
    if (count == 0 || pause->address != options->carried_at.address ||
        pause->total_hits != options->carried_at.first)
        return true;
    ValueId value = graph_add_input(&recording->graph, SHAPE((int64_t)count));
    Tag first = value == NO_VALUE
                    ? TAG_ZERO
                    : tensors_add(&recording->tensors, &recording->graph, value, false);
    for (size_t i = 0; i < count; i++) {
        const CarriedWord *word = &options->carried->items[i];
        MapValue *marks = first ? map_insert(&recorder->counter_marks, first + i) : NULL;
        if (!marks)
            return error_no_memory(error);
        marks->number = HAS_COUNTER | (word->is_float ? HAS_COUNT : 0);
        machine_tag_constant(machine, word->place, first + (Tag)i);
    }
    recorder->first_element = tensors_next_element(&recording->tensors);
    return true;
}

static uint8_t marks_of(const Recorder *recorder, const uint8_t *by_node, Tag tag) {
    if (tag_is_node(tag))
        return by_node[tag - FIRST_NODE];
    const MapValue *known = tag_is_dynamic(tag) ? map_find(&recorder->counter_marks, tag) : NULL;
    return known ? (uint8_t)known->number : tag_is_dynamic(tag) ? HAS_DATA : 0;
}

static bool comes_from(const Formula *formula, Tag node, const char *mnemonic) {
    return formula_op(formula, node) == EXPR_OPAQUE &&
           strstr(formula->sites.items[formula_expr(formula, node).c].what, mnemonic);
}

// A select whose test has no formula is opaque, and bears the name of that test.
static bool makes_count(const Formula *formula, Tag node) {
    ExprOp op = formula_op(formula, node);
    if (op == EXPR_SELECT || op == EXPR_NUMBER || comes_from(formula, node, "cvtsi2"))
        return true;
    return (comes_from(formula, node, "test") || comes_from(formula, node, "cmp")) &&
           !op_is_opaque(formula_op(formula, formula_expr(formula, node).b));
}

static uint8_t mark_node(const Recorder *recorder, const uint8_t *by_node, Tag node) {
    const Formula *formula = recorder->session.formula;
    Tag operands[3];
    uint8_t marks = 0;
    int count = formula_operands(formula, node, operands);
    for (int i = 0; i < count; i++)
        marks |= marks_of(recorder, by_node, operands[i]);
    // It may have been loaded from an address that a counter has chosen.
    if (op_is_opaque(formula_op(formula, node)))
        marks &= ~HAS_COUNT;
    if ((marks & HAS_COUNTER) && makes_count(formula, node) &&
        (marks_of(recorder, by_node, operands[0]) & (HAS_COUNTER | HAS_DATA)) == HAS_COUNTER)
        marks |= HAS_COUNT;
    return marks | ((marks & HAS_COUNT) && (marks & HAS_DATA) ? IS_CHANGED : 0);
}

uint8_t *recorder_mark_counted(Recorder *recorder, const LiveOut *live_out) {
    size_t nodes = recorder->session.formula->nodes.count;
    AUTO_FREE uint8_t *by_node = array_new(uint8_t, nodes);
    uint8_t *by_result = by_node ? array_new(uint8_t, live_out->results.count) : NULL;
    if (!by_result)
        return NULL;
    for (size_t i = 0; i < nodes; i++)
        by_node[i] = mark_node(recorder, by_node, FIRST_NODE + (Tag)i);
    for (size_t i = 0; i < live_out->results.count; i++)
        by_result[i] = marks_of(recorder, by_node, *live_out->results.items[i].tag);
    Recording *recording = recorder->recording;
    FOR_EACH (const TaintedUse *, use, &live_out->tainted_uses) {
        uint64_t address = recorder->session.formula->sites.items[use->site].address;
        if (!(marks_of(recorder, by_node, use->cause) & HAS_COUNTER))
            continue;
        for (size_t k = recording->branches.count;
             k-- > 0 && recording->branches.items[k].region == recording->graph.region;)
            recording->branches.items[k].tests_counter |=
                recording->branches.items[k].address == address;
    }
    return by_result;
}

bool recorder_keep_counted(Recorder *recorder, const LiveOut *live_out, const uint8_t *by_result) {
    for (size_t i = 0; i < live_out->results.count; i++) {
        Tag element = *live_out->results.items[i].tag;
        if (!(by_result[i] & HAS_COUNTER) || !tag_is_element(element))
            continue;
        MapValue *marks = map_insert(&recorder->counter_marks, element);
        CountedValue counted = {recording_value_of(recorder->recording, element),
                                by_result[i] & IS_CHANGED};
        if (!marks || !list_push(&recorder->recording->counted_values, counted))
            return false;
        marks->number = by_result[i];
    }
    return true;
}
