// Layers with weights, but for convolutions. Each is a module if its weights are constants.
#include "emit/torch/script.h"

static bool has_constant_weights(const Script *script, const Node *node) {
    for (size_t slot = 1; slot < node->inputs.count; slot++)
        if (script_input(script, node, slot)->kind != VALUE_CONSTANT)
            return false;
    return true;
}

static size_t list_weights(const Script *script, const Node *node, Weights *weights) {
    static const char *const NAMES[MAX_MODULE_WEIGHTS] = {"weight", "bias", "running_mean",
                                                          "running_var"};
    size_t count = 0;
    for (; count < MAX_MODULE_WEIGHTS && count + 1 < node->inputs.count; count++)
        weights[count] = script_weights(NAMES[count], script_input(script, node, count + 1));
    return count;
}

static const char *apply(Script *script, const Node *node, const char *constructor,
                         const Weights *weights, size_t count) {
    const char *x = script_operand(script, node, 0);
    return say(script, "%s(%s)", script_module(script, node, constructor, weights, count), x);
}

static bool is_linear(const Script *script, const Node *node) {
    return node->op == OP_MATMUL && has_constant_weights(script, node) &&
           script_input(script, node, 1)->shape.rank == 2;
}

static const Value *other_operand(const Script *script, const Node *sum, const Node *product) {
    return script_input(script, sum, sum->inputs.items[0] == product->output);
}

const Node *script_bias_of(const Script *script, const Node *node) {
    const Node *sum = script->users[node->output];
    if (!is_linear(script, node) || script->uses[node->output] != 1 || !sum || sum->op != OP_ADD)
        return NULL;
    const Value *bias = other_operand(script, sum, node);
    int64_t width = script_input(script, node, 1)->shape.dims[1];
    return bias->kind == VALUE_CONSTANT && shape_size(&bias->shape) == width &&
                   (width == 1 || bias->shape.dims[bias->shape.rank - 1] == width) &&
                   shape_equal(script_output_shape(script, sum), script_output_shape(script, node))
               ? sum
               : NULL;
}

static const char *linear(Script *script, const Node *node) {
    Weights weights[MAX_MODULE_WEIGHTS] = {0};
    size_t count = list_weights(script, node, weights);
    Shape *shape = &weights[0].shape;
    const Node *sum = script_bias_of(script, node);
    if (node->op == OP_MATMUL) {
        *shape = SHAPE(shape->dims[1], shape->dims[0]);
        weights[0].is_transposed = true;
    }
    if (sum)
        weights[count++] = script_weights("bias", other_operand(script, sum, node));
    weights[1].shape = SHAPE(shape->dims[0]);
    return apply(script, node,
                 say(script, "nn.Linear(%lld, %lld%s)", (long long)shape->dims[1],
                     (long long)shape->dims[0], count == 1 ? ", bias=False" : ""),
                 weights, count);
}

static const char *epsilon_option(Script *script, const Node *node, double epsilon) {
    return epsilon == element_round(script_input(script, node, 0)->type, 1e-5)
               ? ""
               : say(script, ", eps=%s", script_float(script, node, epsilon));
}

static const char *operands_from(Script *script, const Node *node, size_t first) {
    const char *list = "";
    for (size_t slot = first; slot < node->inputs.count; slot++)
        list = phrase_append(&script->arena, list, script_operand(script, node, slot));
    return list;
}

const char *torch_batch_norm(Script *script, const Node *node) {
    const Shape *shape = script_output_shape(script, node);
    // Some releases refuse 0, and this adds nothing to a variance.
    const char *epsilon =
        epsilon_option(script, node, node->attributes.alpha > 0 ? node->attributes.alpha : 1e-30);
    if (!has_constant_weights(script, node) || shape->rank > 2 + MAX_SPATIAL_RANK) {
        const char *names[5];
        for (size_t slot = 0; slot < COUNT_OF(names); slot++)
            names[slot] = script_operand(script, node, slot);
        script->has_functional = true;
        return say(script, "F.batch_norm(%s, %s.detach(), %s.detach(), %s, %s%s)", names[0],
                   names[3], names[4], names[1], names[2], epsilon);
    }
    Weights weights[MAX_MODULE_WEIGHTS];
    return apply(script, node,
                 say(script, "nn.BatchNorm%dd(%lld%s)", shape->rank > 3 ? shape->rank - 2 : 1,
                     (long long)shape->dims[1], epsilon),
                 weights, list_weights(script, node, weights));
}

