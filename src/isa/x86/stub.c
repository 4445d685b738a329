#include "isa/x86/stub.h"

#include <string.h>
#include <sys/mman.h>

#include "support/list.h"
#include "support/map.h"

enum { AREA_BYTES = 64 << 20, FRAME_BYTES = 4096, MAX_STUB_BYTES = 512, PAGE = 4096 };

// The frame lies just before the code, within reach of rip-relative operands.
struct StubArea {
    uint8_t *base;
    size_t used;
    Map known; // by the bytes of a short instruction
};

typedef struct {
    uint8_t bytes[MAX_STUB_BYTES];
    size_t length;
    const uint8_t *home; // where the bytes will be
    bool failed;
} Code;

StubArea *stub_area_new(void) {
    StubArea *area = malloc(sizeof *area);
    void *base = mmap(NULL, AREA_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    // Changing the protection for each stub would take a fifth of a small model's time.
    if (area && base != MAP_FAILED &&
        mprotect((uint8_t *)base + FRAME_BYTES, AREA_BYTES - FRAME_BYTES,
                 PROT_READ | PROT_WRITE | PROT_EXEC) == 0) {
        *area = (StubArea){.base = base, .used = FRAME_BYTES};
        return area;
    }
    if (base != MAP_FAILED)
        munmap(base, AREA_BYTES);
    free(area);
    return NULL;
}

void stub_area_free(StubArea *area) {
    if (!area)
        return;
    munmap(area->base, AREA_BYTES);
    map_free(&area->known);
    free(area);
}

StubFrame *stub_frame(StubArea *area) {
    return (StubFrame *)area->base;
}

bool stub_processor_has(const Decoded *decoded) {
    switch (decoded->info.meta.isa_ext) {
    case ZYDIS_ISA_EXT_BASE:
    case ZYDIS_ISA_EXT_LONGMODE:
    case ZYDIS_ISA_EXT_LZCNT: // runs as bsr where it is missing, in the program as here
    case ZYDIS_ISA_EXT_SSE:
    case ZYDIS_ISA_EXT_SSE2:
    case ZYDIS_ISA_EXT_SSE3:
    case ZYDIS_ISA_EXT_SSSE3:
    case ZYDIS_ISA_EXT_SSE4: return true;
    case ZYDIS_ISA_EXT_AVX: return __builtin_cpu_supports("avx");
    case ZYDIS_ISA_EXT_BMI1: return __builtin_cpu_supports("bmi");
    case ZYDIS_ISA_EXT_BMI2: return __builtin_cpu_supports("bmi2");
    case ZYDIS_ISA_EXT_FMA: return __builtin_cpu_supports("fma");
    case ZYDIS_ISA_EXT_F16C: // these two came no later than AVX2
    case ZYDIS_ISA_EXT_MOVBE:
    case ZYDIS_ISA_EXT_AVX2:
    case ZYDIS_ISA_EXT_AVX2GATHER: return __builtin_cpu_supports("avx2");
    default: return false;
    }
}

static bool only_computes(const Decoded *decoded) {
    static const ZydisInstructionCategory CATEGORIES[] = {
        ZYDIS_CATEGORY_AVX,       ZYDIS_CATEGORY_AVX2,    ZYDIS_CATEGORY_BINARY,
        ZYDIS_CATEGORY_BITBYTE,   ZYDIS_CATEGORY_BMI1,    ZYDIS_CATEGORY_BMI2,
        ZYDIS_CATEGORY_BROADCAST, ZYDIS_CATEGORY_CMOV,    ZYDIS_CATEGORY_CONVERT,
        ZYDIS_CATEGORY_DATAXFER,  ZYDIS_CATEGORY_LOGICAL, ZYDIS_CATEGORY_LOGICAL_FP,
        ZYDIS_CATEGORY_LZCNT,     ZYDIS_CATEGORY_ROTATE,  ZYDIS_CATEGORY_SEMAPHORE,
        ZYDIS_CATEGORY_SETCC,     ZYDIS_CATEGORY_SHIFT,   ZYDIS_CATEGORY_SSE,
        ZYDIS_CATEGORY_STTNI,     ZYDIS_CATEGORY_VFMA,
    };
    ZydisMnemonic mnemonic = decoded->info.mnemonic;
    if (mnemonic == ZYDIS_MNEMONIC_DIV || mnemonic == ZYDIS_MNEMONIC_IDIV ||
        strstr(decode_base_name(decoded), "maskmov") || decoded->info.operand_count == 0)
        return false;
    // Intel's processors read two bytes of the source, and AMD's four.
    if (mnemonic == ZYDIS_MNEMONIC_MOVSXD && decoded->operands[0].size == 16)
        return false;
    // A bit number in a register reaches past the memory operand.
    if (decoded->info.meta.category == ZYDIS_CATEGORY_BITBYTE &&
        decoded->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY &&
        decoded->operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER)
        return false;
    for (size_t i = 0; i < COUNT_OF(CATEGORIES); i++)
        if (decoded->info.meta.category == CATEGORIES[i])
            return true;
    return false;
}

static bool fits_frame(const ZydisDecodedOperand *operand) {
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
        return operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
               operand->mem.type == ZYDIS_MEMOP_TYPE_MEM && operand->size <= 256;
    if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
        return operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    int general = decode_general_number(operand->reg.value);
    return general >= 0 ? general != RSP
                        : decode_vector_number(operand->reg.value) >= 0 ||
                              ZydisRegisterGetClass(operand->reg.value) == ZYDIS_REGCLASS_FLAGS;
}

bool stub_supports(const Decoded *decoded) {
    if (!stub_processor_has(decoded) || !only_computes(decoded))
        return false;
    for (int i = 0; i < decoded->info.operand_count; i++)
        if (!fits_frame(&decoded->operands[i]))
            return false;
    return true;
}

// A memory operand of the request is made to point at `slot`.
static void emit(Code *code, ZydisEncoderRequest request, const void *slot) {
    request.machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
    ZyanUSize length = 0;
    // The first round finds the length, on which the displacement depends.
    for (int round = 0; round < 2 && !code->failed; round++) {
        for (int i = 0; i < request.operand_count; i++) {
            ZydisEncoderOperand *operand = &request.operands[i];
            if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY)
                continue;
            operand->mem.base = ZYDIS_REGISTER_RIP;
            operand->mem.index = ZYDIS_REGISTER_NONE;
            operand->mem.scale = 0;
            operand->mem.displacement =
                (const uint8_t *)slot - (code->home + code->length + length);
        }
        length = sizeof code->bytes - code->length;
        code->failed = !ZYAN_SUCCESS(
            ZydisEncoderEncodeInstruction(&request, code->bytes + code->length, &length));
    }
    if (!code->failed)
        code->length += length;
}

