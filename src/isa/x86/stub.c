#include "isa/stub.h"

#include <string.h>

#include "isa/code_memory.h"
#include "isa/x86/decode.h"
#include "support/map.h"

enum { CODE_BYTES = 64 << 20, FRAME_BYTES = 4096, MAX_STUB_BYTES = 512 };

struct StubArea {
    CodeMemory memory; // its data are the frame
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
    StubArea *area = calloc(1, sizeof *area);
    if (area && code_memory_open(&area->memory, FRAME_BYTES, CODE_BYTES))
        return area;
    free(area);
    return NULL;
}

void stub_area_free(StubArea *area) {
    if (!area)
        return;
    code_memory_close(&area->memory);
    map_free(&area->known);
    free(area);
}

StubFrame *stub_frame(StubArea *area) {
    return (StubFrame *)area->memory.data;
}

bool stub_supports(const Effect *effect) {
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        if (operand_is_register(operand, OPERAND_GENERAL, STACK_POINTER) ||
            operand->kind == OPERAND_MASK ||
            (operand->kind == OPERAND_VECTOR && operand->number >= VECTOR_COUNT))
            return false;
    }
    return effect->is_pure && !effect->is_masked && !effect->broadcasts &&
           effect->vector_size <= 4 * VECTOR_LANES && effect_is_available(effect);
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

static void emit_transfers(Code *code, StubFrame *frame, const Effect *effect, bool stores) {
    unsigned general = 0;
    unsigned vectors = 0;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        general |= operand->kind == OPERAND_GENERAL ? 1U << operand->number : 0;
        vectors |= operand->kind == OPERAND_VECTOR ? 1U << operand->number : 0;
    }
    ZydisRegisterClass class = effect->clears_upper ? ZYDIS_REGCLASS_YMM : ZYDIS_REGCLASS_XMM;
    for (uint8_t i = 0; i < 16; i++) {
        if (general >> i & 1) {
            ZydisRegister reg = ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, i);
            emit_move(code, reg, stores ? &frame->general[i] : &frame->ours[i], true);
            emit_move(code, reg, stores ? &frame->ours[i] : &frame->general[i], false);
        }
        if (vectors >> i & 1)
            emit_move(code, ZydisRegisterEncode(class, i), frame->vectors[i], stores);
    }
    if (stores && effect->clears_upper && vectors)
        emit_plain(code, ZYDIS_MNEMONIC_VZEROUPPER);
}

static void emit_instruction(Code *code, StubFrame *frame, const Effect *effect) {
    // The encoder is not always faithful: it turns xchg eax, eax into a nop.
    if (effect->memory == NO_OPERAND) {
        memcpy(code->bytes + code->length, effect->bytes, effect->length);
        code->length += effect->length;
        return;
    }
    ZydisEncoderRequest request = {0};
    code->failed |= !request_of_effect(effect, &request);
    request.prefixes = 0;
    emit(code, request, frame->vectors[VECTOR_COUNT]);
}

static void emit_stub(Code *code, StubFrame *frame, const Effect *effect) {
    bool uses_flags = effect->flags_read || effect->flags_written;
    emit_transfers(code, frame, effect, false);
    if (uses_flags) {
        emit_on_slot(code, ZYDIS_MNEMONIC_PUSH, &frame->flags);
        emit_plain(code, ZYDIS_MNEMONIC_POPFQ);
    }
    emit_instruction(code, frame, effect);
    if (uses_flags) {
        emit_plain(code, ZYDIS_MNEMONIC_PUSHFQ);
        emit_on_slot(code, ZYDIS_MNEMONIC_POP, &frame->flags);
    }
    emit_transfers(code, frame, effect, true);
    emit_plain(code, ZYDIS_MNEMONIC_RET);
}

