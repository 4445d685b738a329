// Block copies and fills, with which memcpy and memset handle large sizes. `target` points to the
// destination, `right` to the source or holds the filling, and `left` counts the elements.
#include "shadow/core/addresses.h"
#include "shadow/core/scheduler.h"
#include "shadow/core/watching.h"
#include "shadow/handlers/handlers.h"

// A trial run must stay short.
enum { MAX_TRIAL_BYTES = 4096 };

static const char TAINTED_RANGE[] = "copy whose range depends on tensor data";

// Returns how many bytes to handle.
static uint64_t begin(Machine *machine, Instruction *instruction, bool reads_memory) {
    Cpu *cpu = &machine->cpu;
    uint64_t size;
    if (__builtin_mul_overflow(instruction->size,
                               instruction->repeats ? cpu->general[instruction->left] : 1, &size) ||
        (cpu->other_flags & FLAG_DIRECTION) ||
        (machine->mode != MODE_NORMAL && size > MAX_TRIAL_BYTES))
        machine_abandon(machine);
    require_mapped(machine, cpu->general[instruction->target], size);
    require_mapped(machine, cpu->general[instruction->right], reads_memory ? size : 0);
    machine_require_static(machine, cpu->general_tags[instruction->target], TAINTED_RANGE);
    machine_require_static(machine, instruction->repeats ? cpu->general_tags[instruction->left] : 0,
                           TAINTED_RANGE);
    return size;
}

static void finish(Cpu *cpu, const Instruction *instruction, uint64_t size, bool reads_memory) {
    set_general(cpu, instruction->target, 8, cpu->general[instruction->target] + size, 0);
    if (reads_memory)
        set_general(cpu, instruction->right, 8, cpu->general[instruction->right] + size, 0);
    if (instruction->repeats)
        set_general(cpu, instruction->left, 8, 0, 0);
}

// A whole word of the destination is stored at once, or its later bytes would drop the taint of the
// earlier ones.
static size_t next_piece(uint64_t to, uint64_t left) {
    if (to % 4 == 0 && left >= HALF_BYTES)
        return HALF_BYTES;
    size_t rest_of_word = 4 - to % 4;
    return left < rest_of_word ? left : rest_of_word;
}

static bool copy_row(Machine *machine, Instruction *instruction, uint64_t size) {
    Cpu *cpu = &machine->cpu;
    if (!address_copy(machine, cpu->general[instruction->target], instruction->right, size))
        return false;
    Address end;
    address_of_register(machine, instruction->right, &end);
    address_add(machine, &end, id_function_constant(size), 0);
    finish(cpu, instruction, size, true);
    cpu->general_tags[instruction->right] =
        address_tags(machine, &end, cpu->general[instruction->right], 8);
    return true;
}

static void run_copy(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    uint64_t size = begin(machine, instruction, true);
    uint64_t to = cpu->general[instruction->target];
    uint64_t from = cpu->general[instruction->right];
    // No word may be written before all of it has been read.
    if (to - from < size || from - to < 4)
        machine_abandon(machine);
    if ((cpu->general_tags[instruction->right] & DYNAMIC_IN_PAIR) &&
        copy_row(machine, instruction, size))
        return;
    // A probe of memcpy only looks at the bytes.
    if (machine->mode != MODE_PROBE)
        machine_require_static(machine, cpu->general_tags[instruction->right], TAINTED_RANGE);
    if (machine->traffic && machine->mode == MODE_NORMAL && machine->scheduler->running == 0)
        traffic_note_copy(machine, to, from, size);
    Vector *buffer = &cpu->vectors[IN_MEMORY];
    for (uint64_t done = 0, piece; done < size; done += piece) {
        piece = next_piece(to + done, size - done);
        if (piece == HALF_BYTES) {
            load_vector(machine, from + done, HALF_BYTES, buffer);
            store_vector(machine, to + done, HALF_BYTES, buffer);
        } else {
            uint64_t tags;
            uint64_t value = load_integer_slowly(machine, from + done, piece, &tags);
            store_integer_slowly(machine, to + done, piece, value, tags);
        }
    }
    finish(cpu, instruction, size, true);
}

static void run_fill(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    uint64_t size = begin(machine, instruction, false);
    uint64_t to = cpu->general[instruction->target];
    uint64_t value = cpu->general[instruction->right];
    uint64_t tags = general_tags(cpu, instruction->right, instruction->size);
    // Unaligned, the two words of the filling would overwrite each other's taint.
    if (to % 4 != 0)
        tags = tag_pair(machine_taint(machine, TAG_ZERO, tags));
    bool widens = instruction->size == 1 && !tag_is_dynamic((Tag)tags);
    for (uint64_t done = 0, piece; done < size; done += piece) {
        piece = widens && next_piece(to + done, size - done) >= 4 ? 4 : instruction->size;
        if (widens && piece == 4)
            store_integer(machine, to + done, 4, (value & 0xff) * 0x01010101U, 0);
        else
            store_integer_slowly(machine, to + done, piece, value, tags);
    }
    finish(cpu, instruction, size, false);
}

Handler *block_handler(const Effect *effect, Instruction *instruction) {
    if (effect->op != EFFECT_COPY_BLOCK && effect->op != EFFECT_FILL_BLOCK)
        return NULL;
    instruction->size = (uint8_t)type_size(effect->type);
    instruction->repeats = effect->repeats;
    instruction->target = effect->operands[effect->target].number;
    instruction->right = effect_source(effect, 0)->number;
    instruction->left = effect->repeats ? effect_source(effect, 1)->number : ZERO_REGISTER;
    return effect->op == EFFECT_COPY_BLOCK ? run_copy : run_fill;
}
