// Instructions on vector and mask registers. Vectors hold keys as a rule, and values where a
// compiler has vectorised its index arithmetic. A mask that is constant or made from counters is a
// value, and the processor applies it. One that compares tensor data has a key for each lane, which
// the context keeps; an instruction under it becomes the unmasked one, and then a blend.
#include "isa/replay/translate.h"

enum { SKIP_IDENTITY = 0x1000 }; // plus the condition

typedef struct {
    Translator *translator;
    const Effect *effect;
    const EffectOperand *target; // NULL if it only sets flags, or is not described
    MemoryAccess access;
    bool is_steered; // its selector must be a value
    bool has_values, has_keys;
    Origin origin; // of the result, if all its keys may be integers
} Operation;

static int row_of(const EffectOperand *operand) {
    return operand->kind == OPERAND_VECTOR ? operand->number
           : operand->kind == OPERAND_MASK ? VECTOR_REGISTERS + operand->number
                                           : NO_NUMBER;
}

static bool holds_keys(const Translator *translator, const EffectOperand *operand) {
    return row_of(operand) >= 0 && (translator->state.holdings.vector_keys >> row_of(operand) & 1);
}

static void set_row(Translator *translator, int row, bool is_key, Origin origin) {
    uint64_t *keys = &translator->state.holdings.vector_keys;
    *keys = (*keys & ~((uint64_t)1 << row)) | (uint64_t)is_key << row;
    translator->state.vectors[row] = is_key ? origin : NO_ORIGIN;
}

static Holding holding_of(const Operation *operation, const EffectOperand *operand,
                          Origin *origin) {
    Translator *translator = operation->translator;
    const BlockState *state = &translator->state;
    *origin = NO_ORIGIN;
    if (operand->kind == OPERAND_MEMORY)
        return words_holding(translator, &operation->access, origin);
    if (row_of(operand) >= 0) {
        *origin = state->vectors[row_of(operand)];
        return holds_keys(translator, operand) ? HOLDS_KEY : HOLDS_VALUE;
    }
    if (operand->kind != OPERAND_GENERAL)
        return HOLDS_BOTH;
    *origin = state->general[operand->number];
    if (state->holdings.general_keys >> operand->number & 1)
        return HOLDS_KEY;
    general_need_value(translator, operand->number, operand->size, MIXES);
    return HOLDS_VALUE;
}

static void add_source(Operation *operation, const EffectOperand *operand) {
    Origin origin;
    Holding holding = holding_of(operation, operand, &origin);
    if (holding == HOLDS_KEY && (!operation->has_keys || operation->origin != NO_ORIGIN))
        operation->origin = origin;
    operation->has_values |= holding == HOLDS_VALUE;
    operation->has_keys |= holding == HOLDS_KEY;
}

// The operand that shows through in the lanes that the instruction passes over, or NULL.
static const EffectOperand *background_of(const Operation *operation) {
    const Effect *effect = operation->effect;
    if (effect->op == EFFECT_BLEND)
        return effect->zeroes ? NULL : effect_source(effect, 0);
    bool merges = (effect->is_masked && !effect->zeroes) || effect->op == EFFECT_GATHER;
    return merges && operation->target && operation->target->kind != OPERAND_MASK
               ? operation->target
               : NULL;
}

// Apart from being the background.
static bool is_read(const Operation *operation, int number) {
    const Effect *effect = operation->effect;
    const EffectOperand *operand = &effect->operands[number];
    bool is_source = number == effect->selector || number == effect->kept;
    for (int i = 0; i < effect->source_count; i++)
        is_source |= effect->sources[i] == number;
    if (operand == background_of(operation) && effect->op != EFFECT_UNKNOWN)
        return is_source && effect->op != EFFECT_BLEND;
    return is_source || (operand->reads && (operand->kind != OPERAND_MASK || !operand->writes));
}

