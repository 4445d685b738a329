#include "shadow/wide/parts.h"

PartOperand part_register(int number, int half, int size) {
    return (PartOperand){.kind = WIDE_VECTOR,
                         .slot = wide_slot(number, half),
                         .size = (uint8_t)(size > PIECE_BYTES ? PIECE_BYTES : size)};
}

// Operands in the same slot get the same register, since that makes an idiom.
static ZydisRegister register_for(Instruction *part, int *used, const PartOperand *operand) {
    int number = 0;
    while (number < *used && part->slots[number] != operand->slot)
        number++;
    *used += number == *used;
    part->slots[number] = operand->slot;
    return ZydisRegisterEncode(
        operand->size == PIECE_BYTES ? ZYDIS_REGCLASS_YMM : ZYDIS_REGCLASS_XMM, (uint8_t)number);
}

static bool encode(Instruction *part, ZydisMnemonic mnemonic, const PartOperand *operands,
                   int count, int immediate) {
    ZydisEncoderRequest request = {.machine_mode = ZYDIS_MACHINE_MODE_LONG_64,
                                   .allowed_encodings = ZYDIS_ENCODABLE_ENCODING_VEX,
                                   .mnemonic = mnemonic,
                                   .operand_count = (uint8_t)count};
    int used = 0;
    for (int i = 0; i < count; i++) {
        const PartOperand *given = &operands[i];
        request.operands[i] =
            given->kind == WIDE_MEMORY
                ? (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_MEMORY,
                                        .mem = {.base = ZYDIS_REGISTER_RAX, .size = given->size}}
                : (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_REGISTER,
                                        .reg = {.value = given->kind == WIDE_VECTOR
                                                             ? register_for(part, &used, given)
                                                             : given->reg,
                                                .is4 = i == PART_REGISTERS - 1}};
    }
    if (immediate != NO_IMMEDIATE)
        request.operands[request.operand_count++] =
            (ZydisEncoderOperand){.type = ZYDIS_OPERAND_TYPE_IMMEDIATE, .imm.u = immediate};
    ZyanUSize length = sizeof part->bytes;
    bool ok = ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, part->bytes, &length));
    part->length = (uint8_t)length;
    return ok;
}

void part_add(Lowering *lowering, ZydisMnemonic mnemonic, const PartOperand *operands, int count,
              int immediate) {
    const Instruction *whole = lowering->instruction;
    Instruction part = {.address = whole->address, .base = ZERO_REGISTER, .index = ZERO_REGISTER};
    lowering->failed = lowering->failed || !encode(&part, mnemonic, operands, count, immediate);
    if (lowering->failed)
        return;
    translate_part(lowering->machine, &part);
    for (int i = 0; i < count; i++) {
        if (operands[i].kind != WIDE_MEMORY)
            continue;
        part.base = whole->base;
        part.index = whole->index;
        part.shift = whole->shift;
        part.displacement = whole->displacement + operands[i].offset;
    }
    lowering->failed = !part.run || !list_push(&lowering->wide->parts, part);
    if (lowering->failed)
        instruction_free(&part);
}

void part_add_plain(Lowering *lowering, ZydisMnemonic mnemonic, int target, int left, int right) {
    int size = lowering->wide->size;
    PartOperand operands[] = {part_register(target, lowering->half, size),
                              part_register(left, lowering->half, size),
                              part_register(right, lowering->half, size)};
    part_add(lowering, mnemonic, operands, COUNT_OF(operands), NO_IMMEDIATE);
}
