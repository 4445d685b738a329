// Says which instructions do on one piece what an AVX-512 instruction does on all. As a rule that
// is the same instruction on shorter registers.
#include "isa/lowering.h"

#include <limits.h>

#include "isa/x86/decode.h"

enum { LEFT = RESULT + 1, RIGHT, HALF_PIECE = PIECE_BYTES / 2, NO_IMMEDIATE = -1 };

typedef struct {
    const Effect *effect;
    Decoded decoded;
    Lowering *lowering;
    int operand_count; // without the immediate
    int half;          // the piece that is being computed
    bool failed;
} Builder;

typedef struct {
    OperandKind kind;
    uint8_t number, half, size;
} PartOperand;

static PartOperand piece(int number, int half, int size) {
    return (PartOperand){OPERAND_VECTOR, (uint8_t)number, (uint8_t)half,
                         (uint8_t)(size > PIECE_BYTES ? PIECE_BYTES : size)};
}

// Operands that are the same piece get the same register, since that may make a constant.
static ZydisRegister register_for(Part *part, int *used, PartOperand operand) {
    if (operand.kind != OPERAND_VECTOR)
        return ZydisRegisterEncode(operand.size == 8 ? ZYDIS_REGCLASS_GPR64 : ZYDIS_REGCLASS_GPR32,
                                   operand.number);
    int number = 0;
    while (number < *used && (part->pieces[number].number != operand.number ||
                              part->pieces[number].half != operand.half))
        number++;
    *used += number == *used;
    part->pieces[number] = (RegisterPiece){operand.number, operand.half};
    return ZydisRegisterEncode(
        operand.size == PIECE_BYTES ? ZYDIS_REGCLASS_YMM : ZYDIS_REGCLASS_XMM, (uint8_t)number);
}

// False unless that gives an instruction which our processor has.
static bool encode(const Builder *builder, const ZydisEncoderRequest *request, Effect *effect) {
    return effect_of_request(request, builder->effect->address, effect) &&
           effect_is_available(effect);
}

// A shuffle or an unknown instruction may cross the pieces unless VEX has it too.
static bool encode_as_evex(const Builder *builder, ZydisEncoderRequest request, Effect *effect) {
    if (builder->effect->op != EFFECT_MOVE && !effect_keeps_to_lanes(builder->effect))
        return false;
    request.allowed_encodings = ZYDIS_ENCODABLE_ENCODING_EVEX;
    if (builder->effect->mask.kind == OPERAND_MASK) {
        memmove(request.operands + 2, request.operands + 1, 3 * sizeof *request.operands);
        request.operands[1] = (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_REGISTER,
                                                    .reg.value = ZYDIS_REGISTER_K0};
        request.operand_count++;
    }
    return encode(builder, &request, effect);
}

static void add(Builder *builder, ZydisMnemonic mnemonic, const PartOperand *operands, int count,
                int immediate) {
    ZydisEncoderRequest request = {.machine_mode = ZYDIS_MACHINE_MODE_LONG_64,
                                   .allowed_encodings = ZYDIS_ENCODABLE_ENCODING_VEX,
                                   .mnemonic = mnemonic,
                                   .operand_count = (uint8_t)count};
    Part part = {0};
    for (int i = 0, used = 0; i < count; i++)
        request.operands[i] =
            operands[i].kind == OPERAND_MEMORY
                ? (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_MEMORY,
                                        .mem = {.base = ZYDIS_REGISTER_RAX,
                                                .size = operands[i].size}}
                : (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_REGISTER,
                                        .reg.value = register_for(&part, &used, operands[i])};
    if (immediate != NO_IMMEDIATE)
        request.operands[request.operand_count++] =
            (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_IMMEDIATE, .imm.u = immediate};
    builder->failed = builder->failed || !(encode(builder, &request, &part.effect) ||
                                           encode_as_evex(builder, request, &part.effect));
    if (!builder->failed && part.effect.memory != NO_OPERAND) {
        part.effect.addressing = builder->effect->addressing;
        part.effect.addressing.displacement += operands[part.effect.memory].half * PIECE_BYTES;
    }
    builder->failed = builder->failed || !list_push(&builder->lowering->parts, part);
}

static PartOperand current_piece(const Builder *builder, int number) {
    return piece(number, builder->half, builder->effect->vector_size);
}

static void add_plain(Builder *builder, ZydisMnemonic mnemonic, int target, int left, int right) {
    PartOperand operands[] = {current_piece(builder, target), current_piece(builder, left),
                              current_piece(builder, right)};
    add(builder, mnemonic, operands, COUNT_OF(operands), NO_IMMEDIATE);
}

// vpternlog has any function of three bits in a table. The rules for masks and for the sign bit
// know it best as the shortest formula, which is what the compiler made it from.
enum { ALWAYS = 0xff };