// Gathers and blends fill a register lane by lane, whatever integers it has held before.
static void add_background(Operation *operation, const EffectOperand *background) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    int number = operation->target->number;
    if (operation->has_keys && operation->target->kind == OPERAND_VECTOR &&
        operand_is_register(background, OPERAND_VECTOR, number) &&
        !holds_keys(translator, background) &&
        (effect->selector == NO_OPERAND || row_of(&effect->operands[effect->selector]) != number)) {
        Location unknown = CONTEXT(unknown_key);
        unknown.is_single = true;
        emit_move_vector(&translator->code, background->register_size, in_register(number),
                         unknown);
        set_row(translator, number, true, NO_ORIGIN);
    }
    add_source(operation, background);
}

static void find_sources(Operation *operation) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    const EffectOperand *background = background_of(operation);
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        Origin origin;
        if (operation->is_steered && i == effect->selector) {
            if (holding_of(operation, operand, &origin) == HOLDS_KEY)
                words_need_value(translator, origin, "a shuffle may depend on tensor data");
        } else if (is_read(operation, i)) {
            add_source(operation, operand);
        }
    }
    if (background)
        add_background(operation, background);
    bool sets_mask = operation->target && operation->target->kind == OPERAND_MASK;
    if (!operation->has_keys) {
        operation->origin = effect->address;
        operation->has_values |= sets_mask || map_find(&translator->integers, effect->address);
    } else if (operation->has_values || (sets_mask && operation->origin != NO_ORIGIN &&
                                         !type_is_float(effect->source_type))) {
        words_need_value(translator, operation->origin, MIXES);
    }
}

// Anything else that it writes, such as the spent mask of a gather, is a value.
static void note_results(const Operation *operation, bool are_keys) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        bool is_key = are_keys && operand == operation->target;
        if (operand->writes && operand->kind == OPERAND_GENERAL)
            translator_set_general(translator, &translator->state, operand->number,
                                   8 * operand->size, is_key,
                                   is_key ? operation->origin : NO_ORIGIN);
        else if (operand->writes && row_of(operand) >= 0)
            set_row(translator, row_of(operand), is_key, operation->origin);
    }
    translator->state.holdings.flag_keys &= ~(effect->flags_written & ~effect->flags_kept);
}

static void run_as_it_is(const Operation *operation, bool on_keys) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    bool has_memory = effect->memory != NO_OPERAND;
    bool stores = has_memory && effect->operands[effect->memory].writes;
    if (stores && !on_keys) {
        if (!operation->access.is_on_stack && (!effect_moves_words(effect) || effect->is_masked))
            translator_refuse(translator, "it writes parts of words");
        general_store_value(translator, &operation->access);
        return;
    }
    bool as_value = !on_keys || (operation->is_steered && effect->selector == effect->memory);
    Location location =
        !has_memory ? in_register(0)
        : stores    ? words_store(translator, &operation->access, HOLDS_KEY, operation->origin)
                    : words_load(translator, &operation->access, as_value);
    emit_original(translator, has_memory ? &location : NULL);
    note_results(operation, on_keys);
}

static Location keys_of(const Operation *operation, const EffectOperand *operand) {
    if (operand->kind != OPERAND_MEMORY)
        return operand->kind == OPERAND_MASK ? CONTEXT_ITEM(vectors, row_of(operand))
                                             : in_register(operand->number);
    Location location = words_load(operation->translator, &operation->access, false);
    location.is_single = operand->size == 4;
    return location;
}

// The size of the elements that its mask and its lanes count.
static size_t lane_size(const Operation *operation) {
    bool sets_mask = operation->target->kind == OPERAND_MASK;
    return type_size(sets_mask ? operation->effect->source_type : operation->effect->type);
}

static bool has_only(const Effect *effect, OperandKind kind, bool wanted) {
    for (int i = 0; i < effect->operand_count; i++)
        if ((effect->operands[i].kind == kind) != wanted)
            return false;
    return true;
}

static bool moves_words(const Operation *operation) {
    const Effect *effect = operation->effect;
    bool is_steered = effect->op >= EFFECT_PERMUTE && effect->op <= EFFECT_SCATTER &&
                      (operation->is_steered || effect->selector == NO_OPERAND);
    return operation->target && has_only(effect, OPERAND_MASK, false) &&
           (is_steered || effect_moves_words(effect)) &&
           (lane_size(operation) >= 4 || (!is_steered && !effect->is_masked));
}

