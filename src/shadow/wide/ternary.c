// vpternlog has any function of three bits in a table. The rules for masks and for the sign bit
// know it best as the shortest formula, which is what the compiler made it from.
#include <limits.h>

#include "shadow/wide/parts.h"

enum { ALWAYS = 0xff };

static const uint8_t TABLES[WIDE_OPERANDS] = {0xf0, 0xcc, 0xaa};

typedef struct {
    int operand, cost;
    uint8_t if_clear, if_set;
} Split;

static int operand_with(uint8_t table) {
    for (int i = 0; i < WIDE_OPERANDS; i++)
        if (table == TABLES[i])
            return i;
    return -1;
}

static Split best_split(uint8_t table);

static int cost_of(uint8_t table) {
    return table == 0 || table == ALWAYS || operand_with(table) >= 0 ? 0 : best_split(table).cost;
}

static int cost_of_split(uint8_t if_clear, uint8_t if_set) {
    if (if_clear == 0)
        return 1 + cost_of(if_set);
    if (if_set == 0 || if_set == ALWAYS || (if_set ^ if_clear) == ALWAYS)
        return 1 + cost_of(if_clear);
    return 3 + cost_of(if_clear) + cost_of(if_set);
}

static Split best_split(uint8_t table) {
    Split best = {.cost = INT_MAX};
    for (int i = 0; i < WIDE_OPERANDS; i++) {
        int distance = 4 >> i;
        uint8_t set = table & TABLES[i];
        uint8_t clear = table & ~TABLES[i];
        Split split = {i, 0, (uint8_t)(clear | clear << distance), set | set >> distance};
        split.cost =
            split.if_clear == split.if_set ? INT_MAX : cost_of_split(split.if_clear, split.if_set);
        best = split.cost < best.cost ? split : best;
    }
    return best;
}

// Returns the register that has the result: an operand, or `target`. Those after it are free.
static int compute(Lowering *lowering, uint8_t table, int target) {
    if (operand_with(table) >= 0)
        return RESULT + operand_with(table);
    if (table == 0 || table == ALWAYS) {
        part_add_plain(lowering, table ? ZYDIS_MNEMONIC_VPCMPEQD : ZYDIS_MNEMONIC_VPXOR, target,
                       target, target);
        return target;
    }
    Split split = best_split(table);
    int operand = RESULT + split.operand;
    bool chooses = cost_of_split(split.if_clear, split.if_set) ==
                   3 + cost_of(split.if_clear) + cost_of(split.if_set);
    int rest = compute(lowering, split.if_clear ? split.if_clear : split.if_set, target);
    part_add_plain(lowering,
                   split.if_clear == 0            ? ZYDIS_MNEMONIC_VPAND
                   : chooses || split.if_set == 0 ? ZYDIS_MNEMONIC_VPANDN
                   : split.if_set == ALWAYS       ? ZYDIS_MNEMONIC_VPOR
                                                  : ZYDIS_MNEMONIC_VPXOR,
                   target, operand, rest);
    if (chooses) {
        rest = compute(lowering, split.if_set, target + 1);
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPAND, target + 1, operand, rest);
        part_add_plain(lowering, ZYDIS_MNEMONIC_VPOR, target, target, target + 1);
    }
    return target;
}

void lower_ternary(Lowering *lowering) {
    int size = lowering->wide->size;
    int result = compute(lowering, lowering->wide->immediate, FIRST_SCRATCH);
    PartOperand operands[] = {part_register(RESULT, lowering->half, size),
                              part_register(result, lowering->half, size)};
    part_add(lowering, ZYDIS_MNEMONIC_VMOVAPS, operands, COUNT_OF(operands), NO_IMMEDIATE);
}
