#include "graph/kernels/kernels.h"

bool kernels_run(KernelCall call) {
    Error problem = {0}, *error = call.error;
    ElementType first = call.operand_count ? call.operands[0].type : call.type;
    call.error = &problem;
    if (call.op == OP_CAST)
        run_copy(&call);
    else if (type_is_integer(first) && op_is_elementwise(call.op))
        run_integers(&call);
    else if (call.type == TYPE_FLOAT64 || first == TYPE_FLOAT64)
        kernels_run_float64(&call);
    else
        kernels_run_float32(&call);
    return problem.kind == ERROR_NONE || error_set(error, problem.kind, "%s", problem.message);
}
