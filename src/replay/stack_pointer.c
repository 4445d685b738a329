// The stack pointer of a replay is ours. Where an instruction needs the program's as a number, or
// changes it, another register stands in.
#include "replay/recoder.h"

static bool is_stack_pointer(ZydisRegister reg) {
    return decode_general_number(reg) == RSP;
}

bool stack_pointer_is_needed(const Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    for (int i = 0; i < decoded->info.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && is_stack_pointer(operand->reg.value))
            return true;
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && is_stack_pointer(operand->mem.base) &&
            (operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN || !(recoder->frame_registers >> RSP & 1)))
            return true;
    }
    return false;
}

static int find_spare(const Recoder *recoder) {
    const Decoded *decoded = &recoder->decoded;
    unsigned used = 1 << RSP | 1 << RCX;
    for (int i = 0; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        bool is_memory = operand->type == ZYDIS_OPERAND_TYPE_MEMORY;
        ZydisRegister registers[] = {is_memory ? operand->mem.base
                                     : operand->type == ZYDIS_OPERAND_TYPE_REGISTER
                                         ? operand->reg.value
                                         : ZYDIS_REGISTER_NONE,
                                     is_memory ? operand->mem.index : ZYDIS_REGISTER_NONE};
        for (int k = 0; k < 2; k++)
            used |= decode_general_number(registers[k]) < 0
                        ? 0
                        : 1U << decode_general_number(registers[k]);
    }
    return __builtin_ctz(~used);
}

// Returns whether the instruction writes the stack pointer.
static bool substitute(Recoder *recoder, int spare) {
    static const char UNUSUAL[] = "it uses the stack pointer in an unusual way";
    Decoded *decoded = &recoder->decoded;
    ZydisEncoderRequest request;
    if (!ZYAN_SUCCESS(ZydisEncoderDecodedInstructionToEncoderRequest(
            &decoded->info, decoded->operands, decoded->info.operand_count_visible, &request)))
        recoder_refuse(recoder, UNUSUAL);
    bool writes = false;
    for (int i = 0; i < request.operand_count; i++) {
        ZydisEncoderOperand *operand = &request.operands[i];
        bool is_memory = operand->type == ZYDIS_OPERAND_TYPE_MEMORY;
        ZydisRegister *reg = is_memory ? &operand->mem.base : &operand->reg.value;
        if (*reg == ZYDIS_REGISTER_RIP || (is_stack_pointer(*reg) && *reg != ZYDIS_REGISTER_RSP))
            recoder_refuse(recoder, UNUSUAL);
        if (*reg != ZYDIS_REGISTER_RSP)
            continue;
        *reg = ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, (uint8_t)spare);
        writes |= !is_memory && (decoded->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE);
    }
    ZyanUSize length = sizeof recoder->bytes;
    if (!ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, recoder->bytes, &length)) ||
        !decode_instruction(recoder->bytes, length, decoded->address, decoded))
        recoder_refuse(recoder, UNUSUAL);
    return writes;
}

static uint16_t with_bit_of(uint16_t mask, uint16_t other, uint16_t bit) {
    return (mask & ~bit) | (other & bit);
}

void stack_pointer_lend(Recoder *recoder, void (*recode)(Recoder *)) {
    if (recoder->state.kinds.return_address)
        recoder_refuse(recoder, "it calls a function that is no simple copy");
    int spare = find_spare(recoder);
    uint16_t bit = (uint16_t)(1 << spare);
    bool writes = substitute(recoder, spare);
    State *state = &recoder->state;
    State before = *state;
    uint16_t frame_registers = recoder->frame_registers;
    uint16_t used_frame_registers = recoder->used_frame_registers;
    recoder->used_frame_registers &= ~bit;
    recode_note_general(recoder, state, spare, 64, false, NO_ORIGIN);
    FOR_BOTH (recoder, code) {
        encode_general(code, MOV_STORE, 8, spare, CONTEXT(lent_general));
        encode_general(code, MOV_LOAD, 8, spare, CONTEXT(general[RSP]));
    }
    recode(recoder);
    places_check_general(recoder, spare, 8, "an address may depend on tensor data");
    FOR_BOTH (recoder, code) {
        if (writes)
            encode_general(code, MOV_STORE, 8, spare, CONTEXT(general[RSP]));
        encode_general(code, MOV_LOAD, 8, spare, CONTEXT(lent_general));
    }
    state->kinds.general_keys =
        with_bit_of(state->kinds.general_keys, before.kinds.general_keys, bit);
    state->kinds.murky = with_bit_of(state->kinds.murky, before.kinds.murky, bit);
    state->kinds.low_bytes = with_bit_of(state->kinds.low_bytes, before.kinds.low_bytes, bit);
    state->general[spare] = before.general[spare];
    recoder->frame_registers = with_bit_of(recoder->frame_registers, frame_registers, bit);
    recoder->used_frame_registers =
        with_bit_of(recoder->used_frame_registers, used_frame_registers, bit);
    if (writes)
        recode_note_general(recoder, state, RSP, 64, false, NO_ORIGIN);
}
