// Convolutions and pools. Pads that PyTorch's own cannot express are applied first.
#include <string.h>

#include "emit/torch/script.h"
#include "graph/kernels/indexing.h"

static bool are_all(const int64_t *numbers, int count, int64_t number) {
    for (int i = 0; i < count; i++)
        if (numbers[i] != number)
            return false;
    return true;
}

static const char *option(Script *script, const char *name, const int64_t *numbers, int count,
                          int64_t usual) {
    return are_all(numbers, count, usual)
               ? ""
               : say(script, ", %s=%s", name, script_sizes(script, numbers, count));
}

static bool pads_evenly(const Window *window) {
    return memcmp(window->pad_begin, window->pad_end, (size_t)window->rank * sizeof(int64_t)) == 0;
}

static const char *conv_options(Script *script, const Node *node) {
    const Window *window = &node->attributes.window;
    int rank = window->rank;
    return say(script, "%s%s%s%s%s", option(script, "stride", window->stride, rank, 1),
               pads_evenly(window) ? option(script, "padding", window->pad_begin, rank, 0) : "",
               node->op == OP_CONV
                   ? ""
                   : option(script, "output_padding", node->attributes.output_padding, rank, 0),
               option(script, "dilation", window->dilation, rank, 1),
               option(script, "groups", &node->attributes.group, 1, 1));
}

static const char *convolve(Script *script, const Node *node, const char *x) {
    const Window *window = &node->attributes.window;
    bool has_bias = node->inputs.count == 3;
    const Value *filters = script_input(script, node, 1);
    const Value *bias = script_input(script, node, has_bias ? 2 : 1);
    if (filters->kind != VALUE_CONSTANT || bias->kind != VALUE_CONSTANT) {
        script->has_functional = true;
        return say(script, "F.conv%s%dd(%s, %s%s%s%s)", node->op == OP_CONV ? "" : "_transpose",
                   window->rank, x, script_operand(script, node, 1), has_bias ? ", " : "",
                   has_bias ? script_operand(script, node, 2) : "", conv_options(script, node));
    }
    const char *constructor =
        say(script, "nn.%s%dd(%lld, %lld, %s%s%s)", op_info(node->op)->name, window->rank,
            (long long)script_input(script, node, 0)->shape.dims[1],
            (long long)script_output_shape(script, node)->dims[1],
            script_sizes(script, window->kernel, window->rank), conv_options(script, node),
            has_bias ? "" : ", bias=False");
    Weights weights[] = {script_weights("weight", filters), script_weights("bias", bias)};
    return say(script, "%s(%s)", script_module(script, node, constructor, weights, 1 + has_bias),
               x);
}

const char *torch_conv(Script *script, const Node *node) {
    Window window = node->attributes.window;
    const char *x = script_operand(script, node, 0);
    if (pads_evenly(&window))
        return convolve(script, node, x);
    if (node->op == OP_CONV)
        return convolve(script, node,
                        script_pad(script, x, window.pad_begin, window.pad_end, window.rank, ""));
    for (int axis = 0; axis < window.rank; axis++) {
        window.pad_begin[axis] *= -1;
        window.pad_end[axis] *= -1;
    }
    return script_pad(script, convolve(script, node, x), window.pad_begin, window.pad_end,
                      window.rank, "");
}

static bool torch_can_pad(const Script *script, const Node *node) {
    const Window *window = &node->attributes.window;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t length = script_input(script, node, 0)->shape.dims[axis + 2];
        // A dilated window may miss the map, and then PyTorch's backward pass corrupts memory.
        if (2 * window->pad_begin[axis] > window->kernel[axis] || length < window->dilation[axis] ||
            (window->rank == 3 && length < window->kernel[axis]))
            return false;
    }
    return pads_evenly(window);
}

static const char *pad_list(Script *script, const int64_t *begin, const int64_t *end, int count) {
    int64_t pads[2 * MAX_RANK];
    int length = 0;
    for (int axis = count; axis-- > 0;) {
        pads[length++] = begin[axis];
        pads[length++] = end[axis];
    }
    return say(script, "(%s)", script_integers(script, pads, length));
}

const char *script_pad(Script *script, const char *x, const int64_t *begin, const int64_t *end,
                       int count, const char *options) {
    script->has_functional = true;
    return say(script, "F.pad(%s, %s%s)", x, pad_list(script, begin, end, count), options);
}

static const char *pool_module(Script *script, const Node *node, bool pads) {
    const Attributes *own = &node->attributes;
    const Window *window = &own->window;
    int rank = window->rank;
    bool is_max = node->op == OP_MAX_POOL;
    const char *padding = pads ? option(script, "padding", window->pad_begin, rank, 0) : "";
    const char *constructor =
        say(script, "nn.%sPool%dd(%s, stride=%s%s%s%s%s)", is_max ? "Max" : "Avg", rank,
            script_sizes(script, window->kernel, rank), script_sizes(script, window->stride, rank),
            padding, option(script, "dilation", window->dilation, rank, 1),
            pads && own->ceil_mode ? ", ceil_mode=True" : "",
            is_max || !padding[0] || own->count_include_pad ? "" : ", count_include_pad=False");
    return script_module(script, node, constructor, NULL, 0);
}

const char *torch_pool(Script *script, const Node *node) {
    const Window *window = &node->attributes.window;
    const char *x = script_operand(script, node, 0);
    if (torch_can_pad(script, node))
        return say(script, "%s(%s)", pool_module(script, node, true), x);
    int64_t overhangs[MAX_SPATIAL_RANK] = {0};
    int64_t ends[MAX_SPATIAL_RANK] = {0};
    for (int axis = 0; axis < window->rank; axis++) {
        overhangs[axis] =
            window_overhang(window, axis, script_input(script, node, 0)->shape.dims[axis + 2],
                            script_output_shape(script, node)->dims[axis + 2]);
        ends[axis] = window->pad_end[axis] + overhangs[axis];
    }
    const char *module = pool_module(script, node, false);
    if (node->op == OP_MAX_POOL)
        return say(
            script, "%s(%s)", module,
            script_pad(script, x, window->pad_begin, ends, window->rank, ", value=-torch.inf"));
    if (node->attributes.count_include_pad)
        x = script_pad(script, x, window->pad_begin, window->pad_end, window->rank, "");
    if (node->attributes.count_include_pad && are_all(overhangs, window->rank, 0))
        return say(script, "%s(%s)", module, x);
    script->has_average_pool = script->has_functional = true;
    return say(script, "average_inside(%s, %s, %s)", module, x,
               node->attributes.count_include_pad
                   ? pad_list(script, (int64_t[MAX_SPATIAL_RANK]){0}, overhangs, window->rank)
                   : pad_list(script, window->pad_begin, ends, window->rank));
}
