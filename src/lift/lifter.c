#include "lift/lifter.h"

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
    bool ok = run_job(&lifter, job, argument) && !target->formula->exhausted;
    arena_release(&lifter.arena, NULL);
    const Error *cause = &target->graph->error;
    if (cause->kind != ERROR_NONE)
        return error_set(error, cause->kind, "%s", cause->message);
    return ok || error_no_memory(error);
}

static ValueId checked(Lifter *lifter, ValueId value) {
    if (value == NO_VALUE)
        arena_give_up(&lifter->arena);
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
    if (first == TAG_ZERO)
        arena_give_up(&lifter->arena);
    specials_note(lifter, value, first);
    return first;
}

const Tag *lifter_resolved(Lifter *lifter, const Tag *table, size_t count) {
    if (!lifter->tensors->has_buffers)
        return table;
    Tag *copy = memcpy(scratch(lifter, Tag, count), table, count * sizeof *table);
    tensors_resolve_all(lifter->tensors, copy, count);
    return copy;
}

Shape lifter_shape(const Lifter *lifter, ValueId value) {
    return graph_value(lifter->graph, value)->shape;
}

void lifter_copy_tags(Lifter *lifter, MemoryRange buffer, Tag *tags, bool into_memory) {
    Tag *page = NULL;
    for (uint64_t at = buffer.address; at < buffer.address + buffer.size; at += 4, tags++) {
        if (!page || at % VIEW_PAGE_BYTES == 0)
            page = lifter->program.page_tags(lifter->program.context, at);
        Tag *word = &page[at % VIEW_PAGE_BYTES / 4];
        *(into_memory ? word : tags) = *(into_memory ? tags : word);
    }
}

static void insertion_sort(Keyed *items, size_t count) {
    for (size_t i = 1; i < count; i++) {
        Keyed item = items[i];
        size_t at = i;
        for (; at > 0 && items[at - 1].key > item.key; at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

// A radix sort, since every element of every tensor goes through it and qsort is ten times slower.
void sort_keyed(Lifter *lifter, Keyed *items, size_t count) {
    enum { DIGIT_BITS = 8, BUCKETS = 1 << DIGIT_BITS, FEW = 64 };
    uint64_t varying = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        varying |= items[i].key ^ items[0].key;
        is_sorted &= items[i - 1].key <= items[i].key;
    }
    if (is_sorted || count <= FEW) {
        insertion_sort(items, count);
        return;
    }
    ArenaMark mark = arena_mark(&lifter->arena);
    Keyed *from = items;
    Keyed *to = scratch(lifter, Keyed, count);
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % BUCKETS == 0)
            continue;
        size_t starts[BUCKETS + 1] = {0};
        for (size_t i = 0; i < count; i++)
            starts[(from[i].key >> shift) % BUCKETS + 1]++;
        for (int i = 1; i < BUCKETS; i++)
            starts[i] += starts[i - 1];
        for (size_t i = 0; i < count; i++)
            to[starts[(from[i].key >> shift) % BUCKETS]++] = from[i];
        Keyed *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != items)
        memcpy(items, from, count * sizeof *items);
    arena_release(&lifter->arena, mark);
}

size_t keyed_run_end(const Keyed *items, size_t begin, size_t count) {
    size_t end = begin + 1;
    while (end < count && items[end].key == items[begin].key)
        end++;
    return end;
}

size_t keyed_search(const Keyed *items, size_t count, uint64_t key) {
    size_t low = 0;
    for (; count > 1; count -= count / 2)
        low += items[low + count / 2].key <= key ? count / 2 : 0;
    return low;
}
