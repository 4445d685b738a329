// Instructions on general registers. They run as they are on values, and may only move keys.
#include "isa/replay/translate.h"

static const char READS_KEYS[] =
    "it computes with the bits of tensor data, or with an integer from a table";

void translator_set_general(Translator *translator, BlockState *state, int number, int bits,
                            bool is_key, Origin origin) {
    Holdings *holdings = &state->holdings;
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
    uint32_t bit = number < 0 || number == UNUSED_REGISTER ? 0 : 1U << number;
    if (holdings->general_keys & bit)
        words_need_value(translator, translator->state.general[number], otherwise);
    if ((holdings->unreadable & bit) && (size > 1 || !(holdings->low_bytes & bit)))
        translator_refuse(translator, otherwise);
}

void general_require_harmless(Translator *translator) {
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
            translator_set_general(translator, &translator->state, operand->number,
                                   8 * (operand->offset + operand->size), false, NO_ORIGIN);
    translator->state.holdings.flag_keys &= ~(effect->flags_written & ~effect->flags_kept);
}

void general_store_value(Translator *translator, const MemoryAccess *access) {
    const Effect *effect = &translator->effect;
    bool is_literal = effect->op == EFFECT_MOVE && effect->has_immediate && access->size % 4 == 0 &&
                      access->fixed % 4 == 0;
    Holding holding = !access->is_on_stack ? HOLDS_KEY : is_literal ? HOLDS_BOTH : HOLDS_VALUE;
    Location location = words_store(translator, access, holding, NO_ORIGIN);
    if (access->is_on_stack)
        emit_original(translator, &location);
    else if (!is_literal)
        emit_store_of_values(translator, location, access->size);
    if (is_literal && effect->immediate == 0)
        emit_original(translator, &access->window);
    for (size_t done = 0; is_literal && effect->immediate != 0 && done < access->size; done += 4) {
        Location word = access->window;
        word.displacement = (int32_t)((uint32_t)word.displacement + done);
        emit_move_word(&translator->code, word,
                       words_literal(translator, (uint32_t)(effect->immediate >> 8 * done)));
    }
}

static bool holds_key(const Translator *translator, const EffectOperand *operand) {
    return operand->kind == OPERAND_GENERAL && operand->size >= 4 &&
           (translator->state.holdings.general_keys >> operand->number & 1);
}

// False unless it is a move, and keys are what it moves.
static bool move_keys(Translator *translator, const MemoryAccess *access) {
    const Effect *effect = &translator->effect;
    if (effect->op != EFFECT_MOVE || effect->operands[effect->target].size < 4)
        return false;
    const EffectOperand *source = effect_source(effect, 0);
    Origin origin = NO_ORIGIN;
    if (holds_key(translator, source))
        origin = translator->state.general[source->number];
    else if (source->kind != OPERAND_MEMORY ||
             words_holding(translator, access, &origin) != HOLDS_KEY)
        return false;
    bool stores = effect->target == effect->memory;
    Location location = !access  ? in_register(0)
                        : stores ? words_store(translator, access, HOLDS_KEY, origin)
                                 : words_load(translator, access, false);
    emit_original(translator, access ? &location : NULL);
    if (!stores)
        translator_set_general(translator, &translator->state,
                               effect->operands[effect->target].number, 64, true, origin);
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
    emit_move_word(&translator->code, CONTEXT(tested[0]), in_register(a->number));
    emit_move_word(&translator->code, CONTEXT(tested[1]),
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
        emit_load_number(&translator->code, target->number, (uint64_t)address->displacement);
    else
        emit_original(translator, NULL);
    general_follow_values(translator, READS_KEYS);
}

void translate_general(Translator *translator) {
    const Effect *effect = &translator->effect;
    if (effect->op == EFFECT_ADDRESS) {
        translate_address(translator);
        return;
    }
    general_require_harmless(translator);
    bool has_memory = effect->memory != NO_OPERAND;
    MemoryAccess access = has_memory ? words_locate(translator) : (MemoryAccess){0};
    if (move_keys(translator, has_memory ? &access : NULL) || test_key(translator))
        return;
    bool reads = has_memory && effect->operands[effect->memory].reads;
    bool writes = has_memory && effect->operands[effect->memory].writes;
    Origin origin = NO_ORIGIN;
    if (reads && (words_holding(translator, &access, &origin) == HOLDS_KEY ||
                  (writes && !access.is_on_stack)))
        words_need_value(translator, origin, READS_KEYS);
    general_follow_values(translator, READS_KEYS);
    if (writes && !reads) {
        general_store_value(translator, &access);
        return;
    }
    Location location = reads ? words_load(translator, &access, true) : in_register(0);
    if (writes)
        words_store(translator, &access, HOLDS_VALUE, NO_ORIGIN);
    emit_original(translator, has_memory ? &location : NULL);
}
