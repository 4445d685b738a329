// What the instructions that set and test bit fields leave of the tensor data beside them. This
// runs after all other rules, and frees the bits of their results that are constant.
#include "expr/bit_fields.h"

#include "expr/ids.h"
#include "shadow/rules/generic.h"

typedef struct {
    uint32_t bits, dynamic;
} Field;

bool bit_fields_apply_to(const Effect *effect) {
    if (effect->vector_size > 0 || uses_high_byte(effect) || effect->operands[0].size > 4 ||
        effect_is_constant(effect))
        return false;
    if (effect->op == EFFECT_SHIFT_RIGHT)
        return effect->has_immediate && effect->immediate > 0 &&
               effect->immediate < 8 * effect->operands[0].size &&
               TYPE_INFO[effect->type].kind == NUMBER_UNSIGNED;
    return effect->op == EFFECT_AND || effect->op == EFFECT_OR || effect->op == EFFECT_TEST_FLAGS;
}

static Field field_of(const Execution *execution, const Word *word) {
    return (Field){word->bits, !word_is_dynamic(word) ? 0
                               : word->count          ? UINT32_MAX
                                             : fields_dynamic_bits(execution->formula, word->tag)};
}

static Field source_field(const Execution *execution, int index) {
    return effect_source(execution->effect, index)->kind == OPERAND_IMMEDIATE
               ? (Field){(uint32_t)execution->effect->immediate, 0}
               : field_of(execution, execution_source(execution, index));
}

// `all` has the bits of the operation's size.
static uint32_t dynamic_results(const Execution *execution, uint32_t all) {
    Field a = source_field(execution, 0);
    if (execution->effect->op == EFFECT_SHIFT_RIGHT)
        return (a.dynamic & all) >> execution->effect->immediate;
    Field b = source_field(execution, 1);
    // A constant one decides an `or`, and a constant zero an `and`.
    uint32_t flip = execution->effect->op == EFFECT_OR ? UINT32_MAX : 0;
    return all & ((a.dynamic & (b.dynamic | (b.bits ^ flip))) | (b.dynamic & (a.bits ^ flip)));
}

void bit_fields_refine(Execution *execution) {
    const Effect *effect = execution->effect;
    const EffectOperand *target = &effect->operands[0];
    if (execution->flags_origin == FLAGS_CONCRETE)
        return;
    uint32_t all = UINT32_MAX >> (32 - 8 * target->size), dynamic = dynamic_results(execution, all);
    // A shift's carry is one of the bits that it drops.
    if (dynamic == 0 && effect->op != EFFECT_SHIFT_RIGHT)
        execution->flags_origin = FLAGS_CONCRETE;
    if (!target->writes)
        return;
    if (target->kind == OPERAND_GENERAL)
        dynamic |= field_of(execution, execution->in[0]).dynamic & ~all;
    Word *result = execution->out[0];
    if (dynamic == 0)
        *result = word_concrete(result->bits);
    else if (formula_op(execution->formula, result->tag) == EXPR_INTEGER)
        *ids_constant_bits(execution->formula, formula_expr(execution->formula, result->tag)) |=
            ~dynamic;
    else if (dynamic != UINT32_MAX && formula_op(execution->formula, result->tag) == EXPR_OPAQUE)
        result->tag = fields_join(execution->formula, result->tag, dynamic, result->bits,
                                  execution_site(execution));
}
