// Instructions on general registers. They run as they are on values, and may only move keys.
#include "isa/x86/stub.h"
#include "replay/recoder.h"

static const char STEERS[] =
    "it computes with the bits of tensor data, or with an integer from a table";

void recode_copy(Recoder *recoder, const Rm *rm) {
    FOR_BOTH (recoder, code) {
        if (rm)
            encode_redirected(code, &recoder->decoded, recoder->bytes, *rm);
        else
            encode_bytes(code, recoder->bytes, recoder->decoded.info.length);
    }
}

void recode_note_general(Recoder *recoder, State *state, int number, int bits, bool is_key,
                         Origin origin) {
    Kinds *kinds = &state->kinds;
    uint16_t bit = (uint16_t)(1 << number);
    recoder->frame_registers &= ~bit;
    if (recoder->used_frame_registers & bit)
        recoder_begin_again(recoder);
    bool stays_murky = bits < 32 && ((kinds->general_keys | kinds->murky) & bit);
    kinds->general_keys = (kinds->general_keys & ~bit) | (is_key ? bit : 0);
    kinds->murky = (kinds->murky & ~bit) | (stays_murky ? bit : 0);
    kinds->low_bytes = (kinds->low_bytes & ~bit) | (stays_murky && bits == 8 ? bit : 0);
    state->general[number] = origin;
}

void recode_set_general(Recoder *recoder, const ZydisDecodedOperand *operand, bool is_key,
                        Origin origin) {
    recode_note_general(recoder, &recoder->state, decode_general_number(operand->reg.value),
                        decode_is_high_byte(operand->reg.value) ? 16 : operand->size, is_key,
                        origin);
}

static void store_immediate(Recoder *recoder, const MemoryPlace *place, uint64_t number) {
    if (number == 0) {
        recode_copy(recoder, &place->window);
        return;
    }
    int spare = RAX;
    while (spare == place->window.base || spare == place->window.index)
        spare++;
    for (size_t done = 0; done < place->size; done += 4) {
        Rm key = places_literal(recoder, (uint32_t)(number >> 8 * done));
        Rm word = place->window;
        word.displacement = (int32_t)((uint32_t)word.displacement + done);
        FOR_BOTH (recoder, code) {
            encode_general(code, MOV_STORE, 8, spare, CONTEXT(saved_general));
            encode_general(code, MOV_LOAD, 4, spare, key);
            encode_general(code, MOV_STORE, 4, spare, word);
            encode_general(code, MOV_LOAD, 8, spare, CONTEXT(saved_general));
        }
    }
}

// Zero is its own key. For any other number the code leaves, to have it made a literal.
static void store_through_pointer(Recoder *recoder, const MemoryPlace *place) {
    size_t sites[CODE_COUNT][VECTOR_LANES / 2];
    size_t pieces = (place->size + 7) / 8;
    Rm outgoing = CONTEXT(outgoing);
    recode_copy(recoder, &outgoing);
    for (int i = 0; i < CODE_COUNT; i++) {
        Code *code = &recoder->codes[i];
        encode_general(code, MOV_STORE, 8, RCX, CONTEXT(saved_general));
        for (size_t k = 0; k < pieces; k++) {
            encode_general(code, MOV_LOAD, place->size == 4 ? 4 : 8, RCX,
                           in_context(offsetof(Context, outgoing) + 8 * k));
            sites[i][k] = encode_jump_on_rcx(code, false);
        }
        encode_general(code, MOV_LOAD, 8, RCX, CONTEXT(saved_general));
    }
    recode_copy(recoder, &place->window);
    for (size_t k = 0; k < pieces; k++) {
        Exit *exit = blocks_add_exit(recoder, EXIT_TO_STORE, (size_t[]){sites[0][k], sites[1][k]});
        exit->rm = place->window;
        exit->size = place->size;
    }
}

