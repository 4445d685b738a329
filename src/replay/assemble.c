#include "replay/assemble.h"

#include "expr/estimates.h"
#include "lift/decompose.h"
#include "lift/ops.h"

typedef struct {
    Lifter *lifter;
    const Recipe *recipe;
    Tag *const *tables;
    size_t count;
} Assembly;

bool assemble_covers_tensors(Lifter *lifter, const Tag *table, size_t count) {
    if (table_is_permutation(lifter, table, count))
        return true;
    const Tensors *tensors = lifter->tensors;
    SCRATCH_SCOPE(&lifter->arena);
    uint8_t **seen = scratch(lifter, uint8_t *, tensors->all.count);
    for (size_t i = 0; i < count; i++) {
        uint32_t number = tensor_number(tensors, table[i]);
        if (!seen[number])
            seen[number] = scratch(lifter, uint8_t, tensors->all.items[number].size);
        seen[number][table[i] - tensors->all.items[number].first] = 1;
    }
    bool is_whole = true;
    for (size_t i = 0; i < tensors->all.count; i++)
        is_whole &= !seen[i] || !memchr(seen[i], 0, tensors->all.items[i].size);
    return is_whole;
}

static bool adds_nothing(const Assembly *assembly, const Step *step) {
    const Step *bias = &assembly->recipe->steps[step->operands[1]];
    const Tag *table = assembly->tables[step->operands[1]];
    bool is_zero = step->adds_bias && bias->kind == STEP_CONSTANT;
    for (size_t i = 0; is_zero && i < (table ? assembly->count : 1); i++)
        is_zero = constant_is_stored_zero(assembly->lifter->formula, table ? table[i] : bias->tag);
    return is_zero;
}

// All results have the sample's formula, or their check fails, as for a tail that divides exactly.
// So a step of Newton's method is in all of them.
static ValueId add_operation(Lifter *lifter, const Step *step, const ValueId *inputs) {
    Attributes refined = {.refinement = {NO_VALUE, step->estimate_failures & FAILS_AT_ZERO,
                                         step->estimate_failures & FAILS_AT_INFINITY}};
    if (step->estimate_failures)
        refined.refinement.results = graph_add_scalar(lifter->graph, TYPE_FLOAT32, 1);
    return lifter_node(lifter, graph_op_of(step->op), inputs, (size_t)step->arity,
                       step->estimate_failures ? &refined : NULL);
}

// The usual case: the words are the elements of one operand's tensor, whose shape they then have.
static void assemble_values(const Assembly *assembly, int main, Tag *results) {
    Lifter *lifter = assembly->lifter;
    const Recipe *recipe = assembly->recipe;
    const Tag *places = assembly->tables[main];
    Tensor tensor = *tensor_of(lifter->tensors, places[0]);
    Shape own = lifter_shape(lifter, tensor.value);
    Shape shape = own;
    Tag *ordered[MAX_STEPS] = {0};
    for (int i = 0; i < recipe->count; i++) {
        if (i == main || !assembly->tables[i])
            continue;
        ordered[i] = scratch(lifter, Tag, assembly->count);
        for (size_t k = 0; k < assembly->count; k++)
            ordered[i][places[k] - tensor.first] = assembly->tables[i][k];
        broadcast_refine(lifter, ordered[i], &shape);
    }
    Shape single = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        single.dims[axis] = 1;
    ValueId values[MAX_STEPS];
    for (int i = 0; i < recipe->count; i++) {
        const Step *step = &recipe->steps[i];
        ValueId inputs[3];
        for (int k = 0; k < step->arity; k++)
            inputs[k] = values[step->operands[k]];
        values[i] = i == main                      ? lifter_reshape(lifter, tensor.value, shape)
                    : ordered[i]                   ? broadcast_build(lifter, ordered[i], shape)
                    : step->kind != STEP_OPERATION ? constants_build(lifter, &step->tag, single)
                    : adds_nothing(assembly, step) ? values[step->operands[0]]
                                                   : add_operation(lifter, step, inputs);
    }
    ValueId value = values[recipe->result];
    Tag first =
        value == values[main]
            ? tensor.first
            : lifter_elements(lifter, value, tensor.shape_is_known && shape.rank == own.rank);
    for (size_t i = 0; i < assembly->count; i++)
        results[i] = first + (places[i] - tensor.first);
}

static bool assemble_tables(const Assembly *assembly, Tag *results) {
    Lifter *lifter = assembly->lifter;
    const Recipe *recipe = assembly->recipe;
    size_t count = assembly->count;
    const Tag *tables[MAX_STEPS];
    for (int i = 0; i < recipe->count; i++) {
        const Step *step = &recipe->steps[i];
        if (assembly->tables[i] || adds_nothing(assembly, step)) {
            tables[i] = assembly->tables[i] ? assembly->tables[i] : tables[step->operands[0]];
            continue;
        }
        if (step->estimate_failures)
            return false;
        Tag *table = scratch(lifter, Tag, count);
        tables[i] = table;
        const Tag *operands[3];
        bool is_dynamic = false;
        for (int k = 0; k < step->arity; k++)
            is_dynamic |= tag_is_dynamic(*(operands[k] = tables[step->operands[k]]));
        if (is_dynamic)
            elementwise_lift(lifter, graph_op_of(step->op), step->arity, operands, count, table);
        for (size_t k = 0; k < count; k++) {
            if (step->kind == STEP_CONSTANT)
                table[k] = step->tag;
            else if (!tag_is_element(table[k]))
                return false;
        }
    }
    memcpy(results, tables[recipe->result], count * sizeof *results);
    return true;
}

bool assemble(Lifter *lifter, const Recipe *recipe, Tag *const *tables, size_t count,
              Tag *results) {
    Assembly assembly = {lifter, recipe, tables, count};
    const Step *first = recipe_find_reducer(recipe);
    int main = -1;
    for (int i = 0; i < recipe->count; i++) {
        bool may_lead = first ? &recipe->steps[i] == first : recipe->steps[i].kind == STEP_ELEMENT;
        if (may_lead && (main < 0 || tables[i][0] < tables[main][0]) &&
            table_is_permutation(lifter, tables[i], count))
            main = i;
    }
    if (main < 0)
        return assemble_tables(&assembly, results);
    assemble_values(&assembly, main, results);
    return true;
}
