// Makes an Effect of a decoded instruction and its row of the table.
#include <string.h>

#include "isa/x86/decode.h"
#include "isa/x86/table.h"
#include "support/bits.h"

// movsd and cmpsd each name a string instruction as well as a scalar one.
static Row find_row(const ZydisDecodedInstruction *info) {
    if (info->meta.category == ZYDIS_CATEGORY_STRINGOP && ROWS[info->mnemonic].is_scalar)
        return info->mnemonic == ZYDIS_MNEMONIC_MOVSD
                   ? (Row){.op = EFFECT_COPY_BLOCK, .type = TYPE_UINT32}
                   : (Row){0};
    return ROWS[info->mnemonic];
}

static uint8_t register_number(ZydisRegister reg) {
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64 ? (uint8_t)ZydisRegisterGetId(whole)
                                                                : UNUSED_REGISTER;
}

static void describe_addressing(const ZydisDecodedOperandMem *memory, Effect *effect) {
    bool has_segment = memory->type != ZYDIS_MEMOP_TYPE_AGEN;
    Addressing *to = &effect->addressing;
    to->base = register_number(memory->base);
    to->index = memory->type == ZYDIS_MEMOP_TYPE_VSIB ? (uint8_t)ZydisRegisterGetId(memory->index)
                                                      : register_number(memory->index);
    to->shift = memory->scale ? (uint8_t)__builtin_ctz(memory->scale) : 0;
    to->is_relative = memory->base == ZYDIS_REGISTER_RIP;
    to->displacement = memory->disp.value + (to->is_relative ? (int64_t)effect_end(effect) : 0);
    to->segment = has_segment && memory->segment == ZYDIS_REGISTER_FS   ? 1
                  : has_segment && memory->segment == ZYDIS_REGISTER_GS ? 2
                                                                        : 0;
}

static void describe_register(ZydisRegister reg, EffectOperand *operand) {
    ZydisRegisterClass class = ZydisRegisterGetClass(reg);
    bool is_vector =
        class == ZYDIS_REGCLASS_XMM || class == ZYDIS_REGCLASS_YMM || class == ZYDIS_REGCLASS_ZMM;
    operand->number = is_vector || class == ZYDIS_REGCLASS_MASK ? (uint8_t)ZydisRegisterGetId(reg)
                                                                : register_number(reg);
    operand->kind = is_vector                            ? OPERAND_VECTOR
                    : class == ZYDIS_REGCLASS_MASK       ? OPERAND_MASK
                    : operand->number != UNUSED_REGISTER ? OPERAND_GENERAL
                                                         : OPERAND_OTHER;
    operand->register_size =
        (uint8_t)(ZydisRegisterClassGetWidth(ZYDIS_MACHINE_MODE_LONG_64, class) / 8);
    operand->offset = reg >= ZYDIS_REGISTER_AH && reg <= ZYDIS_REGISTER_BH;
}

static EffectOperand describe_operand(const ZydisDecodedOperand *given) {
    EffectOperand operand = {.kind = OPERAND_OTHER,
                             .size = given->size / 8,
                             .element_size = (uint8_t)(given->element_size / 8),
                             .number = UNUSED_REGISTER,
                             .is_float = given->element_type == ZYDIS_ELEMENT_TYPE_FLOAT32 ||
                                         given->element_type == ZYDIS_ELEMENT_TYPE_FLOAT64,
                             .reads = given->actions & ZYDIS_OPERAND_ACTION_MASK_READ,
                             .writes = given->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE,
                             .may_keep = given->actions & ZYDIS_OPERAND_ACTION_CONDWRITE};
    if (given->type == ZYDIS_OPERAND_TYPE_REGISTER) {
        describe_register(given->reg.value, &operand);
    } else if (given->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        operand.kind = OPERAND_MEMORY;
        if (given->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN)
            operand.number = register_number(given->mem.base);
    } else if (given->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        operand.kind = OPERAND_IMMEDIATE;
        operand.reads = false;
    }
    return operand;
}

