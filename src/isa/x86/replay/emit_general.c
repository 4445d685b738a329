// Jumps, the program's own instructions, and what a replay does with general registers.
#include <string.h>

#include "isa/x86/replay/encode.h"

#define EMIT(code, name, ...)                                                                   \
    encode(code, &(ZydisEncoderRequest){.mnemonic = ZYDIS_MNEMONIC_##name,                      \
                                        .operand_count = COUNT_OF(((Argument[]){__VA_ARGS__})), \
                                        .operands = {__VA_ARGS__}})

static const char UNUSUAL_STACK[] = "it uses the stack pointer in an unusual way";

static Argument general_argument(int number, int bytes) {
    return register_argument((bytes == 8 ? ZYDIS_REGISTER_RAX : ZYDIS_REGISTER_EAX) + number);
}

static ZydisRegister address_register(int number) {
    return number == NO_NUMBER ? ZYDIS_REGISTER_NONE : general_argument(number, 8).reg.value;
}

Argument memory_argument(Location location, int bytes) {
    bool is_in_context = location.where == IN_CONTEXT;
    int index = is_in_context ? NO_NUMBER : location.index;
    return (Argument){ZYDIS_OPERAND_TYPE_MEMORY,
                      .mem = {address_register(is_in_context ? RSP : location.base),
                              address_register(index), index == NO_NUMBER ? 0 : 1 << location.shift,
                              location.displacement, (uint16_t)bytes}};
}

static Argument argument_at(Location location, int bytes) {
    return location.where == IN_REGISTER ? general_argument(location.number, bytes)
                                         : memory_argument(location, bytes);
}

// The encoder ignores a request for 32-bit addresses where there is no base register. So the two
// prefixes are added here, and the decoder must confirm that they have taken effect.
void encode(ReplayCode *code, ZydisEncoderRequest *request) {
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
        !ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(request, code->draft + code->length, &length));
    code->length += length;
    ZydisDecodedInstruction info;
    code->has_failed |=
        is_in_window &&
        (!decode_without_operands(code->draft + begin, code->length - begin, &info) ||
         info.length != code->length - begin || info.address_width != 32 ||
         !(info.attributes & ZYDIS_ATTRIB_HAS_SEGMENT_GS));
}

static ZydisEncoderRequest request_at_hand(Translator *translator) {
    Decoded decoded;
    ZydisEncoderRequest request = {0};
    if (!decode_instruction(translator->effect.bytes, translator->effect.length, 0, &decoded) ||
        !ZYAN_SUCCESS(ZydisEncoderDecodedInstructionToEncoderRequest(
            &decoded.info, decoded.operands, decoded.info.operand_count_visible, &request)))
        translator_refuse(translator, CANNOT_ENCODE);
    return request;
}

void emit_original(Translator *translator, const Location *memory) {
    const Effect *effect = &translator->effect;
    if (!memory) {
        code_append(&translator->code, effect->bytes, effect->length);
        return;
    }
    ZydisEncoderRequest request = request_at_hand(translator);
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
    encode(&translator->code, &request);
}

void emit_exit(ReplayCode *code, uint32_t number) {
    EMIT(code, MOV, memory_argument(CONTEXT(exit), 4), immediate_argument(number));
    EMIT(code, JMP, memory_argument(CONTEXT(leave_address), 8));
}

void emit_trap(ReplayCode *code) {
    encode(code, &(ZydisEncoderRequest){.mnemonic = ZYDIS_MNEMONIC_UD2});
}

// These are given as bytes, since their distance must be 32 bits wide and at their end.
size_t emit_jump(ReplayCode *code, int condition) {
    const uint8_t always[] = {0xe9, 0, 0, 0, 0};
    const uint8_t conditional[] = {0x0f, (uint8_t)(0x80 | condition), 0, 0, 0, 0};
    if (condition == NO_NUMBER)
        code_append(code, always, sizeof always);
    else
        code_append(code, conditional, sizeof conditional);
    return code->length;
}

void aim_jump(ReplayCode *code, size_t jump, size_t target) {
    int32_t distance = (int32_t)((int64_t)target - (int64_t)jump);
    memcpy(code->draft + jump - 4, &distance, 4);
}