static const uint8_t TABLES[EXTENDED_OPERANDS] = {0xf0, 0xcc, 0xaa};

typedef struct {
    int operand, cost;
    uint8_t if_clear, if_set;
} Split;

static int operand_with(uint8_t table) {
    for (int i = 0; i < EXTENDED_OPERANDS; i++)
        if (table == TABLES[i])
            return i;
    return -1;
}

static Split best_split(uint8_t table);

static int cost_of(uint8_t table) {
    return table == 0 || table == ALWAYS || operand_with(table) >= 0 ? 0 : best_split(table).cost;
}

static int cost_of_split(uint8_t if_clear, uint8_t if_set) {
    if (if_clear == 0)
        return 1 + cost_of(if_set);
    if (if_set == 0 || if_set == ALWAYS || (if_set ^ if_clear) == ALWAYS)
        return 1 + cost_of(if_clear);
    return 3 + cost_of(if_clear) + cost_of(if_set);
}

static Split best_split(uint8_t table) {
    Split best = {.cost = INT_MAX};
    for (int i = 0; i < EXTENDED_OPERANDS; i++) {
        int distance = 4 >> i;
        uint8_t set = table & TABLES[i];
        uint8_t clear = table & ~TABLES[i];
        Split split = {i, 0, (uint8_t)(clear | clear << distance), set | set >> distance};
        split.cost =
            split.if_clear == split.if_set ? INT_MAX : cost_of_split(split.if_clear, split.if_set);
        best = split.cost < best.cost ? split : best;
    }
    return best;
}

// Returns the register that has the result: an operand, or `target`. Those after it are free.
static int compute_table(Builder *builder, uint8_t table, int target) {
    if (operand_with(table) >= 0)
        return RESULT + operand_with(table);
    if (table == 0 || table == ALWAYS) {
        add_plain(builder, table ? ZYDIS_MNEMONIC_VPCMPEQD : ZYDIS_MNEMONIC_VPXOR, target, target,
                  target);
        return target;
    }
    Split split = best_split(table);
    int operand = RESULT + split.operand;
    bool chooses = cost_of_split(split.if_clear, split.if_set) ==
                   3 + cost_of(split.if_clear) + cost_of(split.if_set);
    int rest = compute_table(builder, split.if_clear ? split.if_clear : split.if_set, target);
    add_plain(builder,
              split.if_clear == 0            ? ZYDIS_MNEMONIC_VPAND
              : chooses || split.if_set == 0 ? ZYDIS_MNEMONIC_VPANDN
              : split.if_set == ALWAYS       ? ZYDIS_MNEMONIC_VPOR
                                             : ZYDIS_MNEMONIC_VPXOR,
              target, operand, rest);
    if (chooses) {
        rest = compute_table(builder, split.if_set, target + 1);
        add_plain(builder, ZYDIS_MNEMONIC_VPAND, target + 1, operand, rest);
        add_plain(builder, ZYDIS_MNEMONIC_VPOR, target, target, target + 1);
    }
    return target;
}

static int immediate_of(const Builder *builder) {
    ZydisMnemonic mnemonic = builder->decoded.info.mnemonic;
    bool has_bit_for_each =
        mnemonic == ZYDIS_MNEMONIC_VSHUFPD || mnemonic == ZYDIS_MNEMONIC_VPERMILPD;
    return builder->effect->has_immediate
               ? (uint8_t)builder->effect->immediate >> (has_bit_for_each ? 4 * builder->half : 0)
               : NO_IMMEDIATE;
}

static PartOperand operand_of_part(const Builder *builder, int index) {
    const Effect *effect = builder->effect;
    const EffectOperand *operand = &effect->operands[index];
    bool is_spread = operand->kind == OPERAND_MEMORY && effect->broadcasts;
    int size = is_spread && effect->op == EFFECT_CONVERT    ? effect->lanes * operand->size
               : is_spread || operand->kind == OPERAND_MASK ? effect->vector_size
                                                            : operand_width(operand);
    // A narrower operand, such as the count of a shift, serves both pieces.
    int half = size == EXTENDED_BYTES ? builder->half : 0;
    bool is_staged = builder->lowering->is_staged;
    if (operand->kind != OPERAND_GENERAL && (is_staged || is_spread))
        return piece(RESULT + index, is_staged ? half : 0, size);
    PartOperand result = piece(operand->number, half, size);
    result.kind = operand->kind;
    return result;
}

static void lower_plainly(Builder *builder, ZydisMnemonic mnemonic) {
    PartOperand operands[EXTENDED_OPERANDS];
    for (int i = 0; i < builder->operand_count; i++)
        operands[i] = operand_of_part(builder, i);
    add(builder, mnemonic, operands, builder->operand_count, immediate_of(builder));
}

