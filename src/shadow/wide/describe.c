// Reads an AVX-512 instruction's operands and mask, and chooses its handler.
#include "shadow/wide/wide.h"

// A side of a branch may hold an instruction that would stop our own process.
static bool processor_has(const Decoded *decoded) {
    const struct {
        const char *set;
        bool is_there;
    } sets[] = {
        {"AVX512F_", true},
        {"AVX512BW_", true},
        {"AVX512DQ_", true},
        {"AVX512CD_", __builtin_cpu_supports("avx512cd")},
        {"AVX512_VNNI_", __builtin_cpu_supports("avx512vnni")},
        {"AVX512_BF16_", __builtin_cpu_supports("avx512bf16")},
        {"AVX512_VBMI_", __builtin_cpu_supports("avx512vbmi")},
        {"AVX512_VBMI2_", __builtin_cpu_supports("avx512vbmi2")},
        {"AVX512_IFMA_", __builtin_cpu_supports("avx512ifma")},
        {"AVX512_VPOPCNTDQ_", __builtin_cpu_supports("avx512vpopcntdq")},
    };
    if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq"))
        return false;
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (text_starts_with(ZydisISASetGetString(decoded->info.meta.isa_set), sets[i].set))
            return sets[i].is_there;
    return false;
}

static WideOperand describe_operand(const ZydisDecodedOperand *given) {
    WideOperand operand = {.kind = WIDE_MEMORY,
                           .size = (uint8_t)(given->size / 8),
                           .element_size = (uint8_t)(given->element_size / 8),
                           .reads = given->actions & ZYDIS_OPERAND_ACTION_MASK_READ,
                           .is_only_read = !(given->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)};
    if (given->type != ZYDIS_OPERAND_TYPE_REGISTER)
        return operand;
    operand.reg = given->reg.value;
    operand.size = (uint8_t)(ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, operand.reg) / 8);
    operand.kind = decode_wide_number(operand.reg) >= 0   ? WIDE_VECTOR
                   : decode_mask_number(operand.reg) >= 0 ? WIDE_MASK
                                                          : WIDE_GENERAL;
    operand.number = (uint8_t)(operand.kind == WIDE_GENERAL ? decode_general_number(operand.reg)
                                                            : ZydisRegisterGetId(operand.reg));
    return operand;
}

static bool describe_operands(WideForm *wide, const Decoded *decoded) {
    for (int i = 0; i < decoded->info.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
            wide->has_immediate = true;
            wide->immediate = (uint8_t)operand->imm.value.u;
        } else if (operand->encoding == ZYDIS_OPERAND_ENCODING_MASK) {
            wide->mask = (uint8_t)decode_mask_number(operand->reg.value);
            wide->is_masked = wide->mask != 0;
        } else if (wide->operand_count < WIDE_OPERANDS) {
            wide->operands[wide->operand_count++] = describe_operand(operand);
        } else {
            return false;
        }
    }
    return wide->operand_count >= 2;
}

// The decoder's types are those of Intel's tables, which give some instructions the wrong elements.
static int element_size_of(const WideForm *wide, const Decoded *decoded) {
    const char *name = wide->name;
    size_t length = strlen(name);
    if (text_starts_with(name, "pmovm2") || text_starts_with(name, "ptest") ||
        text_starts_with(name, "pcmp") || text_starts_with(name, "pexpand") ||
        text_starts_with(name, "pcompress"))
        return size_of_letter(name[length - 1]);
    if (text_starts_with(name, "pmov") && name[length - 1] == 'm')
        return size_of_letter(name[4]);
    if (decoded->info.meta.category == ZYDIS_CATEGORY_LOGICAL_FP)
        return name[length - 1] == 's' ? 4 : 8;
    return wide->operands[wide->operands[0].kind == WIDE_MASK].element_size;
}

