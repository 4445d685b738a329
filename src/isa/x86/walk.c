#include "isa/x86/walk.h"

enum { SAVED_BY_CALLEE = 1 << 3 | 1 << 5 | 0xf000 };

static bool value_of(const Walk *walk, ZydisRegister reg, uint64_t *value) {
    int number = decode_general_number(reg);
    *value = number >= 0 ? walk->values[number] : reg == ZYDIS_REGISTER_RIP ? walk->next : 0;
    return number >= 0 ? walk->known >> number & 1
                       : reg == ZYDIS_REGISTER_RIP || reg == ZYDIS_REGISTER_NONE;
}

bool walk_address(const Walk *walk, const ZydisDecodedOperand *memory, uint64_t *address) {
    uint64_t base;
    uint64_t index;
    if (!value_of(walk, memory->mem.base, &base) || !value_of(walk, memory->mem.index, &index))
        return false;
    *address = base + index * memory->mem.scale + (uint64_t)memory->mem.disp.value;
    return true;
}

static bool operand_value(const Walk *walk, const ZydisDecodedOperand *operand, uint64_t *value) {
    if (operand->type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
               value_of(walk, operand->reg.value, value);
    *value = operand->imm.value.u + (operand->imm.is_relative ? walk->next : 0);
    return true;
}

bool walk_result(const Walk *walk, uint64_t *value) {
    const ZydisDecodedOperand *operands = walk->decoded.operands;
    if (walk->decoded.info.operand_count_visible != 2 ||
        operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER || operands[0].size < 32)
        return false;
    uint64_t old = 0;
    bool is_known = false;
    switch (walk->decoded.info.mnemonic) {
    case ZYDIS_MNEMONIC_LEA: is_known = walk_address(walk, &operands[1], value); break;
    case ZYDIS_MNEMONIC_MOV: is_known = operand_value(walk, &operands[1], value); break;
    case ZYDIS_MNEMONIC_ADD:
        is_known =
            operand_value(walk, &operands[0], &old) && operand_value(walk, &operands[1], value);
        break;
    default: break;
    }
    if (is_known)
        *value = operands[0].size == 32 ? (uint32_t)(*value + old) : *value + old;
    return is_known;
}

bool walk_target(const Walk *walk, uint64_t *target) {
    return walk->decoded.info.operand_count_visible == 1 &&
           operand_value(walk, &walk->decoded.operands[0], target);
}

static void apply(Walk *walk) {
    const Decoded *decoded = &walk->decoded;
    uint64_t result;
    bool has_result = walk_result(walk, &result);
    for (int i = 0; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        int number = decode_general_number(operand->reg.value);
        if (number >= 0 && i == 0 && has_result) {
            walk->values[number] = result;
            walk->known |= (uint16_t)(1 << number);
        } else if (number >= 0) {
            walk->known &= (uint16_t) ~(1 << number);
        }
    }
    if (decoded->info.mnemonic == ZYDIS_MNEMONIC_CALL)
        walk->known &= SAVED_BY_CALLEE;
}

bool walk_step(Walk *walk) {
    if (walk->is_pending)
        apply(walk);
    for (walk->is_pending = false; walk->next < walk->end && !walk->is_pending;) {
        const uint8_t *bytes = walk->extent->bytes + (walk->next - walk->extent->address);
        // Zeros are padding, and an odd number of them would swallow what follows.
        bool is_zero = bytes[0] == 0 &&
                       (walk->end - walk->next < 2 || bytes[1] == 0 || (walk->next + 1) % 16 == 0);
        walk->is_pending = !is_zero && decode_instruction(bytes, walk->end - walk->next, walk->next,
                                                          &walk->decoded);
        walk->next += walk->is_pending ? walk->decoded.info.length : 1;
    }
    return walk->is_pending;
}