void recode_store_value(Recoder *recoder, const MemoryPlace *place) {
    const ZydisDecodedOperand *source = &recoder->decoded.operands[1];
    bool is_whole = place->size % 4 == 0 && place->fixed % 4 == 0;
    bool is_immediate = source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && is_whole;
    if (place->is_on_stack) {
        Rm rm = places_store(recoder, place, is_immediate ? HOLDS_BOTH : HOLDS_VALUE, NO_ORIGIN);
        recode_copy(recoder, &rm);
    } else {
        places_store(recoder, place, HOLDS_KEY, NO_ORIGIN);
    }
    if (is_immediate)
        store_immediate(recoder, place, source->imm.value.u);
    else if (!place->is_on_stack)
        store_through_pointer(recoder, place);
}

static bool holds_key(const Recoder *recoder, const ZydisDecodedOperand *operand) {
    int number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER
                     ? decode_general_number(operand->reg.value)
                     : -1;
    return number >= 0 && operand->size >= 32 && (recoder->state.kinds.general_keys >> number & 1);
}

// False unless it is a move, and keys are what it moves.
static bool move_keys(Recoder *recoder, const MemoryPlace *place) {
    const ZydisDecodedOperand *target = &recoder->decoded.operands[0];
    const ZydisDecodedOperand *source = target + 1;
    ZydisMnemonic mnemonic = recoder->decoded.info.mnemonic;
    if ((mnemonic != ZYDIS_MNEMONIC_MOV && mnemonic != ZYDIS_MNEMONIC_MOVNTI) || target->size < 32)
        return false;
    Origin origin = NO_ORIGIN;
    if (holds_key(recoder, source))
        origin = recoder->state.general[decode_general_number(source->reg.value)];
    else if (source->type != ZYDIS_OPERAND_TYPE_MEMORY ||
             places_holding(recoder, place, &origin) != HOLDS_KEY)
        return false;
    bool stores = target->type == ZYDIS_OPERAND_TYPE_MEMORY;
    Rm rm = !place   ? in_register(0)
            : stores ? places_store(recoder, place, HOLDS_KEY, origin)
                     : places_load(recoder, place, false);
    recode_copy(recoder, place ? &rm : NULL);
    if (!stores)
        recode_set_general(recoder, target, true, origin);
    return true;
}

// A float's sign or its bits may be tested, if nothing but a short skip comes of it.
static bool test_key(Recoder *recoder) {
    const ZydisDecodedOperand *operands = recoder->decoded.operands;
    ZydisMnemonic mnemonic = recoder->decoded.info.mnemonic;
    if ((mnemonic != ZYDIS_MNEMONIC_TEST && mnemonic != ZYDIS_MNEMONIC_CMP) ||
        operands[0].size != 32 || !holds_key(recoder, &operands[0]) ||
        recoder->state.general[decode_general_number(operands[0].reg.value)] ||
        (operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE &&
         (operands[1].type != ZYDIS_OPERAND_TYPE_REGISTER ||
          operands[1].reg.value != operands[0].reg.value)))
        return false;
    Rm tested = in_register(decode_general_number(operands[0].reg.value));
    arithmetic_test(recoder, &tested, 1, true);
    return true;
}

static bool ignores_operands(const Decoded *decoded) {
    const ZydisDecodedOperand *operands = decoded->operands;
    ZydisMnemonic mnemonic = decoded->info.mnemonic;
    return (mnemonic == ZYDIS_MNEMONIC_XOR || mnemonic == ZYDIS_MNEMONIC_SUB ||
            mnemonic == ZYDIS_MNEMONIC_SBB) &&
           operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           operands[0].reg.value == operands[1].reg.value;
}

