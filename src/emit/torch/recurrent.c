// LSTM, GRU and RNN as PyTorch's modules, which have their gates in another order.
#include <string.h>

#include "emit/torch/script.h"

// `gates` are those of one bias or matrix of ONNX, each of `size` numbers.
static const float *reordered(Script *script, Op op, const float *gates, int64_t size) {
    static const int LSTM[] = {0, 2, 3, 1}, GRU[] = {1, 0, 2};
    float *numbers = arena_array(&script->arena, float, op_gate_count(op) * size);
    for (int i = 0; i < op_gate_count(op); i++)
        memcpy(numbers + i * size,
               gates + (op == OP_LSTM  ? LSTM[i]
                        : op == OP_GRU ? GRU[i]
                                       : 0) *
                           size,
               (size_t)size * sizeof *numbers);
    return numbers;
}

static const char *add_module(Script *script, const Node *node) {
    static const char *const NAMES[] = {"weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"};
    const Attributes *own = &node->attributes;
    const Value *matrix = script_input(script, node, 1);
    // The node that gives the cell state has the same weights as the one that gives the others.
    FOR_EACH (const Submodule *, module, &script->modules)
        if (module->sources[0] == matrix->data)
            return module->name;
    int64_t rows = matrix->shape.dims[1];
    Weights weights[MAX_MODULE_WEIGHTS];
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        const Value *constant = script_input(script, node, i < 2 ? 1 + i : 3);
        int64_t width = i < 2 ? constant->shape.dims[2] : 1;
        weights[i] = (Weights){
            NAMES[i], TYPE_FLOAT32, .shape = i < 2 ? SHAPE(rows, width) : SHAPE(rows),
            .data = reordered(script, node->op, (const float *)constant->data + (i == 3) * rows,
                              own->size * width)};
    }
    bool resets_state = node->op == OP_GRU && !own->linear_before_reset;
    script->has_early_reset |= resets_state;
    const char *constructor =
        say(script, "%s%s(%lld, %lld%s)", resets_state ? "EarlyReset" : "nn.",
            op_info(node->op)->name, (long long)matrix->shape.dims[2], (long long)own->size,
            own->is_rectified ? ", nonlinearity=\"relu\"" : "");
    const char *name = script_module(script, node, constructor, weights, COUNT_OF(weights));
    list_last(&script->modules)->sources[0] = matrix->data;
    return name;
}

const char *torch_recurrent(Script *script, const Node *node) {
    const char *flip = node->attributes.is_reversed ? ".flip(0)" : "";
    const char *operands = say(script, "%s%s", script_operand(script, node, 0), flip);
    if (node->inputs.count == 5)
        operands = say(script, "%s, %s", operands, script_operand(script, node, 4));
    if (node->inputs.count == 6)
        operands = say(script, "%s, (%s, %s)", operands, script_operand(script, node, 4),
                       script_operand(script, node, 5));
    const char *call = say(script, "%s(%s)", add_module(script, node), operands);
    return node->attributes.gives_cell_state ? say(script, "%s[1][1]", call)
                                             : say(script, "%s[0]%s.unsqueeze(1)", call, flip);
}
