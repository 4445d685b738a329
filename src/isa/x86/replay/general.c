// Jumps, the program's own instructions, and what a replay does with general registers.
#include "isa/x86/replay/encode.h"
#include "support/list.h"

#define EMIT(code, name, ...)                                                                   \
    encode(code, &(ZydisEncoderRequest){.mnemonic = ZYDIS_MNEMONIC_##name,                      \
                                        .operand_count = COUNT_OF(((Argument[]){__VA_ARGS__})), \
                                        .operands = {__VA_ARGS__}})

static Argument general_argument(int number, int bytes) {
    return register_argument((bytes == 8 ? ZYDIS_REGISTER_RAX : ZYDIS_REGISTER_EAX) + number);
}

static ZydisRegister address_register(int number) {
    return number == UNUSED_REGISTER ? ZYDIS_REGISTER_NONE : general_argument(number, 8).reg.value;
}

Argument memory_argument(Location location, int bytes) {
    bool is_in_context = location.where == IN_CONTEXT;
    int index = is_in_context ? UNUSED_REGISTER : location.index;
    return (Argument){ZYDIS_OPERAND_TYPE_MEMORY,
                      .mem = {address_register(is_in_context ? RSP : location.base),
                              address_register(index),
                              index == UNUSED_REGISTER ? 0 : 1 << location.shift,
                              location.displacement, (uint16_t)bytes}};
}

static Argument argument_at(Location location, int bytes) {
    return location.where == IN_REGISTER ? general_argument(location.number, bytes)
                                         : memory_argument(location, bytes);
}

// The encoder ignores a request for 32-bit addresses where there is no base register. So the two
// prefixes are added here, and the decoder must confirm that they have taken effect.
void encode(Code *code, ZydisEncoderRequest *request) {
    static const uint8_t IN_GS_BY_32_BITS[] = {0x65, 0x67};
    size_t begin = code->length;
    bool is_in_window = false;
    for (int i = 0; i < request->operand_count && request->mnemonic != ZYDIS_MNEMONIC_LEA; i++)
        is_in_window |= request->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY &&
                        request->operands[i].mem.base != ZYDIS_REGISTER_RSP;
    if (is_in_window)
        code_append(code, IN_GS_BY_32_BITS, sizeof IN_GS_BY_32_BITS);
    ZyanUSize length = MAX_INSTRUCTION_BYTES;
    code->has_failed |=
        !ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(request, code->bytes + code->length, &length));
    code->length += length;
    ZydisDecodedInstruction info;
    code->has_failed |=
        is_in_window &&
        (!decode_without_operands(code->bytes + begin, code->length - begin, &info) ||
         info.length != code->length - begin || info.address_width != 32 ||
         !(info.attributes & ZYDIS_ATTRIB_HAS_SEGMENT_GS));
}

static bool request_for(const Effect *effect, ZydisEncoderRequest *request) {
    Decoded decoded;
    return decode_instruction(effect->bytes, effect->length, 0, &decoded) &&
           ZYAN_SUCCESS(ZydisEncoderDecodedInstructionToEncoderRequest(
               &decoded.info, decoded.operands, decoded.info.operand_count_visible, request));
}

void emit_original(Code *code, const Effect *effect, const Location *memory) {
    if (!memory) {
        code_append(code, effect->bytes, effect->length);
        return;
    }
    ZydisEncoderRequest request = {0};
    code->has_failed |= !request_for(effect, &request);
    request.prefixes = 0;
    for (Argument *at = request.operands; at < request.operands + request.operand_count; at++) {
        Argument given = *at;
        if (given.type == ZYDIS_OPERAND_TYPE_MEMORY)
            *at = memory_argument(*memory, given.mem.size);
        if (given.type == ZYDIS_OPERAND_TYPE_MEMORY && effect->addressing.index_size) {
            at->mem.index = given.mem.index;
            at->mem.scale = given.mem.scale;
        }
    }
    encode(code, &request);
}

bool replace_stack_pointer(Effect *effect, int general) {
    ZydisEncoderRequest request;
    if (effect->addressing.is_relative || !request_for(effect, &request))
        return false;
    for (Argument *at = request.operands; at < request.operands + request.operand_count; at++) {
        ZydisRegister *reg = at->type == ZYDIS_OPERAND_TYPE_MEMORY ? &at->mem.base : &at->reg.value;
        *reg = *reg == ZYDIS_REGISTER_RSP ? address_register(general) : *reg;
    }
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    ZyanUSize length = sizeof bytes;
    return ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, bytes, &length)) &&
           effect_decode(bytes, length, effect->address, effect);
}

void emit_exit(Code *code, uint32_t number) {
    EMIT(code, MOV, memory_argument(CONTEXT(exit), 4), immediate_argument(number));
    EMIT(code, JMP, memory_argument(CONTEXT(leave_address), 8));
}

void emit_trap(Code *code) {
    encode(code, &(ZydisEncoderRequest){.mnemonic = ZYDIS_MNEMONIC_UD2});
}

