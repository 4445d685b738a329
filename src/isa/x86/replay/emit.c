// Encodes the instructions of a replay with Zydis.
//
// The stack pointer points at the context, so a memory operand that is based on it lies there. Any
// other is given the GS segment and 32-bit addresses, which confines it to the window.
#include "isa/replay_code.h"
#include "isa/x86/decode.h"
#include "support/list.h"

typedef ZydisEncoderOperand Argument;

#define EMIT(code, name, ...)                                                                   \
    encode(code, &(ZydisEncoderRequest){.mnemonic = ZYDIS_MNEMONIC_##name,                      \
                                        .operand_count = COUNT_OF(((Argument[]){__VA_ARGS__})), \
                                        .operands = {__VA_ARGS__}})

static Argument register_argument(int reg) {
    return (Argument){ZYDIS_OPERAND_TYPE_REGISTER, .reg.value = (ZydisRegister)reg};
}

static Argument immediate_argument(int64_t number) {
    return (Argument){ZYDIS_OPERAND_TYPE_IMMEDIATE, .imm.s = number};
}

static Argument general_argument(int number, int bytes) {
    return register_argument((bytes == 8 ? ZYDIS_REGISTER_RAX : ZYDIS_REGISTER_EAX) + number);
}

static ZydisRegister address_register(int number) {
    return number == UNUSED_REGISTER ? ZYDIS_REGISTER_NONE : general_argument(number, 8).reg.value;
}

