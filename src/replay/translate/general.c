// Instructions on general registers. They run as they are on values, and may only move keys.
#include "replay/translate/translator.h"

static const char READS_KEYS[] =
    "it computes with the bits of tensor data, or with an integer from a table";

void general_set(Translator *translator, BlockState *state, int number, int bits, bool is_key,
                 Origin origin) {
    Holdings *holdings = &state->holdings;
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a target is a register
    uint32_t bit = 1U << number;
    translator->frame_registers &= ~bit;
    if (translator->used.frame_registers & bit)
        translator_refuse(translator, NULL);
    bool is_mixed = bits < 32 && ((holdings->general_keys | holdings->unreadable) & bit);
    holdings->general_keys = (holdings->general_keys & ~bit) | (is_key ? bit : 0);
    holdings->unreadable = (holdings->unreadable & ~bit) | (is_mixed ? bit : 0);
    holdings->low_bytes = (holdings->low_bytes & ~bit) | (is_mixed && bits == 8 ? bit : 0);
    state->general[number] = origin;
}

void general_need_value(Translator *translator, int number, size_t size, const char *otherwise) {
    const Holdings *holdings = &translator->state.holdings;
    uint32_t bit = number == UNUSED_REGISTER ? 0 : 1U << number;
    if (holdings->general_keys & bit)
        words_need_value(translator, translator->state.general[number], otherwise);
    if ((holdings->unreadable & bit) && (size > 1 || !(holdings->low_bytes & bit)))
        translator_refuse(translator, otherwise);
}

void general_admit(Translator *translator) {
    const Effect *effect = &translator->effect;
    // These may fault, which only makes the code leave.
    bool is_harmless = effect->is_pure || effect->op == EFFECT_DIVIDE ||
                       effect->op == EFFECT_MASKED_MOVE || effect->op == EFFECT_GATHER ||
                       effect->op == EFFECT_SCATTER;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        is_harmless &= operand->kind != OPERAND_OTHER &&
                       (operand->kind != OPERAND_MEMORY || i == effect->memory) &&
                       !operand_is_register(operand, OPERAND_GENERAL, STACK_POINTER);
    }
    if (!is_harmless || !effect_is_available(effect))
        translator_refuse(translator,
                          translator->state.holdings.return_address ? CALLS_FUNCTION : DOES_MORE);
    if (effect->memory != NO_OPERAND)
        words_locate(translator);
}

void general_follow_values(Translator *translator, const char *otherwise) {
    const Effect *effect = &translator->effect;
    const EffectOperand *end = effect->operands + effect->operand_count;
    if (effect->flags_read & translator->state.holdings.flag_keys)
        translator_refuse(translator, "an integer depends on a test of tensor data");
    for (const EffectOperand *operand = effect->operands; operand < end; operand++)
        if (operand->kind == OPERAND_GENERAL && (operand->reads || operand->may_keep) &&
            !effect_is_constant(effect))
            general_need_value(translator, operand->number, operand->offset + operand->size,
                               otherwise);
    for (const EffectOperand *operand = effect->operands; operand < end; operand++)
        if (operand->kind == OPERAND_GENERAL && operand->writes)
            general_set(translator, &translator->state, operand->number,
                        8 * (operand->offset + operand->size), false, NO_ORIGIN);
    translator->state.holdings.flag_keys &= ~(effect->flags_written & ~effect->flags_kept);
}

static bool holds_key(const Translator *translator, const EffectOperand *operand) {
    return operand->kind == OPERAND_GENERAL && operand->size >= 4 &&
           (translator->state.holdings.general_keys >> operand->number & 1);
}

// False unless it is a move, and keys are what it moves.
static bool move_keys(Translator *translator) {
    const Effect *effect = &translator->effect;
    if (effect->op != EFFECT_MOVE || effect->operands[effect->target].size < 4)
        return false;
    const EffectOperand *source = effect_source(effect, 0);
    Origin origin = NO_ORIGIN;
    if (holds_key(translator, source))
        origin = translator->state.general[source->number];
    else if (source->kind != OPERAND_MEMORY || words_holding(translator, &origin) != HOLDS_KEY)
        return false;
    words_run(translator, false, origin);
    if (effect->target != effect->memory)
        general_set(translator, &translator->state, effect->operands[effect->target].number, 64,
                    true, origin);
    return true;
}

