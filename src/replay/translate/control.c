// Branches and calls. A call is followed one level deep, which is enough for memcpy and memset.
#include "replay/translate/translator.h"

enum { MAX_SKIPPED = 8 };

static const Effect *decode_at(Translator *translator, uint64_t address) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    size_t size = machine_read_bytes(translator->machine, address, bytes, sizeof bytes);
    if (!effect_decode(bytes, size, address, &translator->effect))
        translator_refuse(translator, "it has an instruction that cannot be decoded");
    return &translator->effect;
}

// Both sides of a branch on tensor data count, if one is empty and the other only sets registers.
static void join_sides(Translator *translator) {
    const Effect branch = translator->effect;
    uint64_t address = effect_end(&branch);
    for (int count = 0; address != branch.destination; count++) {
        bool starts_block = blocks_place(translator, address).starts_block;
        address = effect_end(decode_at(translator, address));
        if (count == MAX_SKIPPED || starts_block ||
            !translate_skippable(translator, branch.condition))
            translator_refuse(translator, "it branches on tensor data");
    }
    blocks_jump_if(translator, ALWAYS, address);
}

// The loops of a called function must not run for ever either.
static void jump_if(Translator *translator, int condition, uint64_t target) {
    if (translator->state.holdings.return_address && target <= translator->effect.address)
        blocks_count_turn(translator, CALLEE_TURNS, CALLEE_TURNS);
    blocks_jump_if(translator, condition, target);
}

static void translate_branch(Translator *translator) {
    const Effect *effect = &translator->effect;
    if (effect->flags_read & translator->state.holdings.flag_keys) {
        join_sides(translator);
        return;
    }
    jump_if(translator, (int)effect->condition, effect->destination);
    blocks_jump_if(translator, ALWAYS, effect_end(effect));
}

// At the first instruction of a block the context has the operand's value. Later turns must agree.
static uint64_t pin_value(Translator *translator, Location operand) {
    uint64_t value = translator->context->general[operand.number];
    if (operand.where == IN_CONTEXT)
        memcpy(&value, (const char *)translator->context + operand.displacement, sizeof value);
    emit_compare(&translator->code.draft, operand, value);
    translator->state.holdings.flag_keys = STATUS_FLAGS;
    blocks_leave_if(translator, IF_EQUAL + 1, EXIT_OTHER_TARGET);
    return value;
}

static uint64_t indirect_target(Translator *translator) {
    const Effect *effect = &translator->effect;
    const EffectOperand *operand = &effect->operands[0];
    if ((effect->control != CONTROL_CALL && !translator->state.holdings.return_address) ||
        operand_is_register(operand, OPERAND_GENERAL, STACK_POINTER))
        translator_refuse(translator, STEERS_JUMP);
    if (operand->kind == OPERAND_GENERAL) {
        general_need_value(translator, operand->number, 8, STEERS_JUMP);
        return pin_value(translator, in_register(operand->number));
    }
    words_locate(translator);
    // A shared library reaches a function pointer by way of its address.
    Location window = translator->access.window;
    if (window.base != UNUSED_REGISTER && window.index == UNUSED_REGISTER)
        translator->access.fixed = pin_value(translator, in_register(window.base)) +
                                   (uint64_t)effect->addressing.displacement;
    if (words_holding(translator, &(Origin){0}) == HOLDS_KEY)
        translator_refuse(translator, STEERS_JUMP);
    return pin_value(translator, words_load(translator, true));
}