// These are given as bytes, since their distance must be 32 bits wide and at their end.
size_t emit_jump(Code *code, int condition) {
    const uint8_t always[] = {0xe9, 0, 0, 0, 0};
    const uint8_t conditional[] = {0x0f, (uint8_t)(0x80 | condition), 0, 0, 0, 0};
    if (condition == ALWAYS)
        code_append(code, always, sizeof always);
    else
        code_append(code, conditional, sizeof conditional);
    return code->length;
}

void aim_jump(Code *code, size_t jump, size_t target) {
    int32_t distance = (int32_t)((int64_t)target - (int64_t)jump);
    memcpy(code->bytes + jump - 4, &distance, 4);
}

size_t jump_target(const Code *code, size_t jump) {
    int32_t distance;
    memcpy(&distance, code->bytes + jump - 4, 4);
    return (size_t)((int64_t)jump + distance);
}

// jrcxz is the one branch that needs no flags, but it reaches only a few bytes.
static size_t emit_jump_on_rcx(Code *code, bool if_zero) {
    static const uint8_t IF_ZERO[] = {0xe3, 2, 0xeb, 5}; // jrcxz to the jump; jmp past it
    static const uint8_t UNLESS_ZERO[] = {0xe3, 5};      // jrcxz past the jump
    code_append(code, if_zero ? IF_ZERO : UNLESS_ZERO, if_zero ? 4 : 2);
    return emit_jump(code, ALWAYS);
}

static void move(Code *code, int bytes, Location to, Location from) {
    EMIT(code, MOV, argument_at(to, bytes), argument_at(from, bytes));
}

void emit_move(Code *code, int bytes, Location to, Location from) {
    if (to.where == IN_REGISTER || from.where == IN_REGISTER) {
        move(code, bytes, to, from);
        return;
    }
    Location spare = in_register(RAX);
    while (spare.number == to.base || spare.number == to.index)
        spare.number++;
    move(code, 8, CONTEXT(saved_general[0]), spare);
    move(code, bytes, spare, from);
    move(code, bytes, to, spare);
    move(code, 8, spare, CONTEXT(saved_general[0]));
}

size_t emit_count(Code *code, int first, int last) {
    Location rcx = in_register(RCX);
    Location next = {IN_WINDOW, .base = RCX, .index = UNUSED_REGISTER, .displacement = TURN_STEP};
    move(code, 8, CONTEXT(saved_general[0]), rcx);
    for (int i = last; i >= first; i--) {
        move(code, 8, rcx, CONTEXT(counters[i]));
        EMIT(code, LEA, general_argument(RCX, 8), memory_argument(next, 8));
        move(code, 8, CONTEXT(counters[i]), rcx);
    }
    move(code, 4, rcx, rcx);
    size_t jump = emit_jump_on_rcx(code, true);
    move(code, 8, rcx, CONTEXT(saved_general[0]));
    return jump;
}

void emit_load_number(Code *code, int general, uint64_t number) {
    EMIT(code, MOV, general_argument(general, 8), immediate_argument((int64_t)number));
}

void emit_compare(Code *code, Location operand, uint64_t number) {
    Location spare = in_register(is_in_register(operand, RAX) ? RCX : RAX);
    move(code, 8, CONTEXT(saved_general[0]), spare);
    emit_load_number(code, spare.number, number);
    EMIT(code, CMP, argument_at(spare, 8), argument_at(operand, 8));
    move(code, 8, spare, CONTEXT(saved_general[0]));
}

size_t emit_store_of_zeros(Code *code, const Effect *effect, Location window, size_t *jumps) {
    size_t size = effect->operands[effect->memory].size;
    Location outgoing = CONTEXT(outgoing);
    emit_original(code, effect, &outgoing);
    move(code, 8, CONTEXT(saved_general[0]), in_register(RCX));
    for (size_t done = 0; done < size; done += 8, outgoing.displacement += 8) {
        move(code, size == 4 ? 4 : 8, in_register(RCX), outgoing);
        jumps[done / 8] = emit_jump_on_rcx(code, false);
    }
    move(code, 8, in_register(RCX), CONTEXT(saved_general[0]));
    emit_original(code, effect, &window);
    return (size + 7) / 8;
}

BlockWrite finish_write(Context *context, EffectOp op, Location window, size_t size) {
    uint64_t *general = context->general;
    if (op != EFFECT_COPY_BLOCK && op != EFFECT_FILL_BLOCK) {
        general[RCX] = context->saved_general[0];
        uint64_t base = window.base == UNUSED_REGISTER ? 0 : general[window.base];
        uint64_t index = window.index == UNUSED_REGISTER ? 0 : general[window.index];
        return (BlockWrite){base + (index << window.shift) + (uint64_t)window.displacement, size,
                            .period = size / 4};
    }
    uint64_t total = general[RCX] <= UINT32_MAX ? general[RCX] * size : UINT64_MAX;
    BlockWrite write = {general[RDI], total, general[RSI], .period = 2};
    for (size_t i = 0; i < 8; i += size)
        memcpy((char *)context->outgoing + i, &general[RAX], size);
    general[RSI] += op == EFFECT_COPY_BLOCK ? total : 0;
    general[RDI] += total;
    general[RCX] = 0;
    return write;
}
