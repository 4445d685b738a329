#include "shadow/core/translate.h"

#include "shadow/calls/calls.h"
#include "shadow/extended/extended.h"
#include "shadow/handlers/handlers.h"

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

static uint16_t cleared_vectors(const Effect *effect) {
    if (effect->op == EFFECT_CLEAR_UPPER || effect->op == EFFECT_CLEAR_VECTORS)
        return UINT16_MAX;
    uint16_t vectors = 0;
    for (int i = 0; effect->clears_upper && i < effect->operand_count; i++)
        if (effect->operands[i].kind == OPERAND_VECTOR && effect->operands[i].writes)
            vectors |= 1 << effect->operands[i].number;
    return vectors;
}

static void run_and_clear(Machine *machine, Instruction *instruction) {
    instruction->run_unextended(machine, instruction);
    if (machine->requests & WANTS_STEP)
        return;
    for (unsigned vectors = instruction->cleared_vectors; vectors; vectors &= vectors - 1)
        piece_clear(&machine->cpu.vectors[piece_slot(__builtin_ctz(vectors), 1)]);
}

static void track_upper_pieces(const Machine *machine, Block *block) {
    for (size_t i = 0; machine->code->tracks_upper_pieces && i < block->count; i++) {
        Instruction *instruction = &block->instructions[i];
        if (instruction->cleared_vectors) {
            instruction->run_unextended = instruction->run;
            instruction->run = run_and_clear;
        }
    }
}

void translate_track_upper_pieces(Machine *machine) {
    if (machine->code->tracks_upper_pieces)
        return;
    machine->code->tracks_upper_pieces = true;
    for (size_t i = 0; i < machine->code->blocks.count; i++)
        track_upper_pieces(machine, machine->code->blocks.items[i]);
}

static Instruction new_instruction(const Effect *effect) {
    Instruction instruction = {.address = effect->address,
                               .length = effect->length,
                               .base = ZERO_REGISTER,
                               .index = ZERO_REGISTER,
                               .clears_upper = effect->clears_upper,
                               .flags_read = effect->flags_read};
    memcpy(instruction.bytes, effect->bytes, sizeof instruction.bytes);
    const EffectOperand *memory =
        effect->memory != NO_OPERAND ? &effect->operands[effect->memory] : NULL;
    if (memory && (memory->reads || memory->writes) && effect->op < EFFECT_NOTHING &&
        !effect->addressing.index_size && memory->size <= UINT8_MAX) {
        instruction.access_size = (uint8_t)memory->size;
        instruction.access_writes = memory->writes;
    }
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
    Handler *handler = masked_handler(effect, instruction);
    if (effect->uses_extended_state && !instruction->is_part)
        return handler || !effect_is_available(effect)
                   ? handler
                   : extended_handler(machine, effect, instruction);
    instruction->cleared_vectors = cleared_vectors(effect);
    if (!handler)
        handler = control_handler(effect, instruction);
    if (!handler)
        handler = integer_handler(effect, instruction);
    if (!handler)
        handler = block_handler(effect, instruction);
    if (handler || !stub_supports(effect))
        return handler;
    handler = sum_handler(effect, instruction);
    if (!handler)
        handler = move_handler(machine, effect, instruction);
    return handler ? handler : run_generic;
}

Instruction translate_part(Machine *machine, const Part *part) {
    Instruction instruction = new_instruction(&part->effect);
    instruction.is_part = true;
    for (int i = 0; i < PART_REGISTERS; i++)
        instruction.slots[i] = piece_slot(part->pieces[i].number, part->pieces[i].half);
    instruction.run = choose_handler(machine, &part->effect, &instruction);
    return instruction;
}

void instruction_free(Instruction *instruction) {
    free(instruction->permutation);
    free(instruction->generic);
    extended_free(instruction->extended);
}

static void translate(Machine *machine, uint64_t address, Instruction *instruction) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    size_t size = memory_read_code(&machine->memory, address, bytes, sizeof bytes);
    Effect effect;
    bool is_valid = effect_decode(bytes, size, address, &effect);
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
             end != machine->code->mark && !nests_place(&machine->code->nests, end).starts_block);
    instructions[count - 1].ends_block = true;

    Block *block = malloc(sizeof *block + count * sizeof(Instruction));
    if (!block || !list_push(&machine->code->blocks, block)) {
        for (size_t i = 0; i < count; i++)
            instruction_free(&instructions[i]);
        free(block);
        return NULL;
    }
    *block = (Block){.address = address, .end = end, .count = count, .region = machine->region};
    block->place = nests_place(&machine->code->nests, address);
    block->is_watched = block->place.nest != 0 || address == machine->code->mark;
    block->successors[0] = block->successors[1] = block;
    memcpy(block->instructions, instructions, count * sizeof(Instruction));
    track_upper_pieces(machine, block);
    return block;
}

Block *translate_block(Machine *machine, uint64_t address) {
    MapValue *known = map_insert(&machine->code->blocks_by_address, address);
    if (known && (!known->pointer || ((Block *)known->pointer)->address != address))
        known->pointer = new_block(machine, address);
    if (!known || !known->pointer) {
        machine->formula.exhausted = true;
        machine_abandon(machine);
    }
    return known->pointer;
}

void translate_find_nests(Machine *machine, uint64_t function) {
    Nests *nests = &machine->code->nests;
    if (!map_find(&nests->functions, function))
        machine->formula.exhausted |= !map_insert(&nests->functions, function) ||
                                      (!machine_in_system_library(machine, function) &&
                                       !nests_add_function(nests, &machine->memory, function));
}

void translate_forget(Machine *machine, uint64_t address, uint64_t size) {
    for (size_t i = 0; i < machine->code->blocks.count; i++)
        if (machine->code->blocks.items[i]->address - address < size)
            machine->code->blocks.items[i]->address = 0;
}

bool translate_visit(Machine *machine, const Instruction *instruction) {
    size_t before = machine->code->visited.count;
    if (!map_insert(&machine->code->visited, instruction->address))
        machine->formula.exhausted = true;
    return machine->code->visited.count > before;
}

void translate_free(Machine *machine) {
    for (size_t i = 0; i < machine->code->blocks.count; i++) {
        Block *block = machine->code->blocks.items[i];
        for (size_t k = 0; k < block->count; k++)
            instruction_free(&block->instructions[k]);
        free(block);
    }
    list_free(&machine->code->blocks);
    map_free(&machine->code->blocks_by_address);
    map_free(&machine->code->visited);
}