static bool is_flags_or_counter(const ZydisDecodedOperand *operand) {
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
           (ZydisRegisterGetClass(operand->reg.value) == ZYDIS_REGCLASS_FLAGS ||
            ZydisRegisterGetClass(operand->reg.value) == ZYDIS_REGCLASS_IP);
}

static void describe_operands(const Decoded *decoded, Effect *effect) {
    const ZydisDecodedInstruction *info = &decoded->info;
    for (int i = 0; i < info->operand_count && effect->operand_count < MAX_EFFECT_OPERANDS; i++) {
        const ZydisDecodedOperand *given = &decoded->operands[i];
        bool is_named = i < info->operand_count_visible;
        if (!is_named && is_flags_or_counter(given))
            continue;
        EffectOperand operand = describe_operand(given);
        if (given->encoding == ZYDIS_OPERAND_ENCODING_MASK) {
            effect->mask = operand;
            continue;
        }
        if (operand.kind == OPERAND_MEMORY && is_named) {
            effect->memory = (int8_t)effect->operand_count;
            describe_addressing(&given->mem, effect);
        } else if (operand.kind == OPERAND_IMMEDIATE) {
            effect->has_immediate = true;
            effect->immediate = given->imm.value.s;
        } else if (operand.kind == OPERAND_VECTOR && operand.register_size > effect->vector_size) {
            effect->vector_size = operand.register_size;
        }
        // The decoder gives the size of the part that is read, which is not the low part here.
        if (effect->takes_upper_half && operand.kind == OPERAND_VECTOR)
            operand.size = operand.register_size;
        // MMX shares its mnemonics with SSE.
        effect->is_irregular |= is_named && operand.kind == OPERAND_OTHER;
        effect->operands[effect->operand_count++] = operand;
        effect->named_count += is_named;
    }
}

static int source_count_of(EffectOp op) {
    switch (op) {
    case EFFECT_MOVE:
    case EFFECT_PERMUTE:
    case EFFECT_COMPRESS ... EFFECT_SCATTER:
    case EFFECT_SQUARE_ROOT ... EFFECT_CONVERT:
    case EFFECT_NOT:
    case EFFECT_SIGNS:
    case EFFECT_SPREAD_MASK:
    case EFFECT_FIND_BIT:
    case EFFECT_PUSH: return 1;
    case EFFECT_UNKNOWN:
    case EFFECT_EXCHANGE_IF:
    case EFFECT_SET_IF:
    case EFFECT_ADDRESS:
    case EFFECT_POP ... EFFECT_LANDING_PAD: return 0;
    default: return 2;
    }
}

// The sources are the last named operands, whether the first is also one of them, as under SSE, or
// stands alone, as under VEX.
static void find_last_sources(const Row *row, Effect *effect) {
    bool takes_immediate =
        effect->vector_size == 0 || effect_is_shift(effect) || effect->op == EFFECT_ROTATE;
    int end = row->immediate == IMMEDIATE_IS_ONE ? effect->operand_count : effect->named_count;
    int wanted = source_count_of(effect->op);
    for (int i = end - 1; i >= 0 && effect->source_count < wanted; i--) {
        const EffectOperand *operand = &effect->operands[i];
        // A shuffle into memory has no second source, but one that fills part of a register does.
        bool is_only_target = i == 0 && effect->op == EFFECT_SHUFFLE && !operand->reads &&
                              (operand->kind != OPERAND_VECTOR || operand->size >= 16);
        if (i == effect->selector || is_only_target ||
            (operand->kind == OPERAND_IMMEDIATE && !takes_immediate))
            continue;
        memmove(effect->sources + 1, effect->sources, 2);
        effect->sources[0] = (int8_t)i;
        effect->source_count++;
    }
}

static void set_sources(Effect *effect, int order) {
    for (int place = 100; place > 0; place /= 10)
        if (order >= place)
            effect->sources[effect->source_count++] = (int8_t)(order / place % 10 - 1);
}