static int element_count_of(const WideForm *wide, const Decoded *decoded) {
    if (strstr(ZydisISASetGetString(decoded->info.meta.isa_set), "SCALAR"))
        return 1;
    const WideOperand *target = &wide->operands[wide->operands[0].kind == WIDE_MASK];
    const WideOperand *source = &wide->operands[1];
    int count =
        (wide->operands[0].kind == WIDE_MASK ? wide->size : target->size) / wide->element_size;
    bool converts = text_starts_with(wide->name, "cvt") || text_starts_with(wide->name, "pmov");
    if (converts && wide->operand_count == 2 && source->kind != WIDE_MASK &&
        source->element_size > wide->element_size)
        return wide->size / source->element_size;
    return count;
}

static Touch touch_of(const WideForm *wide, const Decoded *decoded) {
    if (!wide->is_masked)
        return TOUCHES_ALL;
    if (wide->movement == MOVES_BY_MASK)
        return TOUCHES_AS_MANY;
    switch (decoded->info.meta.exception_class) {
    case ZYDIS_EXCEPTION_CLASS_E1:
    case ZYDIS_EXCEPTION_CLASS_E2:
    case ZYDIS_EXCEPTION_CLASS_E3:
    case ZYDIS_EXCEPTION_CLASS_E4:
    case ZYDIS_EXCEPTION_CLASS_E5:
    case ZYDIS_EXCEPTION_CLASS_E6:
    case ZYDIS_EXCEPTION_CLASS_E10:
    case ZYDIS_EXCEPTION_CLASS_E11: return TOUCHES_ENABLED;
    default: return TOUCHES_ALL;
    }
}

static Handler *indexed_handler(WideForm *wide, const Decoded *decoded, Instruction *instruction) {
    bool gathers = wide->operands[0].kind == WIDE_VECTOR;
    const ZydisDecodedOperand *memory = &decoded->operands[gathers ? 2 : 0];
    const char *letters = strstr(wide->name, gathers ? "gather" : "scatter") + (gathers ? 6 : 7);
    instruction->indices = (uint8_t)decode_wide_number(memory->mem.index);
    instruction->index_size = (uint8_t)size_of_letter(letters[0]);
    wide->element_size = letters[1] == 'q' || strcmp(letters + 1, "pd") == 0 ? 8 : 4;
    int larger =
        wide->element_size > instruction->index_size ? wide->element_size : instruction->index_size;
    wide->element_count = (uint8_t)(wide->size / larger);
    return gathers ? run_wide_gather : run_scatter;
}

static Handler *vector_handler(Machine *machine, const Decoded *decoded, Instruction *instruction) {
    WideForm *wide = instruction->wide;
    wide->size = (uint8_t)(decoded->info.avx.vector_length / 8);
    wide->broadcasts = decoded->info.avx.broadcast.mode != ZYDIS_BROADCAST_MODE_INVALID &&
                       !decoded->info.avx.broadcast.is_static;
    wide->zeroes = decoded->info.raw.evex.z;
    if (strstr(wide->name, "gather") || strstr(wide->name, "scatter"))
        return indexed_handler(wide, decoded, instruction);
    wide->element_size = (uint8_t)element_size_of(wide, decoded);
    if (wide->element_size == 0 || wide->element_size > 8)
        wide->element_size = 4;
    wide->element_count = (uint8_t)element_count_of(wide, decoded);
    wide->kept = strstr(wide->name, "blendm") != NULL;
    wide->multiplies =
        text_starts_with(wide->name, "mul") || decoded->info.meta.category == ZYDIS_CATEGORY_VFMA;
    bool is_native = native_prepare(wide, decoded, instruction->bytes);
    wide->touch = touch_of(wide, decoded);
    if (wide_lower(machine, instruction, decoded))
        return wide->is_staged ? run_staged : run_parts;
    return is_native ? run_staged : NULL;
}

Handler *wide_handler(Machine *machine, const Decoded *decoded, Instruction *instruction) {
    WideForm *wide = processor_has(decoded) ? calloc(1, sizeof *wide) : NULL;
    instruction->wide = wide;
    if (!wide || !describe_operands(wide, decoded))
        return NULL;
    wide->name = decode_base_name(decoded);
    return decoded->info.encoding == ZYDIS_INSTRUCTION_ENCODING_VEX
               ? run_mask_instruction
               : vector_handler(machine, decoded, instruction);
}
