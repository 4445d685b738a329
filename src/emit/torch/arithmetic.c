// Operators without weights of their own: elementwise ones, reductions and products.
#include <string.h>

#include "emit/torch/script.h"

static const char *const INFIXES[OP_COUNT] = {[OP_ADD] = "+",
                                              [OP_SUB] = "-",
                                              [OP_MUL] = "*",
                                              [OP_DIV] = "/",
                                              [OP_LESS] = "<",
                                              [OP_EQUAL] = "==",
                                              [OP_LESS_OR_EQUAL] = "<=",
                                              [OP_MATMUL] = "@"};

static const char *const FUNCTIONS[OP_COUNT] = {
    [OP_ABS] = "torch.abs",          [OP_SQRT] = "torch.sqrt",   [OP_EXP] = "torch.exp",
    [OP_LOG] = "torch.log",          [OP_TANH] = "torch.tanh",   [OP_ERF] = "torch.erf",
    [OP_FLOOR] = "torch.floor",      [OP_CEIL] = "torch.ceil",   [OP_ROUND] = "torch.round",
    [OP_SIGMOID] = "torch.sigmoid",  [OP_RELU] = "F.relu",       [OP_SOFTPLUS] = "F.softplus",
    [OP_HARD_SWISH] = "F.hardswish", [OP_MAX] = "torch.maximum", [OP_MIN] = "torch.minimum",
    [OP_POW] = "torch.pow",          [OP_WHERE] = "torch.where", [OP_SIN] = "torch.sin",
    [OP_COS] = "torch.cos",          [OP_IS_NAN] = "torch.isnan"};

static const char *const REDUCTIONS[OP_COUNT] = {
    [OP_REDUCE_SUM] = "sum",  [OP_REDUCE_MEAN] = "mean",         [OP_REDUCE_MAX] = "amax",
    [OP_REDUCE_MIN] = "amin", [OP_GLOBAL_AVERAGE_POOL] = "mean", [OP_GLOBAL_MAX_POOL] = "amax"};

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
    return value->type == TYPE_FLOAT ? script_float(script, *(const float *)value->data)
                                     : say(script, "%.0f", graph_constant_element(value, 0));
}

static const char *call(Script *script, const char *function, const char *arguments) {
    script->has_functional |= strncmp(function, "F.", 2) == 0;
    return say(script, "%s(%s)", function, arguments);
}

static const char *infix(Script *script, const Node *node) {
    const char *left = operand(script, node, 0);
    const char *right = operand(script, node, 1);
    if (node->op == OP_DIV && script_input(script, node, 0)->type != TYPE_FLOAT)
        return say(script, "torch.div(%s, %s, rounding_mode=\"trunc\")", left, right);
    if (node->op == OP_ADD && right[0] == '-')
        return say(script, "%s - %s", left, right + 1);
    if (op_info(node->op)->family == FAMILY_COMPARE && is_literal(script, node, 0))
        return say(script, "%s %s %s", right,
                   node->op == OP_EQUAL  ? "=="
                   : node->op == OP_LESS ? ">"
                                         : ">=",
                   left);
    return say(script, "%s %s %s", left, INFIXES[node->op], right);
}

static const char *function(Script *script, const Node *node, const char *name) {
    for (size_t side = 0; (node->op == OP_MAX || node->op == OP_MIN) && side < 2; side++)
        if (is_literal(script, node, side))
            return say(script, "%s.clamp(%s=%s)", operand(script, node, 1 - side),
                       node->op == OP_MAX ? "min" : "max", operand(script, node, side));
    const char *arguments = "";
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        arguments = phrase_append(&script->arena, arguments, operand(script, node, slot));
    return call(script, name, arguments);
}

static const char *reduction(Script *script, const Node *node) {
    bool is_pool = op_info(node->op)->family != FAMILY_REDUCE;
    int64_t axes[MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < script_input(script, node, 0)->shape.rank; axis++)
        if (is_pool ? axis >= 2 : node->attributes.axes >> axis & 1)
            axes[count++] = axis;
    return say(script, "%s.%s(%s%s)", script_operand(script, node, 0), REDUCTIONS[node->op],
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
static const char *arg_max(Script *script, const Node *node) {
    const Attributes *own = &node->attributes;
    const char *x = script_operand(script, node, 0);
    if (own->picks_last)
        x = say(script, "%lld - %s.flip(%d)",
                (long long)script_input(script, node, 0)->shape.dims[own->axis] - 1, x, own->axis);
    return say(script, "%s.argmax(%d%s)", x, own->axis, own->keep_dims ? ", keepdim=True" : "");
}

static const char *clamp_integers(Script *script, const Node *node, const char *x) {
    ElementType type = script_input(script, node, 0)->type;
    return say(script, "%s.clamp(%lld, %lld)", x,
               (long long)graph_saturate(type, node->attributes.alpha),
               (long long)graph_saturate(type, node->attributes.beta));
}

static const char *with_attributes(Script *script, const Node *node, const char *x) {
    const Attributes *own = &node->attributes;
    const char *alpha = script_float(script, own->alpha);
    const char *beta = script_float(script, own->beta);
    switch (node->op) {
    case OP_NEG: return say(script, "-%s", x);
    case OP_CAST: return say(script, "%s.to(%s)", x, script_type(own->to));
    case OP_SOFTMAX: return say(script, "%s.softmax(%d)", x, own->axis);
    case OP_LOG_SOFTMAX: return say(script, "%s.log_softmax(%d)", x, own->axis);
    case OP_ELU: return call(script, "F.elu", say(script, "%s, %s", x, alpha));
    case OP_LEAKY_RELU: return call(script, "F.leaky_relu", say(script, "%s, %s", x, alpha));
    case OP_HARD_SIGMOID:
        return own->alpha == 1.0F / 6 && own->beta == 0.5F
                   ? call(script, "F.hardsigmoid", x)
                   : say(script, "(%s * %s + %s).clamp(0.0, 1.0)", x, alpha, beta);
    default:
        if (script_input(script, node, 0)->type != TYPE_FLOAT)
            return clamp_integers(script, node, x);
        return own->alpha == 0 && own->beta == 6 ? call(script, "F.relu6", x)
                                                 : say(script, "%s.clamp(%s, %s)", x, alpha, beta);
    }
}

const char *script_arithmetic(Script *script, const Node *node) {
    if (INFIXES[node->op])
        return infix(script, node);
    if (node->op == OP_MOD)
        return modulo(script, node);
    if (node->op == OP_ARG_MAX)
        return arg_max(script, node);
    const char *name = FUNCTIONS[node->op];
    if (name)
        return function(script, node, name);
    if (REDUCTIONS[node->op])
        return reduction(script, node);
    return op_info(node->op)->family == FAMILY_UNARY || node->op == OP_SOFTMAX ||
                   node->op == OP_LOG_SOFTMAX
               ? with_attributes(script, node, script_operand(script, node, 0))
               : NULL;
}