static void find_roles(const Row *row, Effect *effect) {
    int last = effect->operand_count - 1;
    if (effect->op == EFFECT_PERMUTE && effect->has_immediate)
        effect->op = EFFECT_SHUFFLE;
    else if (row->selector == LAST_OPERAND || (effect->op == EFFECT_GATHER && !effect->is_masked))
        effect->selector = (int8_t)last;
    else
        effect->selector = (int8_t)(row->selector - 1);
    effect->target = effect->operands[0].writes ? 0 : NO_OPERAND;
    // These name one operand and imply rax and rdx; on bytes, ax takes both results.
    bool has_two_results = effect->op == EFFECT_MULTIPLY || effect->op == EFFECT_DIVIDE;
    if (has_two_results && effect->named_count == 1) {
        bool is_on_bytes = effect->operands[0].size == 1;
        set_sources(effect, effect->op == EFFECT_MULTIPLY ? 12 : is_on_bytes ? 21 : 213);
        effect->target = (int8_t)(is_on_bytes ? last : 1);
        effect->second_target = is_on_bytes ? NO_OPERAND : 2;
    } else if (effect->op == EFFECT_COPY_BLOCK || effect->op == EFFECT_FILL_BLOCK) {
        set_sources(effect, !effect->repeats ? 2 : effect->op == EFFECT_COPY_BLOCK ? 23 : 24);
    } else if (row->order) {
        set_sources(effect, row->order);
        if (has_two_results) {
            effect->target = 1;
            effect->second_target = 0;
        }
    } else {
        find_last_sources(row, effect);
    }
    if (effect->is_scalar && effect->target == 0 && effect->operands[0].kind == OPERAND_VECTOR) {
        bool has_own = effect->named_count - effect->has_immediate == 3 && !row->order;
        bool loads = effect->op == EFFECT_MOVE && effect->memory != NO_OPERAND;
        effect->kept = (int8_t)(loads ? NO_OPERAND : has_own);
    }
}

static ElementType sized_type(int type, const EffectOperand *operand) {
    if (type < (int)TYPE_COUNT)
        return (ElementType)type;
    int log = operand->size >= 8 ? 3 : operand->size / 2;
    return (type == TYPE_SIGNED ? TYPE_INT8 : TYPE_UINT8) + log;
}

// Whether a shuffle of narrow elements moves them in whole words, by the choice of its immediate.
static bool keeps_words_together(const Row *row, int64_t immediate) {
    return (row->immediate == IMMEDIATE_BYTE_COUNT && immediate % 4 == 0) ||
           (row->immediate == IMMEDIATE_BIT_PER_LANE && !((immediate ^ immediate >> 1) & 0x55));
}

static void find_types(const Row *row, Effect *effect) {
    effect->type = sized_type(row->type, &effect->operands[0]);
    // Only a mask tells apart the narrow elements of a move.
    bool moves_all = effect->op == EFFECT_MOVE && effect->vector_size > 0;
    if (!effect->is_masked && type_size(effect->type) < 4 &&
        (moves_all || keeps_words_together(row, effect->immediate)))
        effect->type = TYPE_UINT32;
    effect->source_type =
        row->from || effect->op == EFFECT_CONVERT
            ? sized_type(row->from ? row->from - 1 : row->type, effect_source(effect, 0))
            : effect->type;
    effect->second_type = row->second ? (ElementType)(row->second - 1) : effect->source_type;
    if (effect->op == EFFECT_GATHER || effect->op == EFFECT_SCATTER)
        effect->addressing.index_size = (uint8_t)type_size(effect->second_type);
}

// A mask must be applied to the right lanes even where the table has no row.
static void guess_types(const ZydisDecodedInstruction *info, Effect *effect) {
    uint8_t size = effect->operands[effect->operands[0].kind == OPERAND_MASK].element_size;
    effect->type = effect->source_type = effect->second_type =
        sized_type(TYPE_UNSIGNED, &(EffectOperand){.size = size == 0 || size > 8 ? 4 : size});
    effect->is_scalar =
        effect->uses_extended_state && strstr(ZydisISASetGetString(info->meta.isa_set), "SCALAR");
}

