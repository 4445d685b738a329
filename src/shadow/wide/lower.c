// Says which VEX instructions do on one piece what an AVX-512 instruction does on all.
#include "shadow/wide/parts.h"

enum { LEFT = RESULT + 1, RIGHT };

static ZydisMnemonic vex_mnemonic(ZydisMnemonic mnemonic) {
    switch (mnemonic) {
    case ZYDIS_MNEMONIC_VMOVDQA32:
    case ZYDIS_MNEMONIC_VMOVDQA64:
    case ZYDIS_MNEMONIC_VMOVDQU8:
    case ZYDIS_MNEMONIC_VMOVDQU16:
    case ZYDIS_MNEMONIC_VMOVDQU32:
    case ZYDIS_MNEMONIC_VMOVDQU64: return ZYDIS_MNEMONIC_VMOVDQU;
    case ZYDIS_MNEMONIC_VPANDD:
    case ZYDIS_MNEMONIC_VPANDQ: return ZYDIS_MNEMONIC_VPAND;
    case ZYDIS_MNEMONIC_VPANDND:
    case ZYDIS_MNEMONIC_VPANDNQ: return ZYDIS_MNEMONIC_VPANDN;
    case ZYDIS_MNEMONIC_VPORD:
    case ZYDIS_MNEMONIC_VPORQ: return ZYDIS_MNEMONIC_VPOR;
    case ZYDIS_MNEMONIC_VPXORD:
    case ZYDIS_MNEMONIC_VPXORQ: return ZYDIS_MNEMONIC_VPXOR;
    case ZYDIS_MNEMONIC_VRNDSCALEPS: return ZYDIS_MNEMONIC_VROUNDPS;
    case ZYDIS_MNEMONIC_VRNDSCALEPD: return ZYDIS_MNEMONIC_VROUNDPD;
    case ZYDIS_MNEMONIC_VRNDSCALESS: return ZYDIS_MNEMONIC_VROUNDSS;
    case ZYDIS_MNEMONIC_VRNDSCALESD: return ZYDIS_MNEMONIC_VROUNDSD;
    case ZYDIS_MNEMONIC_VRCP14PS: return ZYDIS_MNEMONIC_VRCPPS;
    case ZYDIS_MNEMONIC_VRCP14SS: return ZYDIS_MNEMONIC_VRCPSS;
    case ZYDIS_MNEMONIC_VRSQRT14PS: return ZYDIS_MNEMONIC_VRSQRTPS;
    case ZYDIS_MNEMONIC_VRSQRT14SS: return ZYDIS_MNEMONIC_VRSQRTSS;
    default: return mnemonic;
    }
}

static bool rounds_otherwise(const Decoded *decoded) {
    ZydisRoundingMode rounding = decoded->info.avx.rounding.mode;
    return rounding != ZYDIS_ROUNDING_MODE_INVALID && rounding != ZYDIS_ROUNDING_MODE_RN;
}

static bool has_no_parts(const WideForm *wide, const Decoded *decoded) {
    bool gives_integers = strstr(wide->name, "2dq") || strstr(wide->name, "2si");
    bool crosses_pieces = wide->size == WIDE_BYTES && text_starts_with(wide->name, "perm") &&
                          !text_starts_with(wide->name, "permil");
    return crosses_pieces || (gives_integers && rounds_otherwise(decoded)) ||
           (text_starts_with(wide->name, "rndscale") && wide->immediate >> 4 != 0);
}

static int immediate_of(const Lowering *lowering) {
    const WideForm *wide = lowering->wide;
    bool has_bit_for_each =
        strcmp(wide->name, "shufpd") == 0 || strcmp(wide->name, "permilpd") == 0;
    return wide->has_immediate ? wide->immediate >> (has_bit_for_each ? 4 * lowering->half : 0)
                               : NO_IMMEDIATE;
}