// A float's sign or its bits may be tested, if nothing but a short skip comes of it.
static bool test_key(Translator *translator) {
    const Effect *effect = &translator->effect;
    if (effect->op != EFFECT_TEST_FLAGS && effect->op != EFFECT_COMPARE_FLAGS)
        return false;
    const EffectOperand *a = effect_source(effect, 0);
    if (a->size != 4 || !holds_key(translator, a) || translator->state.general[a->number] ||
        (!effect->has_immediate &&
         !operand_is_register(effect_source(effect, 1), OPERAND_GENERAL, a->number)))
        return false;
    emit_move(&translator->code.draft, 4, CONTEXT(tested[0]), in_register(a->number));
    emit_move(&translator->code.draft, 4, CONTEXT(tested[1]),
              effect->has_immediate ? words_literal(translator, (uint32_t)effect->immediate)
                                    : in_register(a->number));
    translator->state.holdings.flag_keys = STATUS_FLAGS;
    translator->used.arithmetic = true;
    return true;
}

static void translate_address(Translator *translator) {
    const Effect *effect = &translator->effect;
    const Addressing *address = &effect->addressing;
    const EffectOperand *target = &effect->operands[effect->target];
    if (address->is_relative && (target->size != 8 || effect->is_irregular))
        translator_refuse(translator, "an unusual kind of address");
    general_need_value(translator, address->base, 8, READS_KEYS);
    general_need_value(translator, address->index, 8, READS_KEYS);
    if (address->is_relative)
        emit_load_number(&translator->code.draft, target->number, (uint64_t)address->displacement);
    else
        emit_original(&translator->code.draft, effect, NULL);
    general_follow_values(translator, READS_KEYS);
}

static void translate_general(Translator *translator) {
    const Effect *effect = &translator->effect;
    general_admit(translator);
    if (move_keys(translator) || test_key(translator))
        return;
    bool reads = effect->memory != NO_OPERAND && effect->operands[effect->memory].reads;
    bool writes = effect->memory != NO_OPERAND && effect->operands[effect->memory].writes;
    Origin origin = NO_ORIGIN;
    if (reads && (words_holding(translator, &origin) == HOLDS_KEY ||
                  (writes && !translator->access.is_on_stack)))
        words_need_value(translator, origin, READS_KEYS);
    general_follow_values(translator, READS_KEYS);
    if (writes && !reads)
        words_store_value(translator);
    else
        words_run(translator, true, NO_ORIGIN);
}

static void translate_by_kind(Translator *translator) {
    const Effect *effect = &translator->effect;
    if (effect->op == EFFECT_ADDRESS)
        translate_address(translator);
    else if (effect->vector_size > 0 || effect->uses_extended_state ||
             effect->op == EFFECT_CLEAR_UPPER)
        translate_vector(translator);
    else
        translate_general(translator);
}

// The general registers that are operands, and those of the address unless it is a fixed one.
static uint32_t registers_needed(const Translator *translator, uint32_t *written) {
    const Effect *effect = &translator->effect;
    const Addressing *address = &effect->addressing;
    uint32_t needed = address->base == UNUSED_REGISTER ? 0 : 1U << address->base;
    needed &= effect->op == EFFECT_ADDRESS ? UINT32_MAX : ~translator->frame_registers;
    needed |= address->index == UNUSED_REGISTER || address->index_size ? 0 : 1U << address->index;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        needed |= operand->kind == OPERAND_GENERAL ? 1U << operand->number : 0;
        *written |= operand->kind == OPERAND_GENERAL && operand->writes ? 1U << operand->number : 0;
    }
    return needed;
}

// The stack pointer of a replay is ours. Where an instruction needs the program's as a number, or
// changes it, another register stands in.
void translate_operation(Translator *translator) {
    Holdings *holdings = &translator->state.holdings;
    Code *code = &translator->code.draft;
    uint32_t written = 0;
    uint32_t needed = registers_needed(translator, &written);
    if (!(needed >> STACK_POINTER & 1)) {
        translate_by_kind(translator);
        return;
    }
    int spare = __builtin_ctz(~(needed | translator->frame_registers | holdings->general_keys));
    if (holdings->return_address || spare >= GENERAL_COUNT ||
        !replace_stack_pointer(&translator->effect, spare) ||
        (registers_needed(translator, &written) >> STACK_POINTER & 1))
        translator_refuse(translator, holdings->return_address ? CALLS_FUNCTION : DOES_MORE);
    uint32_t unreadable = holdings->unreadable & 1U << spare;
    holdings->unreadable &= ~unreadable;
    emit_move(code, 8, CONTEXT(saved_general[1]), in_register(spare));
    emit_move(code, 8, in_register(spare), CONTEXT(general[STACK_POINTER]));
    translate_by_kind(translator);
    general_need_value(translator, spare, 8, STEERS_ADDRESS);
    emit_move(code, 8, CONTEXT(general[STACK_POINTER]), in_register(spare));
    emit_move(code, 8, in_register(spare), CONTEXT(saved_general[1]));
    holdings->unreadable |= unreadable;
    if (written >> STACK_POINTER & 1)
        general_set(translator, &translator->state, STACK_POINTER, 64, false, NO_ORIGIN);
}