static void emit_plain(Code *code, ZydisMnemonic mnemonic) {
    emit(code, (ZydisEncoderRequest){.mnemonic = mnemonic}, NULL);
}

static void emit_on_slot(Code *code, ZydisMnemonic mnemonic, const uint64_t *slot) {
    ZydisEncoderRequest request = {.mnemonic = mnemonic, .operand_count = 1};
    request.operands[0] = (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_MEMORY, .mem.size = 8};
    emit(code, request, slot);
}

static void emit_move(Code *code, ZydisRegister reg, const void *slot, bool stores) {
    uint16_t size = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, reg) / 8;
    ZydisEncoderRequest request = {.operand_count = 2};
    request.mnemonic = size == 8    ? ZYDIS_MNEMONIC_MOV
                       : size == 16 ? ZYDIS_MNEMONIC_MOVUPS
                                    : ZYDIS_MNEMONIC_VMOVUPS;
    request.operands[stores] =
        (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_REGISTER, .reg.value = reg};
    request.operands[!stores] =
        (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_MEMORY, .mem.size = size};
    emit(code, request, slot);
}

static void emit_transfers(Code *code, StubFrame *frame, const Decoded *decoded, bool stores) {
    unsigned general = 0;
    unsigned vectors = 0;
    for (int i = 0; i < decoded->info.operand_count; i++) {
        if (decoded->operands[i].type != ZYDIS_OPERAND_TYPE_REGISTER)
            continue;
        ZydisRegister reg = decoded->operands[i].reg.value;
        general |= decode_general_number(reg) >= 0 ? 1U << decode_general_number(reg) : 0;
        vectors |= decode_vector_number(reg) >= 0 ? 1U << decode_vector_number(reg) : 0;
    }
    bool wide = decoded->info.encoding == ZYDIS_INSTRUCTION_ENCODING_VEX;
    for (uint8_t i = 0; i < 16; i++) {
        if (general >> i & 1) {
            ZydisRegister reg = ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, i);
            emit_move(code, reg, stores ? &frame->general[i] : &frame->ours[i], true);
            emit_move(code, reg, stores ? &frame->ours[i] : &frame->general[i], false);
        }
        if (vectors >> i & 1)
            emit_move(code, ZydisRegisterEncode(wide ? ZYDIS_REGCLASS_YMM : ZYDIS_REGCLASS_XMM, i),
                      frame->vectors[i], stores);
    }
    if (stores && wide && vectors)
        emit_plain(code, ZYDIS_MNEMONIC_VZEROUPPER);
}