static PartOperand operand_of_part(const Lowering *lowering, int index) {
    const WideForm *wide = lowering->wide;
    const WideOperand *operand = &wide->operands[index];
    bool is_spread = operand->kind == WIDE_MEMORY && wide->broadcasts;
    int size = is_spread || operand->kind == WIDE_MASK ? wide->size : operand->size;
    if (is_spread && text_starts_with(wide->name, "cvt"))
        size = wide->element_count * operand->size;
    // A narrower operand, such as the count of a shift, serves both pieces.
    int half = size == WIDE_BYTES ? lowering->half : 0;
    if (operand->kind == WIDE_GENERAL)
        return (PartOperand){.kind = WIDE_GENERAL, .reg = operand->reg};
    if (wide->is_staged || is_spread)
        return part_register(RESULT + index, wide->is_staged ? half : 0, size);
    PartOperand result = part_register(operand->number, half, size);
    result.kind = operand->kind;
    result.offset = half * PIECE_BYTES;
    return result;
}

static void lower_plainly(Lowering *lowering, ZydisMnemonic mnemonic) {
    PartOperand operands[WIDE_OPERANDS];
    for (int i = 0; i < lowering->wide->operand_count; i++)
        operands[i] = operand_of_part(lowering, i);
    part_add(lowering, mnemonic, operands, lowering->wide->operand_count, immediate_of(lowering));
}

// Between elements of different sizes, of which the smaller fill at most one piece.
static void lower_conversion(Lowering *lowering, ZydisMnemonic mnemonic) {
    const WideForm *wide = lowering->wide;
    bool widens = wide->operands[0].size == WIDE_BYTES;
    int half = lowering->half;
    PartOperand low = part_register(widens ? LEFT : RESULT, 0, PIECE_BYTES);
    PartOperand high = part_register(widens ? LEFT : RESULT, 1, HALF_BYTES);
    int half_bytes = wide->element_count * wide->operands[1].element_size / 2;
    if (widens && half == 1 && half_bytes == HALF_BYTES)
        part_add(lowering, ZYDIS_MNEMONIC_VEXTRACTF128, (PartOperand[]){high, low}, 2, 1);
    else if (widens && half == 1)
        part_add(lowering, ZYDIS_MNEMONIC_VPSRLDQ,
                 (PartOperand[]){high, part_register(LEFT, 0, HALF_BYTES)}, 2, half_bytes);
    PartOperand operands[] = {part_register(RESULT, half, widens ? PIECE_BYTES : HALF_BYTES),
                              part_register(LEFT, half, widens ? HALF_BYTES : PIECE_BYTES)};
    part_add(lowering, mnemonic, operands, 2, immediate_of(lowering));
    if (!widens && half == 0)
        part_add(lowering, ZYDIS_MNEMONIC_VINSERTF128, (PartOperand[]){low, low, high}, 3, 1);
}

static ZydisMnemonic by_size(const WideForm *wide, const ZydisMnemonic mnemonics[4]) {
    return mnemonics[__builtin_ctz(wide->element_size)];
}

static const ZydisMnemonic EQUALS[] = {ZYDIS_MNEMONIC_VPCMPEQB, ZYDIS_MNEMONIC_VPCMPEQW,
                                       ZYDIS_MNEMONIC_VPCMPEQD, ZYDIS_MNEMONIC_VPCMPEQQ};
static const ZydisMnemonic EXCEEDS[] = {ZYDIS_MNEMONIC_VPCMPGTB, ZYDIS_MNEMONIC_VPCMPGTW,
                                        ZYDIS_MNEMONIC_VPCMPGTD, ZYDIS_MNEMONIC_VPCMPGTQ};
static const ZydisMnemonic UNSIGNED_MINIMA[] = {ZYDIS_MNEMONIC_VPMINUB, ZYDIS_MNEMONIC_VPMINUW,
                                                ZYDIS_MNEMONIC_VPMINUD, ZYDIS_MNEMONIC_INVALID};

