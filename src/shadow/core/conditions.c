// Turns a condition on the flags into a test of the tensor data that they come from.
#include "expr/bit_formulas.h"
#include "expr/nans.h"
#include "expr/signs.h"
#include "expr/trees.h"
#include "shadow/core/addresses.h"
#include "shadow/trials/trial.h"

Tag machine_flags_taint(Machine *machine) {
    const Tag *operands = machine->cpu.flags_operands;
    return algebra_opaque(&machine->formula, operands[0], operands[1],
                          machine_site(machine, machine->current));
}

enum { WENT_ONE_WAY = 1, WENT_OTHER_WAY = 2, WENT_BOTH_WAYS = 3 };

void machine_note_outcome(Machine *machine, Instruction *instruction, bool outcome) {
    if (instruction->outcomes == 0 && !list_push(&machine->trials->probed_branches, instruction))
        machine->formula.exhausted = true;
    instruction->outcomes |= outcome ? WENT_ONE_WAY : WENT_OTHER_WAY;
}

bool machine_take_coverage(Machine *machine, size_t first) {
    bool complete = true;
    for (size_t i = first; i < machine->trials->probed_branches.count; i++) {
        complete &= machine->trials->probed_branches.items[i]->outcomes == WENT_BOTH_WAYS;
        machine->trials->probed_branches.items[i]->outcomes = 0;
    }
    machine->trials->probed_branches.count = first;
    return complete;
}

static Condition float_condition(Formula *formula, const Tag operands[2], unsigned code) {
    Tag a = operands[0];
    Tag b = operands[1];
    Condition condition = {TAG_ZERO, false};
    switch (code & ~1U) {
    case IF_BELOW: condition = nans_or_unordered(formula, EXPR_LESS, a, b); break;
    case IF_BELOW_OR_EQUAL:
        condition = (Condition){algebra_apply(formula, EXPR_LESS, b, a), true};
        break;
    case IF_EQUAL:
    case IF_LESS_OR_EQUAL: // the sign and overflow flags are clear
        condition = nans_or_unordered(formula, EXPR_EQUAL, a, b);
        break;
    case IF_PARITY: condition = nans_unordered(formula, a, b); break;
    default: break;
    }
    condition.negated ^= code & 1;
    return condition;
}

static bool mask_condition(Machine *machine, unsigned code, Condition *condition) {
    const Cpu *cpu = &machine->cpu;
    uint32_t bits = formula_bits(&machine->formula, cpu->flags_operands[1]);
    bool asks_sign = (code & ~1U) == IF_NEGATIVE;
    if ((asks_sign ? cpu->tested_sign == 0 : (code & ~1U) != IF_EQUAL) ||
        !signs_test(&machine->formula, cpu->flags_operands[0],
                    asks_sign ? bits & cpu->tested_sign : bits, condition))
        return false;
    condition->negated ^= asks_sign == (code & 1);
    return true;
}

static uint32_t mask_of_flags(uint32_t flags, const void *instruction) {
    return condition_holds_for(flags, instruction) ? UINT32_MAX : 0;
}

static bool tabulated_condition(Machine *machine, Instruction *instruction, Condition *condition) {
    Formula *formula = &machine->formula;
    Tag flags = machine->cpu.flags_operands[0];
    if ((instruction->condition & ~1U) == IF_PARITY)
        return false;
    if (!tag_is_dynamic(flags) || tree_is(formula, flags)) {
        *condition = algebra_sign(formula, tree_map(formula, flags, mask_of_flags, instruction));
        return true;
    }
    IdFunction test = machine_id_function(machine, 0, flags, 4);
    if (!piecewise_is_steps(&test.values))
        return false;
    bool negated = instruction->condition & 1;
    for (Piece *piece = test.values.pieces; piece < test.values.pieces + test.values.count; piece++)
        piece->offset = condition_holds_for((uint32_t)piece->offset, instruction) != negated;
    // This joins the pieces that have become equal.
    test.values = piecewise_add(test.values, piecewise_constant(0));
    *condition = (Condition){ids_test(formula, &test, machine_site(machine, instruction)), negated};
    return true;
}

static bool sign_condition(Machine *machine, unsigned code, Condition *condition) {
    unsigned test = code & ~1U;
    if (machine->cpu.flags_origin == FLAGS_BIT_TESTED ? test != IF_BELOW
                                                      : test != IF_NEGATIVE && test != IF_LESS)
        return false;
    *condition = algebra_sign(&machine->formula, machine->cpu.flags_operands[0]);
    condition->negated ^= code & 1;
    return true;
}

static bool word_condition(Machine *machine, Instruction *instruction, Condition *condition) {
    Tag a = machine->cpu.flags_operands[0], b = machine->cpu.flags_operands[1];
    unsigned test = instruction->condition & ~1U;
    bool swaps = test == IF_BELOW_OR_EQUAL || test == IF_LESS_OR_EQUAL;
    if (test == IF_OVERFLOW || test == IF_PARITY || (test == IF_NEGATIVE && b != TAG_ZERO))
        return false;
    ExprOp op = test == IF_EQUAL                                ? EXPR_INT_EQUAL
                : test == IF_BELOW || test == IF_BELOW_OR_EQUAL ? EXPR_INT_BELOW
                                                                : EXPR_INT_LESS;
    *condition = (Condition){bits_apply(&machine->formula, op, swaps ? b : a, swaps ? a : b,
                                        machine_site(machine, instruction)),
                             swaps != (instruction->condition & 1)};
    return condition->test != TAG_UNNAMED;
}

static bool find_condition(Machine *machine, Instruction *instruction, Condition *condition) {
    const Cpu *cpu = &machine->cpu;
    switch (cpu->flags_origin) {
    case FLAGS_COMPARED:
        *condition =
            float_condition(&machine->formula, cpu->flags_operands, instruction->condition);
        return true;
    case FLAGS_WORDS_COMPARED: return word_condition(machine, instruction, condition);
    case FLAGS_MASK_TESTED: return mask_condition(machine, instruction->condition, condition);
    case FLAGS_BIT_TESTED:
    case FLAGS_SIGN_TESTED: return sign_condition(machine, instruction->condition, condition);
    case FLAGS_TABULATED: return tabulated_condition(machine, instruction, condition);
    default: return !(dynamic_flags(cpu) & instruction->flags_read);
    }
}

Condition machine_condition(Machine *machine, Instruction *instruction) {
    const Cpu *cpu = &machine->cpu;
    Condition condition = {TAG_ZERO, condition_holds(cpu, instruction)};
    if (!find_condition(machine, instruction, &condition))
        condition = (Condition){machine_flags_taint(machine), false};
    if (machine->mode == MODE_PROBE && tag_is_dynamic(condition.test))
        machine_note_outcome(machine, instruction, condition_holds(cpu, instruction));
    return condition;
}