static bool has_memory_operand(const Decoded *decoded) {
    for (int i = 0; i < decoded->info.operand_count; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            return true;
    return false;
}

static void emit_instruction(Code *code, StubFrame *frame, const uint8_t *bytes,
                             const Decoded *decoded) {
    // The encoder is not always faithful: it turns xchg eax, eax into a nop.
    if (!has_memory_operand(decoded)) {
        memcpy(code->bytes + code->length, bytes, decoded->info.length);
        code->length += decoded->info.length;
        return;
    }
    ZydisEncoderRequest request;
    code->failed |= !ZYAN_SUCCESS(ZydisEncoderDecodedInstructionToEncoderRequest(
        &decoded->info, decoded->operands, decoded->info.operand_count_visible, &request));
    request.prefixes = 0;
    emit(code, request, frame->vectors[VECTOR_COUNT]);
}

static void emit_stub(Code *code, StubFrame *frame, const uint8_t *bytes, const Decoded *decoded) {
    const ZydisAccessedFlags *flags = decoded->info.cpu_flags;
    bool uses_flags =
        flags && (flags->tested | flags->modified | flags->set_0 | flags->set_1 | flags->undefined);
    emit_transfers(code, frame, decoded, false);
    if (uses_flags) {
        emit_on_slot(code, ZYDIS_MNEMONIC_PUSH, &frame->flags);
        emit_plain(code, ZYDIS_MNEMONIC_POPFQ);
    }
    emit_instruction(code, frame, bytes, decoded);
    if (uses_flags) {
        emit_plain(code, ZYDIS_MNEMONIC_PUSHFQ);
        emit_on_slot(code, ZYDIS_MNEMONIC_POP, &frame->flags);
    }
    emit_transfers(code, frame, decoded, true);
    emit_plain(code, ZYDIS_MNEMONIC_RET);
}

static bool has_room(const StubArea *area) {
    return area->used + 2 * PAGE <= AREA_BYTES;
}

Stub *stub_install(StubArea *area, const uint8_t *bytes, size_t length) {
    uint8_t *home = area->base + area->used;
    if (!has_room(area))
        return NULL;
    memcpy(home, bytes, length);
    area->used += (length + 15) / 16 * 16;
    Stub *stub;
    memcpy(&stub, &home, sizeof stub);
    return stub;
}

static Stub *build(StubArea *area, const uint8_t *bytes, const Decoded *decoded) {
    if (!stub_supports(decoded) || !has_room(area))
        return NULL;
    Code code = {.home = area->base + area->used};
    emit_stub(&code, stub_frame(area), bytes, decoded);
    return code.failed ? NULL : stub_install(area, code.bytes, code.length);
}

Stub *stub_build(StubArea *area, const uint8_t *bytes, const Decoded *decoded) {
    uint64_t key = 0;
    if (decoded->info.length > sizeof key)
        return build(area, bytes, decoded);
    // No instruction begins with another.
    memcpy(&key, bytes, decoded->info.length);
    MapValue *known = map_insert(&area->known, key);
    if (known && !known->number)
        known->number = (uintptr_t)build(area, bytes, decoded);
    Stub *stub = NULL;
    if (known)
        memcpy(&stub, &known->number, sizeof stub);
    return stub;
}