// Whether each word of the result comes from the same word of the sources.
static bool works_by_word(const Operation *operation) {
    const Effect *effect = operation->effect;
    if (!operation->target || effect->is_pairwise || effect->is_irregular ||
        operation->target->kind == OPERAND_MEMORY || !has_only(effect, OPERAND_GENERAL, false) ||
        (effect->broadcasts && operation->access.size != 4))
        return false;
    if (has_only(effect, OPERAND_MASK, true))
        return effect_is_bitwise(effect) || effect->op == EFFECT_MOVE;
    if (effect->op == EFFECT_SIGNS || effect->op == EFFECT_SPREAD_MASK)
        return lane_size(operation) == 4;
    if (effect_is_bitwise(effect) && !effect->is_masked)
        return true;
    return (effect->op == EFFECT_BLEND ||
            (effect->op >= EFFECT_ADD && effect->op <= EFFECT_TEST)) &&
           lane_size(operation) == 4 && type_size(effect->source_type) == 4 &&
           (!effect->shares_count || effect->has_immediate) &&
           (effect->op != EFFECT_CONVERT || !effect->is_scalar) &&
           (effect->op != EFFECT_MULTIPLY || effect->type == TYPE_FLOAT32) &&
           effect->negated_addends % ALL_LANES == 0;
}

static Arithmetic describe(const Effect *effect) {
    // Compilers pick the integer or the float form of a bitwise operation as they please.
    uint64_t fields[] = {effect_is_bitwise(effect) ? 0 : effect->type << 8 | effect->source_type,
                         effect->op == EFFECT_COMPARE ? 0 : (uint64_t)effect->immediate,
                         effect->relation << 8 | effect->rounding,
                         effect->saturates << 2 | effect->is_estimate << 1 | effect->inverts,
                         effect->negated_addends << 1 | effect->negates_product};
    uint64_t identity = effect->op;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        identity = hash_mix(identity, fields[i]);
    Arithmetic arithmetic = {DOES_OTHER, (uint32_t)identity, .commutes = effect_commutes(effect)};
    if (effect->type != TYPE_FLOAT32 || effect->rounding != ROUND_NEAREST)
        return arithmetic;
    bool adds = effect->op == EFFECT_ADD || effect->op == EFFECT_SUBTRACT;
    arithmetic.multiplies = effect->op == EFFECT_MULTIPLY || effect->op == EFFECT_MULTIPLY_ADD;
    arithmetic.kind = adds || effect->op == EFFECT_MULTIPLY_ADD ? ADDS
                      : effect->op == EFFECT_MULTIPLY           ? MULTIPLIES
                      : effect->op == EFFECT_MAXIMUM            ? TAKES_MAXIMUM
                      : effect->op == EFFECT_MINIMUM            ? TAKES_MINIMUM
                      : effect->op == EFFECT_BLEND              ? BLENDS
                                                                : DOES_OTHER;
    arithmetic.commutes = arithmetic.multiplies || (arithmetic.commutes && !adds);
    arithmetic.negates[0] = effect->negates_product;
    arithmetic.negates[1] = effect->op == EFFECT_SUBTRACT || effect->negated_addends;
    return arithmetic;
}

static int lanes_of(const Operation *operation) {
    const Effect *effect = operation->effect;
    if (has_only(effect, OPERAND_MASK, true))
        return type_size(effect->type) == 1 ? 8 : REGISTER_LANES;
    return effect->is_scalar                         ? 1
           : operation->target->kind == OPERAND_MASK ? effect->lanes
                                                     : operation->target->size / 4;
}