static Stub *install(StubArea *area, const uint8_t *bytes, size_t length) {
    const uint8_t *home = area->memory.code + area->used;
    if (!code_memory_write(&area->memory, area->used, bytes, length))
        return NULL;
    area->used += (length + 15) / 16 * 16;
    Stub *stub;
    memcpy(&stub, &home, sizeof stub);
    return stub;
}

static Stub *build(StubArea *area, const Effect *effect) {
    if (!stub_supports(effect))
        return NULL;
    Code code = {.home = area->memory.code + area->used};
    emit_stub(&code, stub_frame(area), effect);
    return code.failed ? NULL : install(area, code.bytes, code.length);
}

Stub *stub_build(StubArea *area, const Effect *effect) {
    uint64_t key = 0;
    if (effect->length > sizeof key)
        return build(area, effect);
    // No instruction begins with another.
    memcpy(&key, effect->bytes, effect->length);
    MapValue *known = map_insert(&area->known, key);
    if (known && !known->number)
        known->number = (uintptr_t)build(area, effect);
    Stub *stub = NULL;
    if (known)
        memcpy(&stub, &known->number, sizeof stub);
    return stub;
}

// An extended stub is the instruction alone, with operand i in register i of its kind, memory at
// rdi and any mask in k3.
bool stub_prepare_extended(const Effect *effect, ExtendedStub *stub) {
    enum { MEMORY_AT_RDI = 7, REGISTER_MODE = 0xc0, MASK_IN_K3 = 3, RETURN = 0xc3 };
    Decoded decoded;
    if (!decode_effect(effect, &decoded))
        return false;
    const uint8_t *prefix = effect->bytes + decoded.info.raw.evex.offset;
    uint8_t reg = decoded.info.raw.modrm.reg;
    uint8_t rm = 0;
    uint8_t vvvv = 0;
    for (uint8_t i = 0, number = 0; i < decoded.info.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded.operands[i];
        if (operand->encoding == ZYDIS_OPERAND_ENCODING_MODRM_REG)
            reg = number++;
        else if (operand->encoding == ZYDIS_OPERAND_ENCODING_NDSNDD)
            vvvv = number++;
        else if (operand->encoding == ZYDIS_OPERAND_ENCODING_MODRM_RM)
            rm = operand->type == ZYDIS_OPERAND_TYPE_MEMORY ? (number++, MEMORY_AT_RDI)
                                                            : REGISTER_MODE | number++;
    }
    uint8_t mask = effect_moves_by_mask(effect) ? (prefix[3] & 0x80) | MASK_IN_K3 : 0;
    // The prefix's bits for higher registers are inverted, like vvvv.
    *stub = (ExtendedStub){
        .code = {prefix[0], prefix[1] | 0xf0, (uint8_t)((prefix[2] | 0x78) ^ vvvv << 3),
                 (prefix[3] & 0x70) | 0x08 | mask, decoded.info.opcode, (uint8_t)(reg << 3 | rm),
                 effect->has_immediate ? (uint8_t)effect->immediate : RETURN, RETURN},
        .reads_target = effect->operands[0].reads};
    Decoded plain;
    if (!decode_instruction(stub->code, sizeof stub->code, 0, &plain) ||
        plain.info.mnemonic != decoded.info.mnemonic ||
        plain.info.length != sizeof stub->code - 2 + effect->has_immediate ||
        plain.info.operand_count != plain.info.operand_count_visible)
        return false;
    stub->reads_target = plain.operands[0].actions & ZYDIS_OPERAND_ACTION_MASK_READ;
    return true;
}

