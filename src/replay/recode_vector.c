// Instructions on vector registers. Those hold keys as a rule, and values where a compiler has
// vectorised its index arithmetic.
#include "isa/x86/stub.h"
#include "replay/recoder.h"

static const char MIXES[] = "it mixes tensor data with numbers that it makes from integers";

typedef struct {
    const ZydisDecodedOperand *operand;
    Holding holding;
    Origin origin;
} Source;

typedef struct {
    Recoder *recoder;
    VectorMeaning meaning;
    const ZydisDecodedOperand *target, *memory;
    MemoryPlace place;
    int source_count;
    Source sources[ZYDIS_MAX_OPERAND_COUNT];
    bool has_values, has_keys;
    bool steers_from_memory;
    Origin origin; // of the result, if all its keys may be integers
} Operation;

static bool is_vector(const ZydisDecodedOperand *operand) {
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           decode_vector_number(operand->reg.value) >= 0;
}

static bool is_general(const ZydisDecodedOperand *operand) {
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           decode_general_number(operand->reg.value) >= 0;
}

static Source source_of(Operation *operation, const ZydisDecodedOperand *operand) {
    Recoder *recoder = operation->recoder;
    const State *state = &recoder->state;
    Source source = {.operand = operand, .holding = HOLDS_VALUE};
    if (operand == operation->memory) {
        source.holding = places_holding(recoder, &operation->place, &source.origin);
    } else if (is_vector(operand)) {
        int number = decode_vector_number(operand->reg.value);
        if (state->kinds.vector_keys >> number & 1)
            source = (Source){operand, HOLDS_KEY, state->vectors[number]};
    } else {
        int number = decode_general_number(operand->reg.value);
        if (state->kinds.general_keys >> number & 1)
            source = (Source){operand, HOLDS_KEY, state->general[number]};
        else
            places_check_general(recoder, number, operand->size / 8, MIXES);
    }
    return source;
}

// Without VEX, an instruction that writes a part of a register keeps the rest.
static bool is_read(const Decoded *decoded, const ZydisDecodedOperand *operand) {
    return (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ) ||
           (is_vector(operand) && decoded->info.encoding != ZYDIS_INSTRUCTION_ENCODING_VEX &&
            operand->size < 128 &&
            !(decoded->operands[1].type == ZYDIS_OPERAND_TYPE_MEMORY &&
              (decoded->info.mnemonic == ZYDIS_MNEMONIC_MOVSS ||
               decoded->info.mnemonic == ZYDIS_MNEMONIC_MOVSD)));
}

static void find_sources(Operation *operation) {
    Recoder *recoder = operation->recoder;
    const Decoded *decoded = &recoder->decoded;
    bool has_tensor_data = false;
    for (int i = 0; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if ((operand != operation->memory && !is_vector(operand) && !is_general(operand)) ||
            !is_read(decoded, operand))
            continue;
        Source source = source_of(operation, operand);
        if (operation->meaning.form == FORM_STEERED && i == operation->meaning.control) {
            if (source.holding == HOLDS_KEY)
                recoder_need_value(recoder, source.origin, "a shuffle may depend on tensor data");
            operation->steers_from_memory = operand == operation->memory;
            continue;
        }
        operation->sources[operation->source_count++] = source;
        operation->has_values |= source.holding == HOLDS_VALUE;
        operation->has_keys |= source.holding == HOLDS_KEY;
        has_tensor_data |= source.holding == HOLDS_KEY && source.origin == NO_ORIGIN;
        if (source.holding == HOLDS_KEY)
            operation->origin = source.origin;
    }
    if (!operation->has_keys)
        operation->origin = decoded->address;
    if (has_tensor_data)
        operation->origin = NO_ORIGIN;
    operation->has_values |= !operation->has_keys && map_find(&recoder->integers, decoded->address);
}

static void set_target(const Operation *operation, bool is_key) {
    Recoder *recoder = operation->recoder;
    const Decoded *decoded = &recoder->decoded;
    for (int i = 0; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        if (is_general(operand))
            recode_set_general(recoder, operand, is_key, is_key ? operation->origin : NO_ORIGIN);
        if (!is_vector(operand))
            continue;
        int number = decode_vector_number(operand->reg.value);
        uint16_t *keys = &recoder->state.kinds.vector_keys;
        *keys = (uint16_t)((*keys & ~(1 << number)) | is_key << number);
        recoder->state.vectors[number] = is_key ? operation->origin : NO_ORIGIN;
    }
}

static void run_as_it_is(const Operation *operation, bool on_keys) {
    Recoder *recoder = operation->recoder;
    bool stores = operation->memory == operation->target;
    if (stores && !on_keys) {
        if (operation->meaning.form != FORM_MOVE)
            recoder_refuse(recoder, "it writes parts of words");
        recode_store_value(recoder, &operation->place);
        return;
    }
    Rm rm = !operation->memory ? in_register(0)
            : stores ? places_store(recoder, &operation->place, HOLDS_KEY, operation->origin)
                     : places_load(recoder, &operation->place,
                                   !on_keys || operation->steers_from_memory);
    recode_copy(recoder, operation->memory ? &rm : NULL);
    set_target(operation, on_keys);
}

static Rm keys_of(const Operation *operation, const ZydisDecodedOperand *operand) {
    return operand == operation->memory ? places_load(operation->recoder, &operation->place, false)
                                        : in_register(decode_vector_number(operand->reg.value));
}