static bool is_all_ones(const Value *constant) {
    for (int64_t i = 0; i < shape_size(&constant->shape); i++)
        if (graph_constant_element(constant, i) != 1)
            return false;
    return true;
}

const char *torch_layer_norm(Script *script, const Node *node) {
    const Shape *shape = script_output_shape(script, node);
    long long width = shape->dims[shape->rank - 1];
    const char *epsilon = epsilon_option(script, node, node->attributes.alpha);
    if (!has_constant_weights(script, node)) {
        script->has_functional = true;
        return say(script, "F.layer_norm(%s, [%lld], %s%s)", script_operand(script, node, 0), width,
                   operands_from(script, node, 1), epsilon);
    }
    if (node->inputs.count == 2 && is_all_ones(script_input(script, node, 1)))
        return apply(script, node,
                     say(script, "nn.LayerNorm(%lld%s, elementwise_affine=False)", width, epsilon),
                     NULL, 0);
    Weights weights[MAX_MODULE_WEIGHTS];
    // PyTorch 1.13 has none without a bias.
    if (list_weights(script, node, weights) == 1)
        weights[1] = (Weights){"bias", weights[0].type, .shape = SHAPE(width),
                               .data = arena_array(&script->arena, double, (size_t)width)};
    return apply(script, node, say(script, "nn.LayerNorm(%lld%s)", width, epsilon), weights, 2);
}

// PyTorch puts the odd channel of an even window on the other side, and wants three axes.
const char *torch_lrn(Script *script, const Node *node) {
    const Attributes *own = &node->attributes;
    const char *constructor =
        say(script, "nn.LocalResponseNorm(%lld, alpha=%s, beta=%s, k=%s)", (long long)own->size,
            script_float(script, node, own->alpha), script_float(script, node, own->beta),
            script_float(script, node, own->bias));
    const char *flip = own->size % 2 ? "" : ".flip(1)";
    bool is_flat = script_output_shape(script, node)->rank < 3;
    return say(script, "%s(%s%s%s)%s%s", script_module(script, node, constructor, NULL, 0),
               script_operand(script, node, 0), flip, is_flat ? ".unsqueeze(2)" : "",
               is_flat ? ".squeeze(2)" : "", flip);
}

const char *torch_prelu(Script *script, const Node *node) {
    const Shape *shape = script_output_shape(script, node);
    Weights slopes = script_weights("weight", script_input(script, node, 1));
    int64_t count = shape_size(&slopes.shape);
    if (!has_constant_weights(script, node) || shape->rank < 2 ||
        shape_with_rank(&slopes.shape, shape->rank).dims[1] != count ||
        !shape_equal(shape, &script_input(script, node, 0)->shape)) {
        const char *x = script_operand(script, node, 0);
        return say(script, "torch.where(%s < 0, %s * %s, %s)", x, x,
                   script_operand(script, node, 1), x);
    }
    slopes.shape = SHAPE(count);
    return apply(script, node, say(script, "nn.PReLU(%lld)", (long long)count), &slopes, 1);
}

const char *torch_embedding(Script *script, const Node *node) {
    const Value *table = script_input(script, node, 0);
    if (table->kind != VALUE_CONSTANT || !type_is_float(table->type) || table->shape.rank != 2 ||
        node->attributes.axis != 0)
        return NULL;
    Weights weights = script_weights("weight", table);
    const char *constructor =
        say(script, "nn.Embedding(%s)", script_integers(script, table->shape.dims, 2));
    // ONNX counts a negative index from the end.
    const char *ids =
        say(script, "%s %% %lld", script_operand(script, node, 1), (long long)table->shape.dims[0]);
    return say(script, "%s(%s)", script_module(script, node, constructor, &weights, 1), ids);
}

const char *torch_placeholder(Script *script, const Node *node) {
    const PlaceholderNote *note = &node->attributes.note;
    const char *constructor =
        say(script, "Unlifted(%s, %s, %s)", script_string(script, note->address),
            script_string(script, note->reason), script_string(script, note->formula));
    script->has_placeholder = true;
    return say(script, "%s(%s)", script_module(script, node, constructor, NULL, 0),
               operands_from(script, node, 0));
}

const char *torch_gemm(Script *script, const Node *node) {
    if (has_constant_weights(script, node))
        return linear(script, node);
    script->has_functional = true;
    return say(script, "F.linear(%s)", operands_from(script, node, 0));
}

const char *torch_linear(Script *script, const Node *node) {
    return is_linear(script, node) ? linear(script, node) : NULL;
}
