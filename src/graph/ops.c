#include "graph/ops.h"

static const OpInfo OPS[OP_COUNT] = {
#define X(op, name, family, fewest, most) [op] = {name, family, fewest, most},
    GRAPH_OPS(X)
#undef X
};

const OpInfo *op_info(Op op) {
    return &OPS[op];
}

bool op_is_elementwise(Op op) {
    OpFamily family = OPS[op].family;
    return family == FAMILY_UNARY || family == FAMILY_BINARY || family == FAMILY_COMPARE ||
           op == OP_WHERE;
}

bool op_is_view(Op op) {
    return op == OP_RESHAPE || op == OP_FLATTEN;
}
