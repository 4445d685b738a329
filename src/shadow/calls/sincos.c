// Calls of the system's sincosf, which compilers make of a sinf and a cosf of one number. It stores
// its results, so function.c cannot take it.
#include <math.h>

#include "shadow/calls/calls.h"
#include "shadow/trials/trial.h"
#include "support/bits.h"

enum { STACK_GAP = 256, MAX_STEPS = 600 };

static float float_at(Machine *machine, uint64_t address) {
    return float_of_bits(memory_load_word(&machine->memory, address, 0).bits);
}

static bool gives_both_at(Machine *machine, uint64_t function, float x) {
    Cpu *cpu = &machine->cpu;
    uint64_t results = (cpu->general[STACK_POINTER] - STACK_GAP) & ~(uint64_t)31;
    Trial trial;
    trial_begin(machine, &trial, MODE_PROBE);
    store_integer(machine, results, 8, 0, 0);
    cpu_set_vector_word(cpu, 0, 0, word_concrete(bits_of_float(x)));
    set_general(cpu, FIRST_ARGUMENT, 8, results, 0);
    set_general(cpu, SECOND_ARGUMENT, 8, results + 4, 0);
    bool gives = trial_call(machine, function, results, MAX_STEPS) &&
                 fabsf(float_at(machine, results) - sinf(x)) < 1e-6F &&
                 fabsf(float_at(machine, results + 4) - cosf(x)) < 1e-6F;
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
    return gives;
}

bool sincos_begins_at(Machine *machine, uint64_t address) {
    return machine_in_system_library(machine, address) &&
           memory_is_mapped(&machine->memory, machine->cpu.general[STACK_POINTER] - 2 * STACK_GAP,
                            1) &&
           gives_both_at(machine, address, 0.7F) && gives_both_at(machine, address, -26.3F);
}

bool sincos_apply(Machine *machine) {
    Cpu *cpu = &machine->cpu;
    Formula *formula = &machine->formula;
    const uint64_t places[] = {cpu->general[FIRST_ARGUMENT], cpu->general[SECOND_ARGUMENT]};
    if (((cpu->general_tags[FIRST_ARGUMENT] | cpu->general_tags[SECOND_ARGUMENT]) &
         DYNAMIC_IN_PAIR) ||
        (places[0] | places[1]) % 4 != 0)
        return false;
    require_mapped(machine, places[0], 4);
    require_mapped(machine, places[1], 4);
    Word argument = vector_word(&cpu->vectors[0], 0);
    Tag tag = word_settle(formula, &argument);
    for (int i = 0; i < 2; i++) {
        ExprOp op = i == 0 ? EXPR_SIN : EXPR_COS;
        float result = algebra_evaluate(op, float_of_bits(argument.bits), 0);
        store_integer(machine, places[i], 4, bits_of_float(result),
                      algebra_apply(formula, op, tag, TAG_ZERO));
    }
    cpu_clear_vectors(cpu);
    return true;
}
