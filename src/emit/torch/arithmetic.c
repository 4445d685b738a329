// Operators without weights of their own: elementwise ones, reductions and products.
#include <ctype.h>
#include <string.h>

#include "emit/torch/script.h"

// A single number is written out, where a tensor beside it gives the result its rank and its type.
static bool is_literal(const Script *script, const Node *node, size_t slot) {
    const Value *value = script_input(script, node, slot);
    if (value->kind != VALUE_CONSTANT || shape_size(&value->shape) != 1 ||
        value->type == TYPE_BOOL || node->op == OP_MATMUL)
        return false;
    for (size_t other = node->op == OP_WHERE; other < node->inputs.count; other++)
        if (script_input(script, node, other)->kind != VALUE_CONSTANT &&
            script_input(script, node, other)->shape.rank >= value->shape.rank)
            return true;
    return false;
}

static const char *operand(Script *script, const Node *node, size_t slot) {
    if (!is_literal(script, node, slot))
        return script_operand(script, node, slot);
    const Value *value = script_input(script, node, slot);
    return type_is_float(value->type)
               ? script_number(script, value->type, graph_constant_element(value, 0))
               : say(script, "%lld", (long long)element_get_integer(value->type, value->data, 0));
}

static const char *call(Script *script, const char *function, const char *arguments) {
    script->has_functional |= strncmp(function, "F.", 2) == 0;
    return say(script, "%s(%s)", function, arguments);
}

static const char *infix(Script *script, const Node *node, const char *sign) {
    const char *left = operand(script, node, 0);
    const char *right = operand(script, node, 1);
    if (node->op == OP_DIV && type_is_integer(script_input(script, node, 0)->type))
        return say(script, "torch.div(%s, %s, rounding_mode=\"trunc\")", left, right);
    if (node->op == OP_ADD && right[0] == '-')
        return say(script, "%s - %s", left, right + 1);
    if (op_info(node->op)->family == FAMILY_COMPARE && is_literal(script, node, 0))
        return say(script, "%s %s %s", right,
                   node->op == OP_EQUAL  ? "=="
                   : node->op == OP_LESS ? ">"
                                         : ">=",
                   left);
    return say(script, "%s %s %s", left, sign, right);
}

static const char *function(Script *script, const Node *node, const char *name) {
    for (size_t side = 0; (node->op == OP_MAX || node->op == OP_MIN) && side < 2; side++)
        if (is_literal(script, node, side))
            return say(script, "%s.clamp(%s=%s)", operand(script, node, 1 - side),
                       node->op == OP_MAX ? "min" : "max", operand(script, node, side));
    const char *arguments = "";
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        arguments = phrase_append(&script->arena, arguments, operand(script, node, slot));
    for (int i = 0; i < op_parameter_count(node->op); i++)
        arguments = phrase_append(&script->arena, arguments,
                                  script_float(script, node, op_parameter(&node->attributes, i)));
    return call(script, name, arguments);
}

const char *torch_reduce(Script *script, const Node *node) {
    bool is_pool = op_info(node->op)->family != FAMILY_REDUCE;
    int64_t axes[MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < script_input(script, node, 0)->shape.rank; axis++)
        if (is_pool ? axis >= 2 : node->attributes.axes >> axis & 1)
            axes[count++] = axis;
    return say(script, "%s.%s(%s%s)", script_operand(script, node, 0), op_info(node->op)->torch,
               script_sizes(script, axes, count),
               is_pool || node->attributes.keep_dims ? ", keepdim=True" : "");
}

// torch.fmod takes no number on its left.
static const char *modulo(Script *script, const Node *node) {
    const char *left = script_operand(script, node, 0);
    return say(script, node->attributes.truncates ? "%s.fmod(%s)" : "%s %% %s", left,
               operand(script, node, 1));
}

// PyTorch picks the first of equal maxima.
const char *torch_arg_max(Script *script, const Node *node) {
    const Attributes *own = &node->attributes;
    const char *x = script_operand(script, node, 0);
    if (own->picks_last)
        x = say(script, "%lld - %s.flip(%d)",
                (long long)script_input(script, node, 0)->shape.dims[own->axis] - 1, x, own->axis);
    return say(script, "%s.argmax(%d%s)", x, own->axis, own->keep_dims ? ", keepdim=True" : "");
}

// torch.topk leaves the order of equal numbers open.
const char *torch_top_k(Script *script, const Node *node) {
    const Attributes *own = &node->attributes;
    return say(script,
               "torch.sort(%s, dim=%d, descending=True, stable=True).%s.narrow(%d, 0, %lld)",
               script_operand(script, node, 0), own->axis,
               own->gives_indices ? "indices" : "values", own->axis, (long long)own->size);
}

static const char *clip(Script *script, const Node *node, const char *x) {
    const Attributes *own = &node->attributes;
    if (own->alpha == 0 && own->beta == 6 && type_is_float(script_input(script, node, 0)->type))
        return call(script, "F.relu6", x);
    return say(script, "%s.clamp(%s, %s)", x, script_float(script, node, own->alpha),
               script_float(script, node, own->beta));
}

// PyTorch's has fixed parameters.
static const char *hard_sigmoid(Script *script, const Node *node, const char *x) {
    const Attributes *own = &node->attributes;
    if (own->alpha == element_round(script_input(script, node, 0)->type, 1.0 / 6) &&
        own->beta == 0.5F)
        return call(script, op_info(node->op)->torch, x);
    return say(script, "(%s * %s + %s).clamp(0.0, 1.0)", x, script_float(script, node, own->alpha),
               script_float(script, node, own->beta));
}

const char *torch_matmul(Script *script, const Node *node) {
    const char *layer = torch_linear(script, node);
    return layer ? layer : infix(script, node, "@");
}

const char *torch_softmax(Script *script, const Node *node) {
    return say(script, "%s.%s(%d)", script_operand(script, node, 0), op_info(node->op)->torch,
               node->attributes.axis);
}

const char *torch_elementwise(Script *script, const Node *node) {
    const char *spelling = op_info(node->op)->torch;
    switch (node->op) {
    case OP_NEG: return say(script, "-%s", script_operand(script, node, 0));
    case OP_CAST:
        return say(script, "%s.to(torch.%s)", script_operand(script, node, 0),
                   type_name(node->attributes.to));
    case OP_CLIP: return clip(script, node, script_operand(script, node, 0));
    case OP_HARD_SIGMOID: return hard_sigmoid(script, node, script_operand(script, node, 0));
    case OP_MOD: return modulo(script, node);
    case OP_PRELU: return torch_prelu(script, node);
    default: return (isalpha((unsigned char)*spelling) ? function : infix)(script, node, spelling);
    }
}