static Argument memory_argument(Location location, int bytes) {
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
static void encode(Code *code, ZydisEncoderRequest *request) {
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

void emit_original(Code *code, const Effect *effect, const Location *memory) {
    if (!memory) {
        code_append(code, effect->bytes, effect->length);
        return;
    }
    ZydisEncoderRequest request = {0};
    code->has_failed |= !request_of_effect(effect, &request);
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
    if (effect->addressing.is_relative || !request_of_effect(effect, &request))
        return false;
    for (Argument *at = request.operands; at < request.operands + request.operand_count; at++) {
        ZydisRegister *reg = at->type == ZYDIS_OPERAND_TYPE_MEMORY ? &at->mem.base : &at->reg.value;
        *reg = *reg == ZYDIS_REGISTER_RSP ? address_register(general) : *reg;
    }
    return effect_of_request(&request, effect->address, effect);
}

void emit_exit(Code *code, uint32_t number) {
    EMIT(code, MOV, memory_argument(CONTEXT(exit), 4), immediate_argument(number));
    EMIT(code, JMP, memory_argument(CONTEXT(leave_address), 8));
}

void emit_trap(Code *code) {
    encode(code, &(ZydisEncoderRequest){.mnemonic = ZYDIS_MNEMONIC_UD2});
}

// Given as bytes, since the distance must be 32 bits wide whatever it is for now.
size_t emit_jump(Code *code, int condition) {
    bool is_long = condition != ALWAYS;
    uint8_t bytes[6] = {is_long ? 0x0f : 0xe9, (uint8_t)(0x80 | condition)};
    code_append(code, bytes, 5 + is_long);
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

// An instruction on `bytes` of vectors, with two or three operands.
typedef struct {
    ZydisMnemonic mnemonic;
    int bytes, count;
    Location operands[3];
    int mask;
    bool zeroes;
    int immediate; // of vinsertps
} VectorInstruction;

static void emit_vector(Code *code, VectorInstruction given) {
    static const struct {
        int first_register;
        ZydisBroadcastMode broadcast;
    } WIDTHS[] = {{ZYDIS_REGISTER_XMM0, ZYDIS_BROADCAST_MODE_1_TO_4},
                  {ZYDIS_REGISTER_YMM0, ZYDIS_BROADCAST_MODE_1_TO_8},
                  {ZYDIS_REGISTER_ZMM0, ZYDIS_BROADCAST_MODE_1_TO_16}};
    ZydisMnemonic mnemonic = given.mnemonic;
    const Location *last = &given.operands[given.count - 1];
    bool takes_word = mnemonic == ZYDIS_MNEMONIC_VMOVSS || mnemonic == ZYDIS_MNEMONIC_VMAXSS ||
                      mnemonic == ZYDIS_MNEMONIC_VINSERTPS ||
                      mnemonic == ZYDIS_MNEMONIC_VBROADCASTSS;
    int mask = last->mask ? last->mask : given.mask;
    ZydisEncoderRequest request = {.mnemonic = mnemonic,
                                   .evex.zeroing_mask = last->mask || (mask && given.zeroes)};
    if (last->is_single && !takes_word)
        request.evex.broadcast = WIDTHS[given.bytes / 32].broadcast;
    bool needs_evex = given.bytes == 64 || mask || request.evex.broadcast;
    for (int i = 0; i < given.count; i++)
        needs_evex |= given.operands[i].where == IN_REGISTER && given.operands[i].number >= 16;
    for (int i = 0; i < given.count; i++) {
        Location at = given.operands[i];
        request.operands[request.operand_count++] =
            at.where == IN_REGISTER
                ? register_argument(WIDTHS[given.bytes / 32].first_register + at.number)
                : memory_argument(at, takes_word || at.is_single ? 4 : given.bytes);
        if (i == 0 && needs_evex && mnemonic != ZYDIS_MNEMONIC_VINSERTPS)
            request.operands[request.operand_count++] = register_argument(ZYDIS_REGISTER_K0 + mask);
    }
    if (mnemonic == ZYDIS_MNEMONIC_VINSERTPS)
        request.operands[request.operand_count++] = immediate_argument(given.immediate);
    encode(code, &request);
}

#define EMIT_VECTOR(code, name, ...) \
    emit_vector(code, (VectorInstruction){ZYDIS_MNEMONIC_##name, .bytes = __VA_ARGS__})

void emit_move_vector(Code *code, int bytes, Location to, Location from) {
    if (from.is_single)
        EMIT_VECTOR(code, VBROADCASTSS, bytes, 2, {to, from});
    else if (bytes == 4)
        EMIT_VECTOR(code, VMOVSS, 16, 2, {to, from});
    else
        EMIT_VECTOR(code, VMOVUPS, bytes, 2, {to, from});
}

bool drop_mask(Effect *effect) {
    enum { MASK_BYTE = 3, MASK_AND_ZEROING = 0x87 };
    Effect masked = *effect;
    ZydisDecodedInstruction info;
    if (!decode_without_operands(masked.bytes, masked.length, &info))
        return false;
    masked.bytes[info.raw.evex.offset + MASK_BYTE] &= ~MASK_AND_ZEROING;
    return effect_decode(masked.bytes, masked.length, masked.address, effect);
}

static int bytes_of(const Arithmetic *arithmetic) {
    return arithmetic->lanes == 1 ? 16 : 4 * arithmetic->lanes;
}

// A register that the arithmetic does not use. The choice changes from site to site: to borrow the
// same one each time would chain all of a loop's operations together.
static Location find_other(const Arithmetic *arithmetic) {
    for (size_t turn = arithmetic->number;; turn++) {
        int number = (int)(turn % 16);
        bool is_used = number == arithmetic->result || number == arithmetic->kept;
        for (int i = 0; i < arithmetic->source_count; i++)
            is_used |= is_in_register(arithmetic->sources[i], number);
        if (!is_used)
            return in_register(number);
    }
}

static void emit_load(Code *code, const Arithmetic *arithmetic, Location from) {
    Location target = in_register(arithmetic->result);
    if (arithmetic->lanes == 1)
        EMIT_VECTOR(code, VINSERTPS, 16, 3, {target, in_register(arithmetic->kept), from});
    else
        emit_move_vector(code, bytes_of(arithmetic), target, from);
}

static void emit_site(Code *code, Arithmetic *arithmetic) {
    arithmetic->begin = code->length;
    // Operands in memory are loaded all the same, so that their pages join the footprint. That
    // overwrites the result, so those in registers come first.
    for (int loads = 0; loads < 2; loads++) {
        for (int i = 0; i < arithmetic->source_count; i++) {
            Location source = arithmetic->sources[i];
            if ((source.where != IN_REGISTER) != loads)
                continue;
            if (loads)
                emit_load(code, arithmetic, source);
            if (arithmetic->commutes && i < 2)
                emit_move_vector(code, 4, CONTEXT(site_operands[arithmetic->number][i]),
                                 loads ? in_register(arithmetic->result) : source);
        }
    }
    size_t clock = offsetof(Context, counters[arithmetic->kind == ADDS ? SUM_CLOCK : OTHER_CLOCK]);
    emit_load(code, arithmetic, in_context(clock + 1, 4));
    arithmetic->end = code->length;
}

void emit_marker(Code *code, Arithmetic *arithmetic, Location target, int mask, bool zeroes) {
    enum { CLEAR_ALL_BUT_FIRST = 0xe };
    arithmetic->result = target.number;
    if (target.where == IN_REGISTER && !mask) {
        emit_site(code, arithmetic);
        return;
    }
    // Only AVX-512 comes here. The result is made in a borrowed register, and then moved.
    Location result = find_other(arithmetic);
    int bytes = bytes_of(arithmetic);
    arithmetic->result = result.number;
    emit_move_vector(code, sizeof(Lanes), CONTEXT(saved_vectors[0]), result);
    emit_site(code, arithmetic);
    if (target.where == IN_CONTEXT) {
        // A mask is zero in all the lanes that were not compared.
        if (arithmetic->lanes == 1)
            EMIT_VECTOR(code, VINSERTPS, 16, 3, {result, result, result},
                        .immediate = CLEAR_ALL_BUT_FIRST);
        EMIT_VECTOR(code, VMOVUPS, bytes, 2, {result, result}, mask, true);
        emit_move_vector(code, sizeof(Lanes), target, result);
    } else if (target.where == IN_WINDOW) {
        emit_move_vector(code, 4 * arithmetic->lanes, target, result);
    } else if (arithmetic->lanes == 1) {
        EMIT_VECTOR(code, VMOVSS, 16, 3, {target, result, result}, mask, zeroes);
    } else {
        EMIT_VECTOR(code, VMOVUPS, bytes, 2, {target, result}, mask, zeroes);
    }
    emit_move_vector(code, sizeof(Lanes), result, CONTEXT(saved_vectors[0]));
}

static const ZydisMnemonic MNEMONICS[] = {
    [PLAN_MAX] = ZYDIS_MNEMONIC_VPMAXUD,           [PLAN_ADD] = ZYDIS_MNEMONIC_VPADDD,
    [PLAN_SUBTRACT] = ZYDIS_MNEMONIC_VPSUBD,       [PLAN_MULTIPLY] = ZYDIS_MNEMONIC_VPMULLD,
    [PLAN_SHUFFLE_BYTES] = ZYDIS_MNEMONIC_VPSHUFB, [PLAN_ADD_FLOATS] = ZYDIS_MNEMONIC_VADDPS,
    [PLAN_MULTIPLY_FLOATS] = ZYDIS_MNEMONIC_VMULPS};

// The steps work in the target itself if they can, or else in a register that the nest leaves
// alone, or else in a borrowed one. On one lane only the maximum has an instruction that keeps the
// other lanes; other steps work on all, and the first lane is then put into place.
void emit_plan(Code *code, const Arithmetic *arithmetic, Plan plan, uint32_t used,
               int vector_bytes) {
    Location target = in_register(arithmetic->result);
    int bytes = bytes_of(arithmetic);
    bool is_scalar = arithmetic->lanes == 1;
    bool is_scalar_max = is_scalar && plan.count > 0 && plan.steps[0].op == PLAN_MAX &&
                         is_in_register(plan.start, arithmetic->kept);
    bool needs_insert = is_scalar && !is_scalar_max;
    bool needs_other = needs_insert;
    Location *single = NULL; // an operand that only AVX-512 could broadcast
    for (int i = 0; i < plan.count; i++) {
        Location *operand = &plan.steps[i].operand;
        single = operand->is_single && !is_scalar_max && vector_bytes < 64 ? operand : single;
        needs_other |= single || (is_in_register(*operand, target.number) &&
                                  (i > 0 || plan.start.where != IN_REGISTER));
    }
    uint32_t unused = ~used & (vector_bytes == 64 ? UINT32_MAX : UINT16_MAX);
    Location work = !needs_other ? target
                    : unused     ? in_register(__builtin_ctz(unused))
                                 : find_other(arithmetic);
    int saved_bytes = arithmetic->is_narrow ? 16 : vector_bytes;
    if (needs_other && !unused)
        emit_move_vector(code, saved_bytes, CONTEXT(saved_vectors[1]), work);
    if (single) {
        emit_move_vector(code, bytes, work, *single);
        emit_move_vector(code, bytes, CONTEXT(broadcast), work);
    }
    Location so_far = plan.start;
    if (so_far.where != IN_REGISTER || (plan.count == 0 && !is_scalar))
        emit_move_vector(code, bytes, so_far = work, plan.start);
    for (int i = 0; i < plan.count; i++, so_far = work) {
        Location operand =
            single && plan.steps[i].operand.is_single ? CONTEXT(broadcast) : plan.steps[i].operand;
        Location to = i + 1 == plan.count && !needs_insert ? target : work;
        emit_vector(code, (VectorInstruction){is_scalar_max ? ZYDIS_MNEMONIC_VMAXSS
                                                            : MNEMONICS[plan.steps[i].op],
                                              bytes, 3, .operands = {to, so_far, operand}});
    }
    if (needs_insert)
        EMIT_VECTOR(code, VMOVSS, 16, 3, {target, in_register(arithmetic->kept), so_far});
    if (needs_other && !unused)
        emit_move_vector(code, saved_bytes, work, CONTEXT(saved_vectors[1]));
}