static bool changes_size(const Effect *effect) {
    return effect->op == EFFECT_CONVERT && effect->vector_size == EXTENDED_BYTES &&
           type_size(effect->type) != type_size(effect->source_type);
}

// Between elements of different sizes, of which the smaller fill at most one piece.
static void lower_conversion(Builder *builder, ZydisMnemonic mnemonic) {
    const Effect *effect = builder->effect;
    bool widens = type_size(effect->type) > type_size(effect->source_type);
    int half = builder->half;
    PartOperand low = piece(widens ? LEFT : RESULT, 0, PIECE_BYTES);
    PartOperand high = piece(widens ? LEFT : RESULT, 1, HALF_PIECE);
    int half_bytes = effect->lanes * (int)type_size(effect->source_type) / 2;
    if (widens && half == 1 && half_bytes == HALF_PIECE)
        add(builder, ZYDIS_MNEMONIC_VEXTRACTF128, (PartOperand[]){high, low}, 2, 1);
    else if (widens && half == 1)
        add(builder, ZYDIS_MNEMONIC_VPSRLDQ, (PartOperand[]){high, piece(LEFT, 0, HALF_PIECE)}, 2,
            half_bytes);
    PartOperand operands[] = {piece(RESULT, half, widens ? PIECE_BYTES : HALF_PIECE),
                              piece(LEFT, half, widens ? HALF_PIECE : PIECE_BYTES)};
    add(builder, mnemonic, operands, 2, immediate_of(builder));
    if (!widens && half == 0)
        add(builder, ZYDIS_MNEMONIC_VINSERTF128, (PartOperand[]){low, low, high}, 3, 1);
}

static ZydisMnemonic by_size(const Builder *builder, const ZydisMnemonic mnemonics[4]) {
    return mnemonics[__builtin_ctzll(type_size(builder->effect->type))];
}

static const ZydisMnemonic EQUALS[] = {ZYDIS_MNEMONIC_VPCMPEQB, ZYDIS_MNEMONIC_VPCMPEQW,
                                       ZYDIS_MNEMONIC_VPCMPEQD, ZYDIS_MNEMONIC_VPCMPEQQ};
static const ZydisMnemonic EXCEEDS[] = {ZYDIS_MNEMONIC_VPCMPGTB, ZYDIS_MNEMONIC_VPCMPGTW,
                                        ZYDIS_MNEMONIC_VPCMPGTD, ZYDIS_MNEMONIC_VPCMPGTQ};
static const ZydisMnemonic UNSIGNED_MINIMA[] = {ZYDIS_MNEMONIC_VPMINUB, ZYDIS_MNEMONIC_VPMINUW,
                                                ZYDIS_MNEMONIC_VPMINUD, ZYDIS_MNEMONIC_VPMINUQ};

// Each relation is one of never, equal, less and greater, or the opposite of one.
static void lower_integer_comparison(Builder *builder) {
    bool inverts = __builtin_popcount(builder->effect->relation) > 1;
    int test = builder->effect->relation ^ (inverts ? WHEN_LESS | WHEN_EQUAL | WHEN_GREATER : 0);
    int larger = test == WHEN_LESS ? RIGHT : LEFT;
    if (test == WHEN_EQUAL) {
        add_plain(builder, by_size(builder, EQUALS), RESULT, LEFT, RIGHT);
    } else if (test == 0) {
        add_plain(builder, ZYDIS_MNEMONIC_VPXOR, RESULT, RESULT, RESULT);
    } else if (TYPE_INFO[builder->effect->type].kind == NUMBER_UNSIGNED) {
        add_plain(builder, by_size(builder, UNSIGNED_MINIMA), RESULT, LEFT, RIGHT);
        add_plain(builder, by_size(builder, EQUALS), RESULT, RESULT, larger);
        inverts = !inverts;
    } else {
        add_plain(builder, by_size(builder, EXCEEDS), RESULT, larger, LEFT + RIGHT - larger);
    }
    builder->lowering->inverts = inverts;
}