static void compute(const Operation *operation) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    bool has_key_mask = effect->is_masked && holds_keys(translator, &effect->mask);
    int mask = effect->is_masked && !has_key_mask ? effect->mask.number : 0;
    Arithmetic arithmetic = describe(effect);
    arithmetic.lanes = lanes_of(operation);
    arithmetic.kept =
        effect->operands[effect->kept >= 0 ? effect->kept : effect->sources[0]].number;
    for (int i = 0; i < effect->source_count; i++) {
        if (effect_source(effect, i)->kind == OPERAND_IMMEDIATE)
            continue;
        Location *source = &arithmetic.sources[arithmetic.source_count++];
        *source = keys_of(operation, effect_source(effect, i));
        source->mask = source->where == IN_WINDOW && !source->is_single ? (uint8_t)mask : 0;
    }
    if (effect->relation == WHEN_UNORDERED && !has_key_mask &&
        is_in_register(arithmetic.sources[1], arithmetic.sources[0].number))
        arithmetic = (Arithmetic){TESTS_NAN, .lanes = arithmetic.lanes, .kept = arithmetic.kept,
                                  .source_count = 1, .sources = {arithmetic.sources[0]}};
    // The selector of a blend, or the mask of a comparison, is one more source.
    if (effect->selector != NO_OPERAND || has_key_mask) {
        arithmetic.commutes = false;
        arithmetic.sources[arithmetic.source_count++] =
            keys_of(operation, has_key_mask ? &effect->mask : &effect->operands[effect->selector]);
    }
    emit_arithmetic(translator, arithmetic, keys_of(operation, operation->target), mask,
                    effect->zeroes);
    translator->used.arithmetic_keeping_them |=
        !effect->clears_upper && !effect->uses_extended_state;
    note_results(operation, true);
}

static void blend_by_keys(Operation *operation) {
    Translator *translator = operation->translator;
    const Effect effect = *operation->effect;
    const EffectOperand *background = background_of(operation);
    const EffectOperand target = *operation->target;
    bool stores = target.kind == OPERAND_MEMORY;
    const EffectOperand *result = stores ? effect_source(&effect, 0) : &target;
    if (lane_size(operation) != 4 ||
        (effect.op >= EFFECT_COMPRESS && effect.op <= EFFECT_SCATTER) ||
        (stores && effect.op != EFFECT_MOVE))
        translator_refuse(translator, "a shuffle may depend on tensor data");
    Arithmetic blend = describe(&(Effect){.op = EFFECT_BLEND});
    blend.lanes = stores ? target.size / 4 : lanes_of(operation);
    blend.kept = result->number;
    blend.source_count = 3;
    blend.sources[0] = !background ? CONTEXT(zeros)
                       : stores    ? keys_of(operation, &target)
                                   : CONTEXT(previous);
    blend.sources[1] = in_register(result->number);
    blend.sources[2] = keys_of(operation, &effect.mask);
    if (background)
        add_source(operation, background);
    Location location = blend.sources[1];
    if (stores) {
        location = words_store(translator, &operation->access, HOLDS_KEY, NO_ORIGIN);
    } else {
        if (background)
            emit_move_vector(&translator->code, target.register_size, CONTEXT(previous),
                             in_register(background->number));
        drop_mask(translator);
        translate_vector(translator);
        translator->state.vectors[target.number] = NO_ORIGIN;
    }
    if (operation->has_values || !holds_keys(translator, result))
        translator_refuse(translator, MIXES);
    emit_arithmetic(translator, blend, location, 0, false);
}

// Clearing a register, or filling it with ones, does not depend on what it held.
static void make_constant(Operation *operation) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    bool is_key = operation->target->kind == OPERAND_VECTOR && !effect->is_masked &&
                  !map_find(&translator->integers, effect->address);
    bool fills =
        effect->op == EFFECT_TRUTH_TABLE ? effect->immediate & 1 : effect->relation & WHEN_EQUAL;
    if (fills && is_key)
        emit_move_vector(&translator->code, operation->target->register_size,
                         in_register(operation->target->number),
                         words_literal(translator, UINT32_MAX));
    else
        emit_original(translator, NULL);
    operation->origin = effect->address;
    note_results(operation, is_key);
}

static void compare_keys(const Operation *operation) {
    Translator *translator = operation->translator;
    for (int i = 0; i < 2; i++) {
        Location source = keys_of(operation, effect_source(operation->effect, i));
        if (source.where == IN_REGISTER)
            emit_move_vector(&translator->code, 4, CONTEXT_ITEM(tested, i), source);
        else
            emit_move_word(&translator->code, CONTEXT_ITEM(tested, i), source);
    }
    translator->state.holdings.flag_keys = STATUS_FLAGS;
    translator->used.arithmetic = true;
}