static void follow_registers(Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    const ZydisAccessedFlags *flags = decoded->info.cpu_flags;
    if (flags && (flags->tested & recoder->state.kinds.flags))
        recoder_refuse(recoder, "an integer depends on a test of tensor data");
    for (int writing = 0; writing < 2; writing++) {
        for (int i = 0; i < decoded->info.operand_count; i++) {
            const ZydisDecodedOperand *operand = &decoded->operands[i];
            int number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER
                             ? decode_general_number(operand->reg.value)
                             : -1;
            bool is_read = operand->actions &
                           (ZYDIS_OPERAND_ACTION_MASK_READ | ZYDIS_OPERAND_ACTION_CONDWRITE);
            if (number >= 0 && !writing && is_read && !ignores_operands(decoded))
                places_check_general(
                    recoder, number,
                    decode_is_high_byte(operand->reg.value) ? 2 : operand->size / 8, STEERS);
            if (number >= 0 && writing && (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
                recode_set_general(recoder, operand, false, NO_ORIGIN);
        }
    }
    // A shift by nothing leaves the flags, and so may an instruction for which they are undefined.
    bool may_keep = decoded->info.meta.category == ZYDIS_CATEGORY_SHIFT ||
                    decoded->info.meta.category == ZYDIS_CATEGORY_ROTATE;
    if (flags && !may_keep)
        recoder->state.kinds.flags &= ~(uint64_t)(flags->modified | flags->set_0 | flags->set_1);
}

static void recode_lea(Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    const ZydisDecodedOperand *target = &decoded->operands[0];
    const ZydisDecodedOperandMem *memory = &decoded->operands[1].mem;
    bool is_relative = decoded->info.attributes & ZYDIS_ATTRIB_IS_RELATIVE;
    if (is_relative && (target->size != 64 || decoded->info.address_width != 64))
        recoder_refuse(recoder, "an unusual kind of address");
    for (int i = 0; i < 2; i++)
        if (decode_general_number(i ? memory->index : memory->base) >= 0)
            places_check_general(recoder, decode_general_number(i ? memory->index : memory->base),
                                 8, STEERS);
    if (!is_relative)
        recode_copy(recoder, NULL);
    for (int i = 0; is_relative && i < CODE_COUNT; i++)
        encode_load_number(&recoder->codes[i], decode_general_number(target->reg.value),
                           decoded->address + decoded->info.length + (uint64_t)memory->disp.value);
    recode_set_general(recoder, target, false, NO_ORIGIN);
}

static bool is_division(const Decoded *decoded) {
    const ZydisDecodedOperand *divisor = &decoded->operands[0];
    return (decoded->info.mnemonic == ZYDIS_MNEMONIC_DIV ||
            decoded->info.mnemonic == ZYDIS_MNEMONIC_IDIV) &&
           (divisor->type == ZYDIS_OPERAND_TYPE_MEMORY ||
            decode_general_number(divisor->reg.value) != RSP);
}

void recode_general(Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    const ZydisDecodedOperand *operands = decoded->operands;
    if (decoded->info.mnemonic == ZYDIS_MNEMONIC_LEA) {
        recode_lea(recoder);
        return;
    }
    // This is what keeps the program's code from doing anything to our process.
    if ((!stub_supports(decoded) && !is_division(decoded)) ||
        decoded->info.meta.category == ZYDIS_CATEGORY_SEMAPHORE ||
        (decoded->info.attributes & ZYDIS_ATTRIB_HAS_LOCK))
        recoder_refuse(recoder, recoder->state.kinds.return_address
                                    ? "it calls a function that is no simple copy"
                                    : "it has an instruction that does more than compute");
    const ZydisDecodedOperand *memory = NULL;
    for (int i = 0; i < decoded->info.operand_count; i++)
        memory = operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY ? &operands[i] : memory;
    MemoryPlace place = memory ? places_locate(recoder, memory) : (MemoryPlace){0};
    if (move_keys(recoder, memory ? &place : NULL) || test_key(recoder))
        return;
    bool reads = memory && (memory->actions & ZYDIS_OPERAND_ACTION_MASK_READ);
    bool writes = memory && (memory->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE);
    Origin origin = NO_ORIGIN;
    if (reads &&
        (places_holding(recoder, &place, &origin) == HOLDS_KEY || (writes && !place.is_on_stack)))
        recoder_need_value(recoder, origin, STEERS);
    follow_registers(recoder);
    if (writes && !reads) {
        recode_store_value(recoder, &place);
        return;
    }
    Rm rm = reads ? places_load(recoder, &place, true) : in_register(0);
    if (writes)
        places_store(recoder, &place, HOLDS_VALUE, NO_ORIGIN);
    recode_copy(recoder, memory ? &rm : NULL);
}