static void lower_to_mask(Builder *builder, ZydisMnemonic mnemonic) {
    const Effect *effect = builder->effect;
    if (effect->op == EFFECT_SIGNS && effect->type == TYPE_INT64) {
        // As a test of the whole integer, which may be an id.
        add_plain(builder, ZYDIS_MNEMONIC_VPXOR, RIGHT, RIGHT, RIGHT);
        add_plain(builder, ZYDIS_MNEMONIC_VPCMPGTQ, RESULT, RIGHT, LEFT);
    } else if (effect->op == EFFECT_SIGNS) {
        lower_plainly(builder, ZYDIS_MNEMONIC_VMOVAPS);
    } else if (effect->op == EFFECT_TEST) {
        add_plain(builder, ZYDIS_MNEMONIC_VPXOR, FIRST_SCRATCH, FIRST_SCRATCH, FIRST_SCRATCH);
        if (!operand_is_register(&effect->operands[2], OPERAND_VECTOR, effect->operands[1].number))
            add_plain(builder, ZYDIS_MNEMONIC_VPAND, LEFT, LEFT, RIGHT);
        add_plain(builder, by_size(builder, EQUALS), RESULT, LEFT, FIRST_SCRATCH);
        builder->lowering->inverts = effect->relation != WHEN_EQUAL;
    } else if (effect->op == EFFECT_COMPARE && type_is_integer(effect->type)) {
        lower_integer_comparison(builder);
    } else {
        lower_plainly(builder, mnemonic);
    }
}

static void lower_truth_table(Builder *builder) {
    int result = compute_table(builder, (uint8_t)builder->effect->immediate, FIRST_SCRATCH);
    PartOperand operands[] = {current_piece(builder, RESULT), current_piece(builder, result)};
    add(builder, ZYDIS_MNEMONIC_VMOVAPS, operands, COUNT_OF(operands), NO_IMMEDIATE);
}

static void lower_piece(Builder *builder) {
    const Effect *effect = builder->effect;
    ZydisMnemonic mnemonic = builder->decoded.info.mnemonic;
    if (effect->operands[0].kind == OPERAND_MASK)
        lower_to_mask(builder, mnemonic);
    else if (effect->op == EFFECT_SPREAD_MASK)
        add_plain(builder, ZYDIS_MNEMONIC_VPCMPEQD, RESULT, RESULT, RESULT);
    else if (effect->op == EFFECT_TRUTH_TABLE)
        lower_truth_table(builder);
    else if (changes_size(effect))
        lower_conversion(builder, mnemonic);
    else
        lower_plainly(builder, mnemonic);
}

static bool rounds_otherwise(const Builder *builder) {
    ZydisRoundingMode rounding = builder->decoded.info.avx.rounding.mode;
    return rounding != ZYDIS_ROUNDING_MODE_INVALID && rounding != ZYDIS_ROUNDING_MODE_RN;
}

// Parts could be encoded for these, but would not add up to the whole.
static bool has_no_parts(const Builder *builder) {
    const Effect *effect = builder->effect;
    ZydisMnemonic mnemonic = builder->decoded.info.mnemonic;
    bool crosses_pieces = mnemonic == ZYDIS_MNEMONIC_VPERMD || mnemonic == ZYDIS_MNEMONIC_VPERMQ ||
                          mnemonic == ZYDIS_MNEMONIC_VPERMPS || mnemonic == ZYDIS_MNEMONIC_VPERMPD;
    return (crosses_pieces && effect->vector_size == EXTENDED_BYTES) ||
           (type_is_integer(effect->type) && rounds_otherwise(builder)) ||
           (changes_size(effect) && type_size(effect->source_type) > 2 * type_size(effect->type));
}

static bool needs_staging(const Effect *effect) {
    return effect->is_masked || effect->operands[0].kind == OPERAND_MASK ||
           effect->operands[1].kind == OPERAND_MASK || changes_size(effect) ||
           effect->op == EFFECT_TRUTH_TABLE || (effect->broadcasts && effect->op == EFFECT_CONVERT);
}

static void spread_operand(Builder *builder) {
    int8_t index = builder->effect->memory;
    uint8_t size = (uint8_t)builder->effect->operands[index].size;
    PartOperand operands[] = {piece(RESULT + index, 0, PIECE_BYTES),
                              {.kind = OPERAND_MEMORY, .size = size}};
    add(builder, size == 4 ? ZYDIS_MNEMONIC_VBROADCASTSS : ZYDIS_MNEMONIC_VBROADCASTSD, operands,
        COUNT_OF(operands), NO_IMMEDIATE);
}

bool lowering_make(const Effect *effect, Lowering *lowering) {
    Builder builder = {effect, .lowering = lowering,
                       .operand_count = effect->named_count - effect->has_immediate};
    *lowering = (Lowering){0};
    if (!decode_effect(effect, &builder.decoded) || has_no_parts(&builder))
        return false;
    lowering->is_approximate = effect->is_estimate || rounds_otherwise(&builder);
    lowering->is_staged = lowering->is_approximate || needs_staging(effect);
    if (effect->broadcasts && !lowering->is_staged)
        spread_operand(&builder);
    // The upper piece comes first, because both may read the lower piece of the target.
    for (builder.half = effect->vector_size == EXTENDED_BYTES; builder.half >= 0; builder.half--)
        lower_piece(&builder);
    if (builder.failed) {
        list_free(&lowering->parts);
        *lowering = (Lowering){0};
    }
    return !builder.failed;
}