static void note_use(Translator *translator) {
    const Effect *effect = &translator->effect;
    bool reaches_upper =
        effect->clears_upper || effect->vector_size > 16 || effect->op == EFFECT_CLEAR_UPPER;
    int bytes = effect->uses_extended_state ? (int)sizeof(Lanes)
                : reaches_upper             ? translator->live_vector_bytes
                                            : 16;
    if (bytes > translator->used.vector_bytes)
        translator->used.vector_bytes = bytes;
    translator->used.upper_lanes |= reaches_upper && !translator->state.holdings.return_address;
    for (int i = 0; i < effect->operand_count; i++)
        if (effect->operands[i].kind == OPERAND_VECTOR)
            translator->used.vectors |= (uint64_t)1 << effect->operands[i].number;
    if (effect->addressing.index_size) {
        int index = effect->addressing.index;
        translator->used.vectors |= (uint64_t)1 << index;
        if (translator->state.holdings.vector_keys >> index & 1)
            words_need_value(translator, translator->state.vectors[index], STEERS_ADDRESS);
    }
}

static void translate_on_sources(Operation *operation) {
    const Effect *effect = operation->effect;
    find_sources(operation);
    if (operation->has_values || moves_words(operation))
        run_as_it_is(operation, !operation->has_values);
    else if (effect->op == EFFECT_COMPARE_FLAGS && effect->source_type == TYPE_FLOAT32)
        compare_keys(operation);
    else if (works_by_word(operation))
        compute(operation);
    else
        words_need_value(operation->translator, operation->origin,
                         "it has arithmetic that is not on single floats");
}

void translate_vector(Translator *translator) {
    const Effect *effect = &translator->effect;
    note_use(translator);
    if (effect->op == EFFECT_CLEAR_UPPER) {
        emit_original(translator, NULL);
        return;
    }
    general_require_harmless(translator);
    Operation operation = {translator, effect,
                           .target = effect->target < 0 ? NULL : &effect->operands[effect->target]};
    if (effect->memory != NO_OPERAND)
        operation.access = words_locate(translator);
    operation.is_steered = effect->selector != NO_OPERAND &&
                           (effect->op != EFFECT_BLEND ||
                            !holds_keys(translator, &effect->operands[effect->selector]));
    bool has_key_mask = effect->is_masked && holds_keys(translator, &effect->mask);
    if (has_key_mask && operation.target && operation.target->kind != OPERAND_MASK)
        blend_by_keys(&operation);
    else if (!has_key_mask && effect_is_constant(effect) && !background_of(&operation))
        make_constant(&operation);
    else
        translate_on_sources(&operation);
    // What stands in for arithmetic always clears the upper lanes, where SSE keeps them.
    if (translator->used.upper_lanes && translator->used.arithmetic_keeping_them)
        translator_refuse(translator, "it mixes two generations of vector instructions");
}

bool translate_skippable(Translator *translator, FlagCondition condition) {
    const Effect *effect = &translator->effect;
    if (effect->target == NO_OPERAND || effect->is_masked || effect->flags_written)
        return false;
    const EffectOperand *target = &effect->operands[effect->target];
    if (target->kind != OPERAND_VECTOR || !holds_keys(translator, target))
        return false;
    Location location = in_register(target->number);
    emit_move_vector(&translator->code, target->register_size, CONTEXT(previous), location);
    translate_vector(translator);
    Location others[] = {CONTEXT(previous), CONTEXT(tested[0]), CONTEXT(tested[1])};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        others[i].is_single = i > 0;
        Arithmetic join = {DOES_OTHER, SKIP_IDENTITY + condition,
                           .lanes = target->register_size / 4, .source_count = 2,
                           .sources = {location, others[i]}};
        emit_arithmetic(translator, join, location, 0, false);
    }
    translator->state.vectors[target->number] = NO_ORIGIN;
    return holds_keys(translator, target);
}