// A maths function counts as one operation, which leaves keys in all vector registers.
static bool apply_function(Translator *translator, uint64_t address) {
    FunctionShape shape = machine_function_shape(translator->machine, address);
    Arithmetic function = {DOES_OTHER,
                           (uint32_t)hash_mix(0, shape.identity),
                           .lanes = shape.lanes,
                           .source_count = shape.arguments,
                           {in_register(0), in_register(1)}};
    if (shape.lanes == 0)
        return false;
    Holdings *holdings = &translator->state.holdings;
    for (int i = 0; i < VECTOR_REGISTERS; i++) {
        if (holdings->vector_keys >> i & 1)
            continue;
        if (i < function.source_count)
            translator_refuse(translator, MIXES);
        emit_move_vector(&translator->code.draft, 16, in_register(i), CONTEXT(zeros));
    }
    translator->used.vectors |= (1U << shape.arguments) - 1;
    if (4 * function.lanes > translator->used.vector_bytes)
        translator->used.vector_bytes = 4 * function.lanes;
    function.is_narrow = function.lanes <= 4;
    blocks_add_arithmetic(translator, function, in_register(0), 0, false);
    memset(translator->state.vectors, 0, sizeof translator->state.vectors);
    holdings->vector_keys |= ((uint64_t)1 << VECTOR_REGISTERS) - 1;
    translator->used.clobbered =
        ((1U << GENERAL_COUNT) - 1) & ~(SAVED_BY_CALLEE | 1U << STACK_POINTER);
    holdings->general_keys &= ~translator->used.clobbered;
    holdings->low_bytes &= ~translator->used.clobbered;
    holdings->unreadable |= translator->used.clobbered;
    holdings->flag_keys = STATUS_FLAGS;
    return true;
}

static void translate_return(Translator *translator) {
    uint64_t address = translator->state.holdings.return_address;
    if (address == 0)
        translator_refuse(translator, "it returns from within a loop");
    translator->state.holdings.return_address = 0;
    blocks_jump_if(translator, ALWAYS, address);
}

static void translate_jump(Translator *translator) {
    const Effect *effect = &translator->effect;
    Holdings *holdings = &translator->state.holdings;
    bool is_call = effect->control == CONTROL_CALL;
    if (is_call && holdings->return_address)
        translator_refuse(translator, CALLS_FUNCTION);
    uint64_t target = effect->destination ? effect->destination : indirect_target(translator);
    if (is_call && map_find(&translator->interpreted_calls, effect_end(effect))) {
        Exit *exit = blocks_leave_if(translator, ALWAYS, EXIT_TO_CALL);
        exit->address = target;
        exit->return_address = effect_end(effect);
        return;
    }
    if (is_call)
        holdings->return_address = effect_end(effect);
    if ((is_call || !effect->destination) && apply_function(translator, target)) {
        translate_return(translator);
        return;
    }
    jump_if(translator, ALWAYS, target);
}

static void translate_block_move(Translator *translator) {
    const Effect *effect = &translator->effect;
    if (!effect->repeats || effect->is_irregular)
        translator_refuse(translator, DOES_MORE);
    general_follow_values(translator, STEERS_ADDRESS);
    blocks_leave_if(translator, ALWAYS, EXIT_TO_WRITE)->size = type_size(effect->type);
}

uint64_t translate_instruction(Translator *translator, uint64_t address, bool starts_block) {
    const Effect *effect = decode_at(translator, address);
    uint64_t next = effect_end(effect);
    Control control = effect->control;
    bool jumps = control == CONTROL_JUMP || control == CONTROL_CALL;
    if (control != CONTROL_NEXT && (effect->op != EFFECT_TRANSFER || effect->is_irregular))
        translator_refuse(translator, "it has an unusual kind of branch");
    if (control == CONTROL_BRANCH)
        translate_branch(translator);
    else if (control == CONTROL_RETURN)
        translate_return(translator);
    else if (jumps && !starts_block && !effect->destination)
        blocks_jump_if(translator, ALWAYS, address); // for pin_value
    else if (jumps)
        translate_jump(translator);
    else if (effect->op == EFFECT_COPY_BLOCK || effect->op == EFFECT_FILL_BLOCK)
        translate_block_move(translator);
    else if (effect->op != EFFECT_NOTHING && effect->op != EFFECT_PADDING &&
             effect->op != EFFECT_LANDING_PAD)
        translate_operation(translator);
    return control == CONTROL_NEXT ? next : 0;
}
