// Instructions on vector and mask registers. Vectors hold keys as a rule, and values where a
// compiler has vectorised its index arithmetic. A mask that is constant or made from counters is a
// value, and the processor applies it. One that compares tensor data has a key for each lane, which
// the context keeps; an instruction under it becomes the unmasked one, and then a blend.
#include "replay/translate/translator.h"

enum { SKIP_IDENTITY = 0x1000 }; // plus the condition

static const char STEERS_SHUFFLE[] = "a shuffle may depend on tensor data";

typedef struct {
    Translator *translator;
    const Effect *effect;
    const EffectOperand *target; // NULL if it only sets flags, or is not described
    // What shows through in the lanes that the instruction passes over, or NULL.
    const EffectOperand *background;
    const EffectOperand *selector; // NULL unless it has one that must be a value
    bool has_key_mask;
    bool has_values, has_keys;
    Origin origin; // of the result, if all its keys may be integers
} Operation;

static int row_of(const EffectOperand *operand) {
    return operand->kind == OPERAND_VECTOR ? operand->number
           : operand->kind == OPERAND_MASK ? VECTOR_REGISTERS + operand->number
                                           : -1;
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
        return words_holding(translator, origin);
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

// Apart from being the background.
static bool is_read(const Operation *operation, int number) {
    const Effect *effect = operation->effect;
    const EffectOperand *operand = &effect->operands[number];
    bool is_source = number == effect->selector || number == effect->kept;
    for (int i = 0; i < effect->source_count; i++)
        is_source |= effect->sources[i] == number;
    if (operand == operation->background && effect->op != EFFECT_UNKNOWN)
        return is_source && effect->op != EFFECT_BLEND && effect->op != EFFECT_SHUFFLE;
    return is_source || (operand->reads && (operand->kind != OPERAND_MASK || !operand->writes));
}

// Gathers and blends fill a register lane by lane, whatever integers it has held before.
static void forget_background(const Operation *operation) {
    Translator *translator = operation->translator;
    int row = row_of(operation->background);
    if (!operation->has_keys || row < 0 || row != row_of(operation->target) ||
        holds_keys(translator, operation->target) ||
        (operation->selector && row == row_of(operation->selector)))
        return;
    emit_move_vector(&translator->code.draft, operation->target->register_size, in_register(row),
                     CONTEXT(unknown_key));
    set_row(translator, row, true, NO_ORIGIN);
}

static void find_sources(Operation *operation) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    Origin origin;
    if (operation->selector && holding_of(operation, operation->selector, &origin) == HOLDS_KEY)
        words_need_value(translator, origin, STEERS_SHUFFLE);
    for (int i = 0; i < effect->operand_count; i++)
        if (&effect->operands[i] != operation->selector && is_read(operation, i))
            add_source(operation, &effect->operands[i]);
    if (operation->has_key_mask)
        add_source(operation, &effect->mask);
    if (operation->background) {
        forget_background(operation);
        add_source(operation, operation->background);
    }
    // A mask that is made of integer constants is a value.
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
            general_set(translator, &translator->state, operand->number, 8 * operand->size, is_key,
                        is_key ? operation->origin : NO_ORIGIN);
        else if (operand->writes && row_of(operand) >= 0)
            set_row(translator, row_of(operand), is_key, operation->origin);
    }
    translator->state.holdings.flag_keys &= ~(effect->flags_written & ~effect->flags_kept);
}

static void run_as_it_is(const Operation *operation, bool on_keys) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    if (on_keys || effect->memory == NO_OPERAND || !effect->operands[effect->memory].writes)
        words_run(translator,
                  !on_keys || (operation->selector && effect->selector == effect->memory),
                  operation->origin);
    else if (translator->access.is_on_stack || (effect_moves_words(effect) && !effect->is_masked))
        words_store_value(translator);
    else
        translator_refuse(translator, "it writes parts of words");
    note_results(operation, on_keys);
}

