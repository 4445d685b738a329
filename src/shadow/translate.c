// Turns machine code into blocks of instructions, each with its handler.
#include "isa/x86/extensions.h"
#include "isa/x86/stub.h"
#include "shadow/interpreter.h"

enum { MAX_BLOCK_INSTRUCTIONS = 256 };

static void run_in_process(Machine *machine, Instruction *instruction) {
    (void)instruction;
    machine->requests |= WANTS_STEP;
}

void instruction_decode(const Instruction *instruction, Decoded *decoded) {
    if (!decode_instruction(instruction->bytes, instruction->length, instruction->address, decoded))
        *decoded = (Decoded){.address = instruction->address};
}

static uint8_t address_register(ZydisRegister reg) {
    int number = decode_general_number(reg);
    return number < 0 ? ZERO_REGISTER : (uint8_t)number;
}

// False for an address that is not a sum of two 64-bit registers and a constant.
static bool describe_address(const Decoded *decoded, const ZydisDecodedOperandMem *memory,
                             Instruction *instruction) {
    instruction->base = address_register(memory->base);
    instruction->index = address_register(memory->index);
    instruction->shift = memory->scale ? (uint8_t)__builtin_ctz(memory->scale) : 0;
    instruction->displacement = memory->disp.value;
    if (memory->base == ZYDIS_REGISTER_RIP)
        instruction->displacement += (int64_t)(decoded->address + decoded->info.length);
    if (memory->type != ZYDIS_MEMOP_TYPE_AGEN &&
        (memory->segment == ZYDIS_REGISTER_FS || memory->segment == ZYDIS_REGISTER_GS)) {
        uint8_t segment = memory->segment == ZYDIS_REGISTER_FS ? FS_REGISTER : GS_REGISTER;
        if (instruction->base == ZERO_REGISTER)
            instruction->base = segment;
        else if (memory->index == ZYDIS_REGISTER_NONE)
            instruction->index = segment;
        else
            return false;
    }
    return decoded->info.address_width == 64;
}

static Handler *choose_handler(Machine *machine, const Decoded *decoded, Instruction *instruction) {
    for (int i = 0; i < decoded->info.operand_count_visible; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY &&
            !describe_address(decoded, &decoded->operands[i].mem, instruction))
            return NULL;
    if (extension_is_wide(decoded))
        return wide_handler(machine, decoded, instruction);
    instruction->cleared_vectors = wide_cleared_vectors(decoded);
    instruction->clears_upper = decoded->info.encoding == ZYDIS_INSTRUCTION_ENCODING_VEX;
    Handler *handler = control_handler(decoded, instruction);
    if (!handler)
        handler = integer_handler(decoded, instruction);
    if (!handler)
        handler = string_handler(decoded, instruction);
    if (handler || !stub_processor_has(decoded))
        return handler;
    handler = masked_handler(decoded, instruction);
    if (handler || !stub_supports(decoded))
        return handler;
    handler = sum_handler(decoded, instruction);
    if (!handler)
        handler = widening_handler(machine, decoded, instruction);
    if (!handler)
        handler = move_handler(machine, decoded, instruction);
    return handler ? handler : run_generic;
}

void translate_part(Machine *machine, Instruction *part) {
    Decoded decoded;
    instruction_decode(part, &decoded);
    part->is_part = true;
    part->run = choose_handler(machine, &decoded, part);
}

void instruction_free(Instruction *instruction) {
    free(instruction->permutation);
    free(instruction->generic);
    wide_free(instruction->wide);
}

static void translate(Machine *machine, uint64_t address, Instruction *instruction) {
    *instruction = (Instruction){.address = address, .base = ZERO_REGISTER, .index = ZERO_REGISTER};
    size_t size =
        memory_read_code(&machine->memory, address, instruction->bytes, sizeof instruction->bytes);
    Decoded decoded;
    if (decode_instruction(instruction->bytes, size, address, &decoded)) {
        instruction->length = decoded.info.length;
        instruction->run = choose_handler(machine, &decoded, instruction);
        status_watch(&decoded, instruction);
    }
    if (!instruction->run) {
        instruction->run = run_in_process;
        instruction->ends_block = true;
    }
}

static Block *new_block(Machine *machine, uint64_t address) {
    Instruction instructions[MAX_BLOCK_INSTRUCTIONS];
    size_t count = 0;
    uint64_t end = address;
    do {
        translate(machine, end, &instructions[count]);
        end += instructions[count].length;
    } while (!instructions[count++].ends_block && count < MAX_BLOCK_INSTRUCTIONS &&
             !nests_place(&machine->nests, end).starts_block);
    instructions[count - 1].ends_block = true;

    Block *block = malloc(sizeof *block + count * sizeof(Instruction));
    if (!block || !list_push(&machine->blocks, block)) {
        for (size_t i = 0; i < count; i++)
            instruction_free(&instructions[i]);
        free(block);
        return NULL;
    }
    *block = (Block){.address = address, .end = end, .count = count, .region = machine->region};
    block->place = nests_place(&machine->nests, address);
    block->is_watched = block->place.nest != 0;
    block->successors[0] = block->successors[1] = block;
    memcpy(block->instructions, instructions, count * sizeof(Instruction));
    wide_watch_block(machine, block);
    return block;
}

Block *translate_block(Machine *machine, uint64_t address) {
    MapValue *known = map_insert(&machine->blocks_by_address, address);
    if (known && (!known->pointer || ((Block *)known->pointer)->address != address))
        known->pointer = new_block(machine, address);
    if (!known || !known->pointer) {
        machine->formula.exhausted = true;
        machine_abandon(machine);
    }
    return known->pointer;
}

void translate_forget(Machine *machine, uint64_t address, uint64_t size) {
    for (size_t i = 0; i < machine->blocks.count; i++)
        if (machine->blocks.items[i]->address - address < size)
            machine->blocks.items[i]->address = 0;
}

bool translate_visit(Machine *machine, const Instruction *instruction) {
    size_t before = machine->visited.count;
    if (!map_insert(&machine->visited, instruction->address))
        machine->formula.exhausted = true;
    return machine->visited.count > before;
}

void translate_free(Machine *machine) {
    for (size_t i = 0; i < machine->blocks.count; i++) {
        Block *block = machine->blocks.items[i];
        for (size_t k = 0; k < block->count; k++)
            instruction_free(&block->instructions[k]);
        free(block);
    }
    list_free(&machine->blocks);
    map_free(&machine->blocks_by_address);
    map_free(&machine->visited);
}