static void lower_integer_comparison(Lowering *lowering) {
    enum { EQUAL, LESS, NOT_GREATER, NEVER, NEGATED };
    WideForm *wide = lowering->wide;
    int test = wide->immediate % NEGATED;
    int larger = test == LESS ? RIGHT : LEFT;
    int smaller = test == LESS ? LEFT : RIGHT;
    wide->inverts = wide->immediate & NEGATED;
    if (test == EQUAL) {
        part_add_plain(lowering, by_size(wide, EQUALS), RESULT, LEFT, RIGHT);
    } else if (test == NEVER) {
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPXOR, RESULT, RESULT, RESULT);
    } else if (text_starts_with(wide->name, "pcmpu")) {
        part_add_plain(lowering, by_size(wide, UNSIGNED_MINIMA), RESULT, LEFT, RIGHT);
        part_add_plain(lowering, by_size(wide, EQUALS), RESULT, RESULT, larger);
        wide->inverts ^= test == LESS;
    } else {
        part_add_plain(lowering, by_size(wide, EXCEEDS), RESULT, larger, smaller);
        wide->inverts ^= test == NOT_GREATER;
    }
}

// The parts leave the lanes of the mask in the signs of RESULT's elements.
static void lower_to_mask(Lowering *lowering, ZydisMnemonic mnemonic) {
    WideForm *wide = lowering->wide;
    if (strcmp(wide->name, "pmovq2m") == 0) {
        // As a test of the whole integer, which may be an id.
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPXOR, RIGHT, RIGHT, RIGHT);
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPCMPGTQ, RESULT, RIGHT, LEFT);
    } else if (text_starts_with(wide->name, "pmov")) {
        lower_plainly(lowering, ZYDIS_MNEMONIC_VMOVAPS);
    } else if (text_starts_with(wide->name, "ptest")) {
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPXOR, FIRST_SCRATCH, FIRST_SCRATCH, FIRST_SCRATCH);
        bool tests_itself = wide->operands[1].reg == wide->operands[2].reg;
        if (!tests_itself)
            part_add_plain(lowering, ZYDIS_MNEMONIC_VPAND, LEFT, LEFT, RIGHT);
        part_add_plain(lowering, by_size(wide, EQUALS), RESULT, LEFT, FIRST_SCRATCH);
        wide->inverts = !text_starts_with(wide->name, "ptestn");
    } else if (text_starts_with(wide->name, "pcmp") && wide->has_immediate) {
        lower_integer_comparison(lowering);
    } else {
        lower_plainly(lowering, mnemonic);
    }
}

static void lower_long_extreme(Lowering *lowering, bool is_maximum) {
    int size = lowering->wide->size;
    int half = lowering->half;
    part_add_plain(lowering, ZYDIS_MNEMONIC_VPCMPGTQ, RESULT, is_maximum ? RIGHT : LEFT,
                   is_maximum ? LEFT : RIGHT);
    PartOperand operands[] = {part_register(RESULT, half, size), part_register(LEFT, half, size),
                              part_register(RIGHT, half, size), part_register(RESULT, half, size)};
    part_add(lowering, ZYDIS_MNEMONIC_VBLENDVPD, operands, COUNT_OF(operands), NO_IMMEDIATE);
}

static void shift_by_word(Lowering *lowering, ZydisMnemonic mnemonic, int target, int source) {
    PartOperand operands[] = {part_register(target, lowering->half, lowering->wide->size),
                              part_register(source, lowering->half, lowering->wide->size)};
    part_add(lowering, mnemonic, operands, COUNT_OF(operands), 32);
}

// From the products of the halves, as compilers do it for AVX2.
static void lower_long_product(Lowering *lowering) {
    for (int i = 0; i < 2; i++) {
        shift_by_word(lowering, ZYDIS_MNEMONIC_VPSRLQ, FIRST_SCRATCH + i, LEFT + i);
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPMULUDQ, FIRST_SCRATCH + i, FIRST_SCRATCH + i,
                       RIGHT - i);
    }
    part_add_plain(lowering, ZYDIS_MNEMONIC_VPADDQ, FIRST_SCRATCH, FIRST_SCRATCH,
                   FIRST_SCRATCH + 1);
    shift_by_word(lowering, ZYDIS_MNEMONIC_VPSLLQ, FIRST_SCRATCH, FIRST_SCRATCH);
    part_add_plain(lowering, ZYDIS_MNEMONIC_VPMULUDQ, RESULT, LEFT, RIGHT);
    part_add_plain(lowering, ZYDIS_MNEMONIC_VPADDQ, RESULT, RESULT, FIRST_SCRATCH);
}