size_t jump_target(const ReplayCode *code, size_t jump) {
    int32_t distance;
    memcpy(&distance, code->draft + jump - 4, 4);
    return (size_t)((int64_t)jump + distance);
}

// jrcxz is the one branch that needs no flags, but it reaches only a few bytes.
static size_t emit_jump_on_rcx(ReplayCode *code, bool if_zero) {
    static const uint8_t IF_ZERO[] = {0xe3, 2, 0xeb, 5}; // jrcxz to the jump; jmp past it
    static const uint8_t UNLESS_ZERO[] = {0xe3, 5};      // jrcxz past the jump
    code_append(code, if_zero ? IF_ZERO : UNLESS_ZERO, if_zero ? 4 : 2);
    return emit_jump(code, NO_NUMBER);
}

static void move(ReplayCode *code, int bytes, Location to, Location from) {
    EMIT(code, MOV, argument_at(to, bytes), argument_at(from, bytes));
}

void emit_count(Translator *translator, int first, int last) {
    ReplayCode *code = &translator->code;
    Location rcx = in_register(RCX);
    Location next = {IN_WINDOW, .base = RCX, .index = NO_NUMBER, .displacement = TURN_STEP};
    move(code, 8, CONTEXT(saved_general[0]), rcx);
    for (int i = last; i >= first; i--) {
        move(code, 8, rcx, CONTEXT_ITEM(counters, i));
        EMIT(code, LEA, general_argument(RCX, 8), memory_argument(next, 8));
        move(code, 8, CONTEXT_ITEM(counters, i), rcx);
    }
    move(code, 4, rcx, rcx);
    blocks_add_exit(translator, EXIT_TO_WAIT, emit_jump_on_rcx(code, true));
    move(code, 8, rcx, CONTEXT(saved_general[0]));
}

void emit_load_number(ReplayCode *code, int general, uint64_t number) {
    EMIT(code, MOV, general_argument(general, 8), immediate_argument((int64_t)number));
}

void emit_compare(ReplayCode *code, Location operand, uint64_t number) {
    Location spare = in_register(is_in_register(operand, RAX) ? RCX : RAX);
    move(code, 8, CONTEXT(saved_general[0]), spare);
    emit_load_number(code, spare.number, number);
    EMIT(code, CMP, argument_at(spare, 8), argument_at(operand, 8));
    move(code, 8, spare, CONTEXT(saved_general[0]));
}

void emit_move_word(ReplayCode *code, Location to, Location from) {
    Location spare = in_register(RAX);
    while (spare.number == to.base || spare.number == to.index)
        spare.number++;
    move(code, 8, CONTEXT(saved_general[0]), spare);
    move(code, 4, spare, from);
    move(code, 4, to, spare);
    move(code, 8, spare, CONTEXT(saved_general[0]));
}

void emit_store_of_values(Translator *translator, Location window, size_t size) {
    ReplayCode *code = &translator->code;
    size_t jumps[sizeof(Lanes) / 8];
    size_t pieces = (size + 7) / 8;
    Location outgoing = CONTEXT(outgoing);
    emit_original(translator, &outgoing);
    move(code, 8, CONTEXT(saved_general[0]), in_register(RCX));
    for (size_t i = 0; i < pieces; i++, outgoing.displacement += 8) {
        move(code, size == 4 ? 4 : 8, in_register(RCX), outgoing);
        jumps[i] = emit_jump_on_rcx(code, false);
    }
    move(code, 8, in_register(RCX), CONTEXT(saved_general[0]));
    emit_original(translator, &window);
    for (size_t i = 0; i < pieces; i++) {
        Exit *exit = blocks_add_exit(translator, EXIT_TO_STORE, jumps[i]);
        exit->target = window;
        exit->size = size;
    }
}