static void count_lanes(const ZydisDecodedInstruction *info, Effect *effect) {
    const EffectOperand *first = &effect->operands[0];
    if (!effect->is_scalar && (info->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX ||
                               (effect->clears_upper && effect->vector_size > 0)))
        effect->vector_size = (uint8_t)(info->avx.vector_length / 8);
    int64_t size = (int64_t)type_size(effect->type);
    int64_t widest = max_of(max_of(size, effect->addressing.index_size),
                            effect->op == EFFECT_CONVERT ? type_size(effect->source_type) : 0);
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every type has a size
    int64_t lanes = effect->is_scalar ? 1 : effect->vector_size / widest;
    if (effect->op == EFFECT_SHUFFLE || effect->op == EFFECT_MOVE)
        lanes = min_of(lanes, operand_width(first) / size);
    effect->lanes = (uint8_t)max_of(lanes, 1);
}

static uint8_t relation_of(const Effect *effect, unsigned predicate) {
    enum { L = WHEN_LESS, E = WHEN_EQUAL, G = WHEN_GREATER, U = WHEN_UNORDERED };
    static const uint8_t RELATIONS[] = {E, L, L | E, U, L | G | U, E | G | U, G | U, L | E | G};
    uint8_t relation = RELATIONS[predicate % 8];
    if (!type_is_float(effect->type))
        return relation & ~U;
    // VEX added eight more, which differ from the first in what they make of NaNs.
    return effect->clears_upper && (predicate & 8) ? relation ^ U : relation;
}

static void read_modifiers(const Decoded *decoded, const Row *row, Effect *effect) {
    enum { USES_CURRENT_ROUNDING = 4 };
    unsigned immediate = (uint8_t)effect->immediate;
    ZydisRoundingMode given = decoded->info.avx.rounding.mode;
    if (given != ZYDIS_ROUNDING_MODE_INVALID)
        effect->rounding = (Rounding)(given - ZYDIS_ROUNDING_MODE_RN);
    if (row->immediate == IMMEDIATE_RELATION)
        effect->relation = relation_of(effect, immediate);
    bool is_scaled = row->immediate == IMMEDIATE_SCALED_ROUNDING;
    if ((is_scaled || row->immediate == IMMEDIATE_ROUNDING) && !(immediate & USES_CURRENT_ROUNDING))
        effect->rounding = (Rounding)(immediate % 4);
    if (is_scaled && immediate >> 4 != 0)
        effect->op = EFFECT_UNKNOWN;
}

static bool mask_guards_memory(const ZydisDecodedInstruction *info) {
    switch (info->meta.exception_class) {
    case ZYDIS_EXCEPTION_CLASS_E1:
    case ZYDIS_EXCEPTION_CLASS_E2:
    case ZYDIS_EXCEPTION_CLASS_E3:
    case ZYDIS_EXCEPTION_CLASS_E4:
    case ZYDIS_EXCEPTION_CLASS_E5:
    case ZYDIS_EXCEPTION_CLASS_E6:
    case ZYDIS_EXCEPTION_CLASS_E10:
    case ZYDIS_EXCEPTION_CLASS_E11:
    case ZYDIS_EXCEPTION_CLASS_E12: return true;
    default: return false;
    }
}

static void describe_encoding(const Decoded *decoded, Effect *effect) {
    const ZydisDecodedInstruction *info = &decoded->info;
    effect->clears_upper = info->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY;
    effect->repeats = (info->attributes & ZYDIS_ATTRIB_HAS_REP) != 0;
    effect->extension = decode_extension(info);
    effect->uses_extended_state = info->meta.isa_ext == ZYDIS_ISA_EXT_AVX512EVEX ||
                                  info->meta.isa_ext == ZYDIS_ISA_EXT_AVX512VEX;
    if (info->encoding != ZYDIS_INSTRUCTION_ENCODING_EVEX)
        return;
    effect->is_masked = effect->mask.kind == OPERAND_MASK && effect->mask.number != 0;
    effect->zeroes = info->raw.evex.z;
    effect->mask_guards_memory = effect->is_masked && mask_guards_memory(info);
    effect->broadcasts =
        info->avx.broadcast.mode != ZYDIS_BROADCAST_MODE_INVALID && !info->avx.broadcast.is_static;
}