static bool changes_size(const WideForm *wide) {
    if (wide->size != WIDE_BYTES || wide->operand_count != 2 ||
        (!text_starts_with(wide->name, "cvt") && !text_starts_with(wide->name, "pmov")))
        return false;
    return wide->operands[1].kind != WIDE_MASK &&
           wide->operands[0].element_size != wide->operands[1].element_size;
}

static bool needs_staging(const WideForm *wide) {
    return wide->is_masked || wide->operands[0].kind == WIDE_MASK ||
           wide->operands[1].kind == WIDE_MASK || wide->is_estimated || changes_size(wide) ||
           text_starts_with(wide->name, "pternlog") || strcmp(wide->name, "pmaxsq") == 0 ||
           strcmp(wide->name, "pminsq") == 0 || strcmp(wide->name, "pmullq") == 0 ||
           (wide->broadcasts && text_starts_with(wide->name, "cvt"));
}

static void lower_piece(Lowering *lowering, ZydisMnemonic mnemonic) {
    WideForm *wide = lowering->wide;
    if (wide->operands[0].kind == WIDE_MASK) {
        lower_to_mask(lowering, mnemonic);
    } else if (text_starts_with(wide->name, "pmovm2")) {
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPCMPEQD, RESULT, RESULT, RESULT);
    } else if (text_starts_with(wide->name, "pternlog")) {
        lower_ternary(lowering);
    } else if (mnemonic == ZYDIS_MNEMONIC_VPMAXSQ || mnemonic == ZYDIS_MNEMONIC_VPMINSQ) {
        lower_long_extreme(lowering, mnemonic == ZYDIS_MNEMONIC_VPMAXSQ);
    } else if (mnemonic == ZYDIS_MNEMONIC_VPMULLQ) {
        lower_long_product(lowering);
    } else if (changes_size(wide)) {
        lower_conversion(lowering, mnemonic);
    } else {
        lower_plainly(lowering, mnemonic);
    }
}

static void spread_operand(Lowering *lowering) {
    int last = lowering->wide->operand_count - 1;
    uint8_t size = lowering->wide->operands[last].size;
    PartOperand operands[] = {part_register(RESULT + last, 0, PIECE_BYTES),
                              {.kind = WIDE_MEMORY, .size = size}};
    part_add(lowering, size == 4 ? ZYDIS_MNEMONIC_VBROADCASTSS : ZYDIS_MNEMONIC_VBROADCASTSD,
             operands, COUNT_OF(operands), NO_IMMEDIATE);
}

bool wide_lower(Machine *machine, const Instruction *instruction, const Decoded *decoded) {
    WideForm *wide = instruction->wide;
    Lowering lowering = {machine, instruction, wide, .failed = has_no_parts(wide, decoded)};
    ZydisMnemonic mnemonic = vex_mnemonic(decoded->info.mnemonic);
    if (strstr(ZydisISASetGetString(decoded->info.meta.isa_set), "SCALAR"))
        wide->size = HALF_BYTES;
    wide->is_estimated = strstr(wide->name, "14") || rounds_otherwise(decoded);
    wide->is_staged = needs_staging(wide);
    if (wide->broadcasts && !wide->is_staged)
        spread_operand(&lowering);
    // The upper piece comes first, because both may read the lower piece of the target.
    for (lowering.half = wide->size == WIDE_BYTES; lowering.half >= 0; lowering.half--)
        lower_piece(&lowering, mnemonic);
    if (text_starts_with(wide->name, "pmovm2")) {
        wide->mask = wide->operands[1].number;
        wide->is_masked = true;
        wide->zeroes = true;
    }
    for (; lowering.failed && wide->parts.count > 0; wide->parts.count--)
        instruction_free(list_last(&wide->parts));
    wide->inverts &= !lowering.failed;
    wide->is_estimated &= !lowering.failed;
    return !lowering.failed;
}