ReplayTransfer exit_transfer(const Exit *exit, Context *context) {
    uint64_t *general = context->general;
    if (exit->kind == EXIT_TO_STORE) {
        Location at = exit->target;
        general[RCX] = context->saved_general[0];
        uint64_t to = (uint64_t)at.displacement + (at.base == NO_NUMBER ? 0 : general[at.base]) +
                      (at.index == NO_NUMBER ? 0 : general[at.index] << at.shift);
        return (ReplayTransfer){to, exit->size, .period = exit->size / 4};
    }
    uint64_t size = general[RCX] <= UINT32_MAX ? general[RCX] * exit->size : UINT64_MAX;
    ReplayTransfer transfer = {general[RDI], size, general[RSI], 2};
    for (size_t i = 0; i < 8; i += exit->size)
        memcpy((char *)context->outgoing + i, &general[RAX], exit->size);
    general[RSI] += exit->kind == EXIT_TO_COPY ? size : 0;
    general[RDI] += size;
    general[RCX] = 0;
    return transfer;
}

// A register that holds a value and that the instruction does not use. The exits borrow rcx.
static int find_stand_in(Translator *translator) {
    const Effect *effect = &translator->effect;
    uint32_t busy =
        1 << RSP | 1 << RCX | translator->frame_registers | translator->state.holdings.general_keys;
    for (int i = 0; i < effect->operand_count; i++)
        if (effect->operands[i].kind == OPERAND_GENERAL)
            busy |= 1U << effect->operands[i].number;
    if (effect->addressing.base != UNUSED_REGISTER)
        busy |= 1U << effect->addressing.base;
    if (effect->addressing.index != UNUSED_REGISTER && !effect->addressing.index_size)
        busy |= 1U << effect->addressing.index;
    if (__builtin_ctz(~busy) >= GENERAL_COUNT)
        translator_refuse(translator, UNUSUAL_STACK);
    return __builtin_ctz(~busy);
}

static void replace_stack_pointer(Translator *translator, int stand_in) {
    Effect *effect = &translator->effect;
    ZydisEncoderRequest request = request_at_hand(translator);
    for (Argument *at = request.operands; at < request.operands + request.operand_count; at++) {
        ZydisRegister *reg = at->type == ZYDIS_OPERAND_TYPE_MEMORY ? &at->mem.base : &at->reg.value;
        *reg = *reg == ZYDIS_REGISTER_RSP ? address_register(stand_in) : *reg;
    }
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    ZyanUSize length = sizeof bytes;
    if (effect->addressing.is_relative ||
        !ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, bytes, &length)) ||
        !effect_decode(bytes, length, effect->address, effect))
        translator_refuse(translator, UNUSUAL_STACK);
}

void lend_stack_pointer(Translator *translator, void (*translate)(Translator *)) {
    const Effect *effect = &translator->effect;
    Holdings *holdings = &translator->state.holdings;
    bool is_needed = effect->addressing.base == RSP &&
                     (effect->op == EFFECT_ADDRESS || !(translator->frame_registers >> RSP & 1));
    bool writes = false;
    for (int i = 0; i < effect->named_count; i++) {
        if (!operand_is_register(&effect->operands[i], OPERAND_GENERAL, RSP))
            continue;
        if (effect->operands[i].size != 8)
            translator_refuse(translator, UNUSUAL_STACK);
        is_needed = true;
        writes |= effect->operands[i].writes;
    }
    if (!is_needed) {
        translate(translator);
        return;
    }
    if (holdings->return_address)
        translator_refuse(translator, CALLS_FUNCTION);
    Location stand_in = in_register(find_stand_in(translator));
    replace_stack_pointer(translator, stand_in.number);
    uint32_t unreadable = holdings->unreadable & 1U << stand_in.number;
    holdings->unreadable &= ~unreadable;
    move(&translator->code, 8, CONTEXT(saved_general[1]), stand_in);
    move(&translator->code, 8, stand_in, CONTEXT(general[RSP]));
    translate(translator);
    general_need_value(translator, stand_in.number, 8, STEERS_ADDRESS);
    if (writes) {
        move(&translator->code, 8, CONTEXT(general[RSP]), stand_in);
        translator_set_general(translator, &translator->state, RSP, 64, false, NO_ORIGIN);
    }
    move(&translator->code, 8, stand_in, CONTEXT(saved_general[1]));
    holdings->unreadable |= unreadable;
}
