// Turns machine code into blocks of instructions, each with its handler.
#include "shadow/interpreter.h"

enum { MAX_BLOCK_INSTRUCTIONS = 256 };

static void run_in_process(Machine *machine, Instruction *instruction) {
    (void)instruction;
    machine->requests |= WANTS_STEP;
}

Effect instruction_effect(const Instruction *instruction) {
    Effect effect;
    (void)effect_decode(instruction->bytes, instruction->length, instruction->address, &effect);
    return effect;
}

static Instruction new_instruction(const Effect *effect) {
    Instruction instruction = {.address = effect->address,
                               .length = effect->length,
                               .base = ZERO_REGISTER,
                               .index = ZERO_REGISTER,
                               .clears_upper = effect->clears_upper};
    memcpy(instruction.bytes, effect->bytes, sizeof instruction.bytes);
    return instruction;
}

// False for an address that needs more than two registers, its segment's among them.
static bool describe_address(const Addressing *memory, Instruction *instruction) {
    bool has_index = memory->index != UNUSED_REGISTER;
    instruction->base = memory->base == UNUSED_REGISTER ? ZERO_REGISTER : memory->base;
    instruction->index = has_index && !memory->index_size ? memory->index : ZERO_REGISTER;
    instruction->shift = memory->shift;
    instruction->displacement = memory->displacement;
    if (!memory->segment)
        return true;
    bool has_base = instruction->base != ZERO_REGISTER;
    *(has_base ? &instruction->index : &instruction->base) = ZERO_REGISTER + memory->segment;
    return !has_base || !has_index;
}

// The families with fast handlers come first. NULL if only the real process can run it.
static Handler *choose_handler(Machine *machine, const Effect *effect, Instruction *instruction) {
    if (!describe_address(&effect->addressing, instruction) || effect->is_irregular)
        return NULL;
    if (effect->uses_extended_state)
        return effect_is_available(effect) ? wide_handler(machine, effect, instruction) : NULL;
    instruction->cleared_vectors = wide_cleared_vectors(effect);
    Handler *handler = control_handler(effect, instruction);
    if (!handler)
        handler = integer_handler(effect, instruction);
    if (!handler)
        handler = string_handler(effect, instruction);
    if (!handler)
        handler = masked_handler(effect, instruction);
    if (handler || !stub_supports(effect))
        return handler;
    handler = sum_handler(effect, instruction);
    if (!handler)
        handler = widening_handler(machine, effect, instruction);
    if (!handler)
        handler = move_handler(machine, effect, instruction);
    return handler ? handler : run_generic;
}

Instruction translate_part(Machine *machine, const Part *part) {
    Instruction instruction = new_instruction(&part->effect);
    instruction.is_part = true;
    for (int i = 0; i < PART_REGISTERS; i++)
        instruction.slots[i] = wide_slot(part->pieces[i].number, part->pieces[i].half);
    instruction.run = choose_handler(machine, &part->effect, &instruction);
    return instruction;
}

void instruction_free(Instruction *instruction) {
    free(instruction->permutation);
    free(instruction->generic);
    wide_free(instruction->wide);
}

static void translate(Machine *machine, uint64_t address, Instruction *instruction) {
    Effect effect;
    bool is_valid = memory_decode(&machine->memory, address, &effect);
    *instruction = new_instruction(&effect);
    if (is_valid) {
        instruction->run = choose_handler(machine, &effect, instruction);
        status_watch(&effect, instruction);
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