static void describe_flags(const Decoded *decoded, Effect *effect) {
    const ZydisDecodedInstruction *info = &decoded->info;
    const ZydisAccessedFlags *flags = info->cpu_flags;
    if (flags) {
        effect->flags_read = flags->tested & STATUS_FLAGS;
        effect->flags_written =
            (flags->modified | flags->set_0 | flags->set_1 | flags->undefined) & STATUS_FLAGS;
    }
    bool may_shift_by_zero =
        (info->meta.category == ZYDIS_CATEGORY_SHIFT ||
         info->meta.category == ZYDIS_CATEGORY_ROTATE) &&
        (!effect->has_immediate || effect->immediate % (info->operand_width == 64 ? 64 : 32) == 0);
    effect->flags_kept = STATUS_FLAGS & ~(may_shift_by_zero ? 0 : effect->flags_written);
    if (effect->op == EFFECT_SELECT_IF || effect->op == EFFECT_SET_IF ||
        effect->control == CONTROL_BRANCH)
        effect->condition = info->opcode & 0xf;
}

static void describe_control(const ZydisDecodedInstruction *info, Effect *effect) {
    switch (info->meta.category) {
    case ZYDIS_CATEGORY_COND_BR: effect->control = CONTROL_BRANCH; break;
    case ZYDIS_CATEGORY_UNCOND_BR: effect->control = CONTROL_JUMP; break;
    case ZYDIS_CATEGORY_CALL: effect->control = CONTROL_CALL; break;
    case ZYDIS_CATEGORY_RET: effect->control = CONTROL_RETURN; break;
    case ZYDIS_CATEGORY_INTERRUPT: effect->control = CONTROL_TRAP; break;
    default:
        effect->control =
            info->mnemonic == ZYDIS_MNEMONIC_SYSCALL ? CONTROL_SYSCALL
            : info->mnemonic == ZYDIS_MNEMONIC_UD2 || info->mnemonic == ZYDIS_MNEMONIC_HLT
                ? CONTROL_TRAP
                : CONTROL_NEXT;
    }
    effect->destination =
        info->raw.imm[0].is_relative ? effect_end(effect) + (uint64_t)info->raw.imm[0].value.s : 0;
}

static bool is_irregular(const ZydisDecodedInstruction *info, const Effect *effect) {
    if (effect->memory != NO_OPERAND && info->address_width != 64)
        return true;
    // AMD's processors make such a transfer 16 bits wide, and Intel's do not.
    bool is_short = (info->attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE) && !info->raw.rex.W;
    switch (effect->op) {
    case EFFECT_TRANSFER:
        return is_short || info->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR ||
               (effect->control == CONTROL_RETURN && effect->has_immediate);
    case EFFECT_PUSH:
    case EFFECT_POP:
    case EFFECT_LEAVE: return info->operand_width != 64;
    case EFFECT_COPY_BLOCK:
    case EFFECT_FILL_BLOCK:
        return info->address_width != 64 ||
               (info->attributes & (ZYDIS_ATTRIB_HAS_REPNE | ZYDIS_ATTRIB_HAS_SEGMENT));
    case EFFECT_SPIN:
        return is_short || info->raw.rex.B; // an xchg, on some processors
    // AMD's processors refuse the register form of prefetchw, which counts as a nop.
    case EFFECT_PADDING: return info->opcode == 0x0d || effect->control == CONTROL_TRAP;
    // Intel's processors read two bytes of movsxd's source, and AMD's four.
    default: return info->mnemonic == ZYDIS_MNEMONIC_MOVSXD && effect->operands[0].size == 2;
    }
}