static Location keys_of(const Operation *operation, const EffectOperand *operand) {
    if (operand->kind != OPERAND_MEMORY)
        return operand->kind == OPERAND_MASK ? CONTEXT(vectors[row_of(operand)])
                                             : in_register(operand->number);
    Location location = words_load(operation->translator, false);
    location.is_single = operand->size == 4;
    return location;
}

static int count_operands(const Effect *effect, OperandKind kind) {
    int count = 0;
    for (int i = 0; i < effect->operand_count; i++)
        count += effect->operands[i].kind == kind;
    return count;
}

static bool has_word_lanes(const Effect *effect) {
    return type_size(effect->type) == 4 && type_size(effect->source_type) == 4;
}

static bool moves_words(const Operation *operation) {
    const Effect *effect = operation->effect;
    bool is_steered = effect->op >= EFFECT_PERMUTE && effect->op <= EFFECT_SCATTER &&
                      (operation->selector || effect->selector == NO_OPERAND);
    return count_operands(effect, OPERAND_MASK) == 0 &&
           (is_steered ? type_size(effect->type) >= 4 : effect_moves_words(effect));
}

// Whether each word of the result comes from the same word of the sources.
static bool works_by_word(const Operation *operation) {
    const Effect *effect = operation->effect;
    if (!operation->target || operation->target->kind == OPERAND_MEMORY || effect->is_pairwise ||
        count_operands(effect, OPERAND_GENERAL) > 0 ||
        (effect->broadcasts && operation->translator->access.size != 4))
        return false;
    if (effect->vector_size == 0)
        return effect->memory == NO_OPERAND &&
               (effect_is_bitwise(effect) || effect->op == EFFECT_MOVE);
    if (effect_is_bitwise(effect) && !effect->is_masked)
        return true;
    // Scalar conversions and products of integers are taken for index arithmetic.
    return ((effect->op >= EFFECT_ADD && effect->op <= EFFECT_TEST) || effect->op == EFFECT_BLEND ||
            effect->op == EFFECT_SIGNS || effect->op == EFFECT_SPREAD_MASK) &&
           has_word_lanes(effect) && (!effect->shares_count || effect->has_immediate) &&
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

// An operation on mask registers alone has a lane for each bit.
static int lanes_of(const Effect *effect) {
    return effect->vector_size == 0 ? (type_size(effect->type) == 1 ? 8 : REGISTER_LANES)
           : effect->is_scalar      ? 1
                                    : effect->vector_size / 4;
}

static void compute(const Operation *operation) {
    Translator *translator = operation->translator;
    const Effect *effect = operation->effect;
    bool has_key_mask = operation->has_key_mask;
    int mask = effect->is_masked && !has_key_mask ? effect->mask.number : 0;
    Arithmetic arithmetic = describe(effect);
    arithmetic.lanes = lanes_of(effect);
    arithmetic.is_narrow = !effect->clears_upper;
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
        is_in_register(arithmetic.sources[1], arithmetic.sources[0].number)) {
        arithmetic.kind = TESTS_NAN;
        arithmetic.source_count = 1;
    }
    // The selector of a blend, or the mask of a comparison, is one more source.
    if (effect->selector != NO_OPERAND || has_key_mask) {
        arithmetic.commutes = false;
        arithmetic.sources[arithmetic.source_count++] =
            keys_of(operation, has_key_mask ? &effect->mask : &effect->operands[effect->selector]);
    }
    blocks_add_arithmetic(translator, arithmetic, keys_of(operation, operation->target), mask,
                          effect->zeroes);
    translator->used.arithmetic_keeping_them |= !effect->clears_upper;
    note_results(operation, true);
}