__attribute__((target("avx512f,avx512bw"), noinline)) static void
call_extended(const Effect *effect, Stub *stub, ExtendedFrame *frame) {
    uint32_t *memory = frame->words[effect->memory == NO_OPERAND ? 0 : effect->memory];
    _Alignas(EXTENDED_BYTES) uint32_t vector[EXTENDED_LANES];
    uint64_t general;
    uint64_t mask;
    __asm__ volatile("vmovups (%[frame]), %%zmm0; vmovups 64(%[frame]), %%zmm1\n"
                     "vmovups 128(%[frame]), %%zmm2\n"
                     "mov (%[frame]), %%rax; mov 64(%[frame]), %%rcx; mov 128(%[frame]), %%rdx\n"
                     "kmovq %%rcx, %%k1; kmovq 192(%[frame]), %%k3\n"
                     "lea -128(%%rsp), %%rsp; call *%[stub]; lea 128(%%rsp), %%rsp\n"
                     "vmovups %%zmm0, %[vector]; kmovq %%k0, %[mask]; vzeroupper"
                     : [vector] "=m"(vector), [mask] "=m"(mask), "=&a"(general)
                     : [frame] "r"(frame), [stub] "r"(stub), "D"(memory)
                     : "rcx", "rdx", "xmm0", "xmm1", "xmm2", "k0", "k1", "k3", "memory", "cc");
    OperandKind target = effect->operands[0].kind;
    if (target == OPERAND_VECTOR)
        memcpy(frame->words[0], vector, sizeof vector);
    else if (target != OPERAND_MEMORY)
        memcpy(frame->words[0], target == OPERAND_MASK ? &mask : &general, 8);
}

bool stub_run_extended(StubArea *area, const Effect *effect, ExtendedStub *stub,
                       ExtendedFrame *frame) {
    if (!stub->installed && !(stub->installed = install(area, stub->code, sizeof stub->code)))
        return false;
    call_extended(effect, stub->installed, frame);
    return true;
}

// The bytes of the operands count up from 1, `stride` words to an operand.
static void number_bytes(uint32_t *words, int count, int operand, int stride) {
    for (int lane = 0; lane < count; lane++)
        words[lane] = 0x04030201U + 0x04040404U * (uint32_t)(operand * stride + lane);
}

static LaneMap read_lane_map(const uint32_t *words, int count, int stride) {
    LaneMap map;
    for (int lane = 0; lane < EXTENDED_LANES; lane++) {
        uint32_t word = lane < count ? words[lane] : 0;
        memcpy(map.bytes + 4 * lane, &word, sizeof word);
        int number = (uint8_t)word / 4;
        bool is_whole = word == 0x04030201U + 0x04040404U * (uint32_t)number;
        map.from[lane].operand = (int8_t)(is_whole ? number / stride
                                          : word   ? FROM_PIECES
                                                   : FROM_ZERO);
        map.from[lane].lane = (uint8_t)(number % stride);
    }
    return map;
}

LaneMap stub_find_lane_map(StubArea *area, const Effect *effect, Stub *stub,
                           const uint32_t *selector) {
    StubFrame *frame = stub_frame(area);
    const EffectOperand *operands = effect->operands;
    for (int i = 0; i < effect->operand_count; i++)
        number_bytes(stub_operand(frame, &operands[i]), stub_operand_words(&operands[i]), i,
                     VECTOR_LANES);
    if (effect->selector != NO_OPERAND)
        memcpy(stub_operand(frame, &operands[effect->selector]), selector,
               sizeof frame->vectors[0]);
    stub();
    return read_lane_map(stub_operand(frame, operands), stub_operand_words(operands), VECTOR_LANES);
}

LaneMap stub_find_extended_lane_map(const Effect *effect, const ExtendedStub *stub,
                                    const uint32_t *selector, uint64_t mask) {
    ExtendedFrame frame = {.mask = mask};
    for (int i = 0; i < EXTENDED_OPERANDS; i++)
        number_bytes(frame.words[i], EXTENDED_LANES, i, EXTENDED_LANES);
    if (effect->selector != NO_OPERAND)
        memcpy(frame.words[effect->selector], selector, sizeof frame.words[0]);
    call_extended(effect, stub->installed, &frame);
    return read_lane_map(frame.words[0], EXTENDED_LANES, EXTENDED_LANES);
}
