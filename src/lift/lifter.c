#include "lift/lifter.h"

#include "support/deadline.h"

static bool run_job(Lifter *lifter, void (*job)(Lifter *, void *), void *argument) {
    if (setjmp(lifter->arena.exhausted) != 0)
        return false;
    job(lifter, argument);
    return true;
}

bool lifter_run(const LiftTarget *target, void (*job)(Lifter *, void *), void *argument,
                Error *error) {
    Lifter lifter = {.graph = target->graph,
                     .tensors = target->tensors,
                     .formula = target->formula,
                     .program = target->program,
                     .may_spell_out = target->may_spell_out};
    // A job that begins after the deadline makes the outputs of the model so far.
    lifter.arena.obeys_deadline = !deadline_has_passed();
    bool ok = run_job(&lifter, job, argument) && !target->formula->exhausted;
    arena_release(&lifter.arena, NULL);
    const Error *cause = &target->graph->error;
    if (cause->kind != ERROR_NONE)
        return error_set(error, cause->kind, "%s", cause->message);
    return ok || error_no_memory(error);
}

static ValueId checked(Lifter *lifter, ValueId value) {
    lifter_require(lifter, value != NO_VALUE);
    return value;
}

ValueId lifter_node(Lifter *lifter, Op op, const ValueId *inputs, size_t count,
                    const Attributes *attributes) {
    Graph *graph = lifter->graph;
    Attributes cast = {.to = lifter->type};
    ValueId *typed = memcpy(scratch(lifter, ValueId, count + 1), inputs, count * sizeof *inputs);
    for (size_t i = 0; op != OP_CAST && op != OP_PLACEHOLDER && i < count; i++) {
        ElementType type = graph_value(graph, checked(lifter, inputs[i]))->type;
        if (type_is_float(type) && type != lifter->type)
            typed[i] = graph_add_node(graph, OP_CAST, &inputs[i], 1, &cast);
    }
    return checked(lifter, graph_add_node(graph, op, typed, count,
                                          op == OP_CAST && !attributes ? &cast : attributes));
}

ValueId lifter_reshape(Lifter *lifter, ValueId value, Shape shape) {
    return checked(lifter, graph_add_reshape(lifter->graph, value, shape));
}

Value *lifter_constant(Lifter *lifter, ElementType type, Shape shape, ValueId *id) {
    *id = checked(lifter, graph_add_constant(lifter->graph, type, shape));
    return graph_value(lifter->graph, *id);
}

Tag lifter_elements(Lifter *lifter, ValueId value, bool shape_is_known) {
    Tag first = tensors_add(lifter->tensors, lifter->graph, value, shape_is_known);
    lifter_require(lifter, first != TAG_ZERO);
    specials_note(lifter, value, first);
    return first;
}

const Tag *lifter_resolved(Lifter *lifter, const Tag *table, size_t count) {
    if (!lifter->tensors->has_buffers)
        return table;
    Tag *copy = scratch_copy(lifter, Tag, table, count);
    tensors_resolve_all(lifter->tensors, copy, count);
    return copy;
}

Shape lifter_shape(const Lifter *lifter, ValueId value) {
    return graph_value(lifter->graph, value)->shape;
}

void lifter_read_tags(Lifter *lifter, MemoryRange buffer, Tag *tags) {
    for (size_t i = 0; i < buffer.size / 4; i++)
        tags[i] = *lifter_word(lifter, buffer.address + 4 * i);
}