static void compute(const Operation *operation) {
    Recoder *recoder = operation->recoder;
    const Decoded *decoded = &recoder->decoded;
    VectorMeaning meaning = operation->meaning;
    Arithmetic arithmetic = {.target = decode_vector_number(operation->target->reg.value),
                             .kept = decode_vector_number(operation->sources[0].operand->reg.value),
                             .is_scalar = meaning.is_scalar,
                             .is_wide = operation->target->size == 256,
                             .effect = meaning.form == FORM_SUM       ? ADDS
                                       : meaning.form == FORM_PRODUCT ? MULTIPLIES
                                                                      : CHOOSES,
                             .how = meaning.how};
    if (decoded->info.encoding != ZYDIS_INSTRUCTION_ENCODING_VEX)
        arithmetic.kept = arithmetic.target;
    bool is_fused = meaning.form == FORM_SUM && meaning.how.multiplies;
    for (int i = meaning.is_unary ? operation->source_count - 1 : 0; i < operation->source_count;
         i++)
        arithmetic.sources[arithmetic.source_count++] =
            keys_of(operation, operation->sources[is_fused ? meaning.order[i] : i].operand);
    arithmetic_emit(recoder, arithmetic);
    set_target(operation, true);
}

// Clearing a register, or filling it with ones, does not depend on what it held.
static bool make_constant(Operation *operation) {
    Recoder *recoder = operation->recoder;
    const Decoded *decoded = &recoder->decoded;
    const char *name = decode_base_name(decoded);
    int count = decoded->info.operand_count_visible;
    const ZydisDecodedOperand *last = &decoded->operands[count - 1];
    if (count < 2 || !is_vector(last) || !is_vector(last - 1) ||
        last->reg.value != last[-1].reg.value)
        return false;
    bool fills = strncmp(name, "pcmpeq", 6) == 0;
    if (!fills && !strstr(name, "xor"))
        return false;
    bool is_key = !map_find(&recoder->integers, decoded->address);
    operation->origin = decoded->address;
    if (fills && is_key) {
        Rm ones = places_literal(recoder, UINT32_MAX);
        FOR_BOTH (recoder, code)
            encode_vector(code, VBROADCASTSS, last->size == 256,
                          decode_vector_number(operation->target->reg.value), 0, ones);
    } else {
        recode_copy(recoder, NULL);
    }
    set_target(operation, is_key);
    return true;
}

static bool holds_keys(const Recoder *recoder, const ZydisDecodedOperand *vector) {
    return recoder->state.kinds.vector_keys >> decode_vector_number(vector->reg.value) & 1;
}

// A blend by a mask that the code has made from its counters only moves words.
static bool is_blend_by_counters(const Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    return strcmp(decode_base_name(decoded), "blendvps") == 0 &&
           !holds_keys(recoder, &decoded->operands[decoded->info.operand_count - 1]);
}

// Such blends fill a register lane by lane, whatever integers it has held before.
static void void_target(const Operation *operation) {
    Recoder *recoder = operation->recoder;
    const ZydisDecodedOperand *target = operation->target;
    const ZydisDecodedOperand *other = &target[recoder->decoded.info.operand_count - 2];
    if (holds_keys(recoder, target) || !is_vector(other) || !holds_keys(recoder, other) ||
        target[1].reg.value != target->reg.value || other[1].reg.value == target->reg.value)
        return;
    FOR_BOTH (recoder, code)
        encode_vector(code, VBROADCASTSS, target->size == 256,
                      decode_vector_number(target->reg.value), 0, CONTEXT(unknown_key));
    recoder->state.kinds.vector_keys |= 1 << decode_vector_number(target->reg.value);
}

void recode_vector(Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    Operation operation = {
        .recoder = recoder, .meaning = vector_meaning(decoded), .target = decoded->operands};
    bool blends_by_counters = is_blend_by_counters(recoder);
    if (blends_by_counters)
        operation.meaning =
            (VectorMeaning){FORM_STEERED, .control = decoded->info.operand_count - 1};
    VectorForm form = operation.meaning.form;
    // This is what keeps the program's code from doing anything to our process.
    if (!stub_supports(decoded) && !(form == FORM_STEERED && stub_processor_has(decoded)))
        recoder_refuse(recoder, "it has an instruction that does more than compute");
    for (int i = 0; i < decoded->info.operand_count; i++) {
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            operation.place = places_locate(recoder, operation.memory = &decoded->operands[i]);
        else if (is_vector(&decoded->operands[i]))
            recoder->used_vectors |= 1 << decode_vector_number(decoded->operands[i].reg.value);
    }
    if (make_constant(&operation))
        return;
    if (blends_by_counters)
        void_target(&operation);
    find_sources(&operation);
    if (operation.has_values && operation.has_keys)
        recoder_need_value(recoder, operation.origin, MIXES);
    if (operation.has_values) {
        run_as_it_is(&operation, false);
    } else if (form == FORM_MOVE || form == FORM_STEERED) {
        run_as_it_is(&operation, true);
    } else if (form == FORM_TEST) {
        Rm tested[] = {keys_of(&operation, &decoded->operands[0]),
                       keys_of(&operation, &decoded->operands[1])};
        arithmetic_test(recoder, tested, 2, false);
    } else if (form != FORM_OTHER && operation.source_count > 0) {
        compute(&operation);
    } else {
        recoder_need_value(recoder, operation.origin,
                           "it has arithmetic that is not on single floats");
    }
}