static bool is_pure(const Decoded *decoded, const Effect *effect) {
    const EffectOperand *operands = effect->operands;
    for (int i = 0; i < effect->operand_count; i++)
        if (operands[i].kind == OPERAND_OTHER ||
            (operands[i].kind == OPERAND_MEMORY && (i != effect->memory || operands[i].size > 64)))
            return false;
    if (effect->is_irregular || effect->operand_count == 0 || effect->addressing.index_size ||
        effect->op == EFFECT_MASKED_MOVE || (effect->op == EFFECT_DIVIDE && !effect->vector_size))
        return false;
    switch (decoded->info.meta.category) {
    // A bit number in a register reaches past the memory operand.
    case ZYDIS_CATEGORY_BITBYTE: return effect->memory != 0 || operands[1].kind != OPERAND_GENERAL;
    case ZYDIS_CATEGORY_AVX:
    case ZYDIS_CATEGORY_AVX2:
    case ZYDIS_CATEGORY_BINARY:
    case ZYDIS_CATEGORY_BMI1:
    case ZYDIS_CATEGORY_BMI2:
    case ZYDIS_CATEGORY_BROADCAST:
    case ZYDIS_CATEGORY_CMOV:
    case ZYDIS_CATEGORY_CONVERT:
    case ZYDIS_CATEGORY_DATAXFER:
    case ZYDIS_CATEGORY_LOGICAL:
    case ZYDIS_CATEGORY_LOGICAL_FP:
    case ZYDIS_CATEGORY_LZCNT:
    case ZYDIS_CATEGORY_ROTATE:
    case ZYDIS_CATEGORY_SEMAPHORE:
    case ZYDIS_CATEGORY_SETCC:
    case ZYDIS_CATEGORY_SHIFT:
    case ZYDIS_CATEGORY_SSE:
    case ZYDIS_CATEGORY_STTNI:
    case ZYDIS_CATEGORY_VFMA: return true;
    default: return effect->uses_extended_state;
    }
}

static void begin_effect(const Row *row, uint64_t address, Effect *effect) {
    *effect = (Effect){.address = address,
                       .name = "invalid",
                       .op = row->op,
                       .is_scalar = row->is_scalar,
                       .is_pairwise = row->is_pairwise,
                       .takes_upper_half = row->takes_upper_half,
                       .saturates = row->saturates,
                       .is_estimate = row->is_estimate,
                       .negates_product = row->negates_product,
                       .inverts = row->inverts,
                       .shares_count = row->shares_count,
                       .negated_addends = row->negated_addends,
                       .relation = row->relation,
                       .rounding = row->rounding,
                       .sources = {NO_OPERAND, NO_OPERAND, NO_OPERAND},
                       .target = NO_OPERAND,
                       .second_target = NO_OPERAND,
                       .kept = NO_OPERAND,
                       .selector = NO_OPERAND,
                       .memory = NO_OPERAND,
                       .addressing = {.base = UNUSED_REGISTER, .index = UNUSED_REGISTER},
                       .control = CONTROL_TRAP};
}

void effect_of_decoded(const Decoded *decoded, const uint8_t *bytes, Effect *effect) {
    const ZydisDecodedInstruction *info = &decoded->info;
    Row row = find_row(info);
    begin_effect(&row, decoded->address, effect);
    effect->name = ZydisMnemonicGetString(info->mnemonic);
    effect->length = info->length;
    memcpy(effect->bytes, bytes, info->length);
    describe_control(info, effect);
    describe_operands(decoded, effect);
    if (row.immediate == IMMEDIATE_IS_ONE) {
        effect->operands[effect->operand_count++] =
            (EffectOperand){.kind = OPERAND_IMMEDIATE, .size = 1};
        effect->has_immediate = true;
        effect->immediate = 1;
    }
    describe_encoding(decoded, effect);
    describe_flags(decoded, effect);
    find_roles(&row, effect);
    if (row.op == EFFECT_UNKNOWN)
        guess_types(info, effect);
    else
        find_types(&row, effect);
    count_lanes(info, effect);
    read_modifiers(decoded, &row, effect);
    effect->is_irregular |= is_irregular(info, effect);
    effect->is_pure = is_pure(decoded, effect);
}

bool effect_decode(const uint8_t *bytes, size_t available, uint64_t address, Effect *effect) {
    Decoded decoded;
    bool is_valid = decode_instruction(bytes, available, address, &decoded);
    if (is_valid)
        effect_of_decoded(&decoded, bytes, effect);
    else
        begin_effect(&(Row){0}, address, effect);
    return is_valid;
}

bool effect_decode_control(const uint8_t *bytes, size_t available, uint64_t address,
                           Effect *effect) {
    ZydisDecodedInstruction info;
    if (!decode_without_operands(bytes, available, &info))
        return false;
    effect->address = address;
    effect->length = info.length;
    describe_control(&info, effect);
    return true;
}