static void blend_by_keys(Operation *operation) {
    Translator *translator = operation->translator;
    const Effect effect = translator->effect;
    const EffectOperand *target = &effect.operands[effect.target];
    bool stores = target->kind == OPERAND_MEMORY;
    const EffectOperand *result = stores ? effect_source(&effect, 0) : target;
    if (!has_word_lanes(&effect) || (effect.op >= EFFECT_COMPRESS && effect.op <= EFFECT_SCATTER) ||
        (stores && effect.op != EFFECT_MOVE))
        translator_refuse(translator, STEERS_SHUFFLE);
    Arithmetic blend = describe(&(Effect){.op = EFFECT_BLEND, .type = TYPE_FLOAT32});
    blend.lanes = effect.is_scalar ? 1 : target->size / 4;
    blend.kept = result->number;
    blend.source_count = 3;
    blend.sources[0] = stores ? keys_of(operation, target) : CONTEXT(zeros);
    blend.sources[1] = in_register(result->number);
    blend.sources[2] = keys_of(operation, &effect.mask);
    if (operation->background)
        add_source(operation, operation->background);
    if (operation->background && !stores)
        emit_move_vector(&translator->code.draft, target->register_size,
                         blend.sources[0] = CONTEXT(previous),
                         in_register(operation->background->number));
    if (!stores) {
        translator->code.draft.has_failed |= !drop_mask(&translator->effect);
        translate_vector(translator);
        translator->state.vectors[target->number] = NO_ORIGIN;
    }
    if (operation->has_values || !holds_keys(translator, result))
        translator_refuse(translator, MIXES);
    blocks_add_arithmetic(translator, blend,
                          stores ? words_store(translator, HOLDS_KEY, NO_ORIGIN) : blend.sources[1],
                          0, false);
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
        emit_move_vector(&translator->code.draft, operation->target->register_size,
                         in_register(operation->target->number),
                         words_literal(translator, UINT32_MAX));
    else
        words_run(translator, false, NO_ORIGIN);
    operation->origin = effect->address;
    note_results(operation, is_key);
}

static void compare_keys(const Operation *operation) {
    Translator *translator = operation->translator;
    for (int i = 0; i < 2; i++) {
        Location source = keys_of(operation, effect_source(operation->effect, i));
        if (source.where == IN_REGISTER)
            emit_move_vector(&translator->code.draft, 4, CONTEXT(tested[i]), source);
        else
            emit_move(&translator->code.draft, 4, CONTEXT(tested[i]), source);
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
            translator->used.vectors |= 1U << effect->operands[i].number;
    int index = effect->addressing.index;
    translator->used.vectors |= effect->addressing.index_size ? 1U << index : 0;
    if (effect->addressing.index_size && (translator->state.holdings.vector_keys >> index & 1))
        words_need_value(translator, translator->state.vectors[index], STEERS_ADDRESS);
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
        emit_original(&translator->code.draft, effect, NULL);
        return;
    }
    general_admit(translator);
    const EffectOperand *target = effect->target < 0 ? NULL : &effect->operands[effect->target];
    const EffectOperand *selector =
        effect->selector < 0 ? NULL : &effect->operands[effect->selector];
    bool may_merge = target && target->kind != OPERAND_MASK;
    bool is_blend = effect->op == EFFECT_BLEND;
    Operation operation = {translator, effect, target,
                           .has_key_mask =
                               effect->is_masked && holds_keys(translator, &effect->mask)};
    if (may_merge && !effect->zeroes &&
        (effect->is_masked || is_blend || effect->op == EFFECT_GATHER))
        operation.background = is_blend ? effect_source(effect, 0) : target;
    if (selector && !(is_blend && holds_keys(translator, selector)))
        operation.selector = selector;
    if (operation.has_key_mask && may_merge)
        blend_by_keys(&operation);
    else if (!operation.has_key_mask && !operation.background && effect_is_constant(effect))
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
    emit_move_vector(&translator->code.draft, target->register_size, CONTEXT(previous), location);
    translate_vector(translator);
    Location others[] = {CONTEXT(previous), CONTEXT(tested[0]), CONTEXT(tested[1])};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        Arithmetic join = {DOES_OTHER, SKIP_IDENTITY + condition,
                           .lanes = target->register_size / 4, .source_count = 2,
                           .sources = {location, others[i]}};
        blocks_add_arithmetic(translator, join, location, 0, false);
    }
    translator->state.vectors[target->number] = NO_ORIGIN;
    return holds_keys(translator, target);
}
