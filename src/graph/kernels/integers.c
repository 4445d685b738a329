// Elementwise arithmetic on integers. It is exact, and overflow wraps around as in the runtimes.
#include "graph/kernels/indexing.h"

// Holds every int64 and every uint64, so that one comparison and one division serve both.
typedef __int128 Integer;

static Integer widen(ElementType type, int64_t bits) {
    return type == TYPE_UINT64 ? (Integer)(uint64_t)bits : bits;
}

static Integer operand_at(const KernelCall *call, const Walk *walk, size_t slot, int64_t i) {
    const Operand *operand = &call->operands[slot];
    int64_t index = walk->offsets[slot] + i * walk->steps[slot];
    return widen(operand->type, element_get_integer(operand->type, operand->numbers, index));
}

static Integer power(Integer base, Integer exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t rest = (uint64_t)(exponent < 0 ? exponent & 1 : exponent); rest; rest >>= 1) {
        result *= rest & 1 ? square : 1;
        square *= square;
    }
    return result;
}

static Integer clip(const KernelCall *call, Integer x) {
    Integer low = widen(call->type, type_saturate(call->type, call->attributes->alpha));
    Integer high = widen(call->type, type_saturate(call->type, call->attributes->beta));
    x = x > low ? x : low;
    return x < high ? x : high;
}

static Integer compute(const KernelCall *call, Integer a, Integer b) {
    if ((call->op == OP_DIV || call->op == OP_MOD) && b == 0)
        return error_set(call->error, ERROR_MISFIT, "an integer is divided by zero");
    switch (call->op) {
    case OP_NEG: return -a;
    case OP_ABS: return a < 0 ? -a : a;
    case OP_CLIP: return clip(call, a);
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return (uint64_t)a * (uint64_t)b;
    case OP_DIV: return a / b;
    case OP_MOD: return call->attributes->truncates ? a % b : (a % b + b) % b;
    case OP_MAX: return a > b ? a : b;
    case OP_MIN: return a < b ? a : b;
    case OP_POW: return power(a, b);
    case OP_LESS: return a < b;
    case OP_LESS_OR_EQUAL: return a <= b;
    case OP_EQUAL: return a == b;
    default:
        return error_set(call->error, ERROR_INTERNAL, "%s has no kernel for integers",
                         op_info(call->op)->name);
    }
}

void run_integers(const KernelCall *call) {
    Walk walk = walk_operands(call);
    do {
        for (int64_t i = 0; i < walk.length; i++) {
            Integer result = compute(call, operand_at(call, &walk, 0, i),
                                     operand_at(call, &walk, call->operand_count - 1, i));
            element_set_integer(call->type, call->result, walk.position + i, (int64_t)result);
        }
    } while (walk_next(&walk));
}
