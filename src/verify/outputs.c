// Matches the outputs of the two graphs, element by element.

#include "verify/verifier.h"

static const Term *terms_of(const Verifier *verifier, int side, ValueId output) {
    return verifier->match.outputs[side][output];
}

// -1 for outputs of different sizes. Otherwise it grows with the number of elements that match.
static int64_t similarity(const Verifier *verifier, ValueId source, ValueId program) {
    int64_t size = side_size(&verifier->sides[SOURCE], source);
    if (side_size(&verifier->sides[PROGRAM], program) != size)
        return -1;
    int64_t score = 0;
    for (int64_t i = 0; i < size; i++) {
        Term expected = terms_of(verifier, SOURCE, source)[i];
        Term found = terms_of(verifier, PROGRAM, program)[i];
        score += terms_agree(expected, found) + (expected.atom == found.atom);
    }
    return score;
}

// Outputs with matching elements are paired first, so that one that differs takes no other's
// partner.
static void pair_by_similarity(Verifier *verifier, bool *is_paired) {
    const ValueList *source = &verifier->sides[SOURCE].outputs;
    ValueList *program = &verifier->sides[PROGRAM].outputs;
    for (int is_sure = 1; is_sure >= 0; is_sure--) {
        for (size_t i = 0; i < source->count && i < program->count; i++) {
            size_t best = i;
            int64_t most = similarity(verifier, source->items[i], program->items[i]);
            for (size_t k = 0; !is_paired[i] && k < program->count; k++) {
                int64_t score =
                    is_paired[k] ? -1 : similarity(verifier, source->items[i], program->items[k]);
                best = score > most ? k : best;
                most = score > most ? score : most;
            }
            if (is_paired[i] || most < is_sure)
                continue;
            ValueId partner = program->items[best];
            program->items[best] = program->items[i];
            program->items[i] = partner;
            is_paired[i] = true;
        }
    }
}

static bool has_output(const Side *side, ValueId id) {
    for (size_t i = 0; i < side->outputs.count; i++)
        if (side->outputs.items[i] == id)
            return true;
    return false;
}

bool outputs_align(Verifier *verifier) {
    Side *sides = verifier->sides;
    // A program may save one output twice.
    bool has_more = graph_total_size(sides[PROGRAM].graph, &sides[PROGRAM].graph->outputs) >
                    graph_total_size(sides[SOURCE].graph, &sides[SOURCE].graph->outputs);
    for (Side *side = sides; side < sides + SIDES; side++) {
        side->outputs.count = 0;
        FOR_EACH (const ValueId *, output, &side->graph->outputs)
            if (!(has_more && has_output(side, *output)) && !list_push(&side->outputs, *output))
                return error_no_memory(verifier->error);
    }
    verifier->have_same_output_size =
        graph_total_size(sides[SOURCE].graph, &sides[SOURCE].outputs) ==
        graph_total_size(sides[PROGRAM].graph, &sides[PROGRAM].outputs);
    // Outputs that are found by name, or in memory, have no order.
    const PortNames *names = &sides[PROGRAM].graph->output_names;
    if (verifier->recording->output_runs.count > 0 && verifier->have_same_output_size &&
        !(names->count > 0 && names->items[0].text[0]))
        return true;
    AUTO_FREE bool *is_paired = array_new(bool, sides[PROGRAM].outputs.count);
    if (!is_paired)
        return error_no_memory(verifier->error);
    pair_by_similarity(verifier, is_paired);
    return true;
}

// One side may have as one output what the other has as several.
bool outputs_find_mismatch(const Verifier *verifier, ValueId values[SIDES]) {
    const Side *sides = verifier->sides;
    size_t next[SIDES] = {0};
    int64_t done[SIDES] = {0}, sizes[SIDES];
    for (;;) {
        int ended = 0;
        for (int side = 0; side < SIDES; side++) {
            bool has_ended = next[side] == sides[side].outputs.count;
            values[side] = sides[side].outputs.items[next[side] - has_ended];
            sizes[side] = side_size(&sides[side], values[side]);
            ended += has_ended;
        }
        if (ended > 0)
            return ended < SIDES;
        if (!verifier->have_same_output_size && sizes[SOURCE] != sizes[PROGRAM])
            return true;
        for (; done[SOURCE] < sizes[SOURCE] && done[PROGRAM] < sizes[PROGRAM];
             done[SOURCE]++, done[PROGRAM]++)
            if (!terms_agree(terms_of(verifier, SOURCE, values[SOURCE])[done[SOURCE]],
                             terms_of(verifier, PROGRAM, values[PROGRAM])[done[PROGRAM]]))
                return true;
        for (int side = 0; side < SIDES; side++) {
            next[side] += done[side] == sizes[side];
            done[side] = done[side] == sizes[side] ? 0 : done[side];
        }
    }
}

bool outputs_are_in_other_graph(const Verifier *verifier, int number) {
    const Side *side = &verifier->sides[number];
    for (size_t i = 0; i < side->outputs.count; i++)
        if (side->digests[side->outputs.items[i]].unmatched > 0)
            return false;
    return true;
}

bool outputs_are_shuffled(const Verifier *verifier) {
    Digest all[SIDES] = {0};
    for (int number = 0; number < SIDES; number++) {
        const Side *side = &verifier->sides[number];
        for (size_t i = 0; i < side->outputs.count; i++)
            digests_add(&all[number], &side->digests[side->outputs.items[i]]);
    }
    return digests_agree(&all[SOURCE], &all[PROGRAM]);
}
