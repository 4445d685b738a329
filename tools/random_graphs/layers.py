"""Steps with weights or windows. Each takes a tensor with two axes or more, and gives one."""

import math

from random_graphs.sketch import Sketch


def _window(g: Sketch, x: str, kernels: list[int], *, dilates: bool) -> dict[str, list[int]]:
    g.require(g.rank(x) in (3, 4))
    sizes = g.shape(x)[2:]
    is_square = g.chance(0.6)

    def for_each_axis(choices: list[int]) -> list[int]:
        return [g.pick(choices)] * len(sizes) if is_square else [g.pick(choices) for _ in sizes]

    kernel = for_each_axis([k for k in kernels if k <= min(sizes)])
    dilation = 2 if dilates and 2 * max(kernel) <= min(sizes) and g.chance(0.15) else 1
    pads = [g.pick([0, k // 2]) for k in kernel]
    return {
        "kernel_shape": kernel,
        "strides": for_each_axis([1, 1, 1, 2, 2, 3]),
        "pads": pads + (pads if g.chance(0.8) else [g.between(0, k // 2) for k in kernel]),
    } | ({"dilations": [dilation] * len(sizes)} if dilates else {})


def conv(g: Sketch, x: str) -> str:
    window = _window(g, x, [1, 1, 2, 3, 3, 3, 4, 5], dilates=True)
    inputs = g.shape(x)[1]
    groups = g.pick([1, 1, 1, inputs, *(n for n in (2, 3) if inputs % n == 0)])
    outputs = groups * (g.width() if groups == 1 else g.between(1, 2))
    weights = g.weights(outputs, inputs // groups, *window["kernel_shape"])
    return g.node("Conv", x, weights, *g.bias(outputs), group=groups, **window)


def patches(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4)
    side = g.pick([side for side in (2, 3, 4) if side <= min(g.shape(x)[2:])])
    return g.conv(x, g.width(), side, stride=side, pad=0)


def twice(g: Sketch, x: str) -> str:
    """One set of weights in two layers."""
    channels = g.shape(x)[1]
    if g.rank(x) == 2:
        weights = g.weights(channels, channels)
        return g.node("MatMul", g.node("Tanh", g.node("MatMul", x, weights)), weights)
    g.require(g.rank(x) == 4)
    weights = g.weights(channels, channels, 3, 3)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    return g.node("Conv", g.relu(g.node("Conv", x, weights, **window)), weights, **window)


def conv_transpose(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4 and math.prod(g.shape(x)) < 1500)
    kernel, pad = g.pick([(2, 0), (3, 0), (3, 1), (4, 1)])
    outputs = g.between(1, 6)
    window = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [pad] * 4}
    weights = g.weights(g.shape(x)[1], outputs, kernel, kernel)
    return g.node("ConvTranspose", x, weights, *g.bias(outputs), **window)


def dense(g: Sketch, x: str) -> str:
    x = x if g.rank(x) == 2 else g.flatten(x)
    outputs = g.width()
    return g.node("Gemm", x, g.weights(outputs, g.shape(x)[1]), *g.bias(outputs), transB=1)


def matmul(g: Sketch, x: str) -> str:
    g.require(g.rank(x) <= 3)
    return g.node("MatMul", x, g.weights(g.shape(x)[-1], g.width()))


def pool(g: Sketch, x: str) -> str:
    window = _window(g, x, [2, 2, 3, 3, 5], dilates=False)
    if g.chance(0.5):
        return g.node("AveragePool", x, count_include_pad=g.between(0, 1), **window)
    covers_all = all(s <= k for s, k in zip(window["strides"], window["kernel_shape"], strict=True))
    rounds_up = covers_all and not any(window["pads"]) and g.chance(0.4)
    return g.node("MaxPool", x, ceil_mode=int(rounds_up), **window)


def global_pool(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4)
    return g.node(g.pick(["GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"]), x)


def reduce(g: Sketch, x: str) -> str:
    axis = g.between(1, g.rank(x) - 1)
    keeps = 1 if g.rank(x) == 2 else g.between(0, 1)
    name = g.pick(["ReduceMean", "ReduceSum", "ReduceMax"])
    if name == "ReduceSum":
        return g.node(name, x, g.constant([axis]), keepdims=keeps)
    return g.node(name, x, axes=[axis], keepdims=keeps)


def batch_norm(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4)
    return g.batch_norm(x, epsilon=g.pick([1e-5, 1e-3]))


def lrn(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4)
    return g.node("LRN", x, size=g.pick([3, 5]), alpha=g.pick([1e-4, 0.1]), beta=0.75, bias=2.0)


def softmax(g: Sketch, x: str) -> str:
    axis = g.pick([axis for axis in (1, g.rank(x) - 1) if g.shape(x)[axis] > 1])
    return g.node(g.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis)


def gate(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4)
    summary = g.relu(g.conv(g.global_average_pool(x), g.between(2, 5), 1))
    return g.mul(x, g.sigmoid(g.conv(summary, g.shape(x)[1], 1)))


def residual(g: Sketch, x: str) -> str:
    g.require(g.rank(x) in (2, 4))
    channels = g.shape(x)[1]
    return g.add(x, g.conv(x, channels, g.pick([1, 3])) if g.rank(x) == 4 else g.gemm(x, channels))


def dormant(g: Sketch, x: str) -> str:
    """A branch that gives only zeros on ordinary inputs."""
    g.require(g.rank(x) in (2, 4))
    channels, hidden = g.shape(x)[1], g.between(1, 5)
    bias = [-g.pick([30.0, 200.0, 5000.0])] * hidden
    if g.rank(x) == 2:
        return g.add(x, g.gemm(g.relu(g.gemm(x, hidden, bias=bias)), channels, bias=False))
    return g.add(x, g.conv(g.relu(g.conv(x, hidden, 1, bias=bias)), channels, 1, bias=False))


def cell(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 2)
    keep, candidate, emit = g.split(g.gemm(x, 3 * g.width()), 3)
    return g.mul(g.sigmoid(emit), g.node("Tanh", g.mul(g.sigmoid(keep), g.node("Tanh", candidate))))


def product(g: Sketch, x: str) -> str:
    """Of two activations."""
    g.require(g.rank(x) == 3 or (g.rank(x) == 2 and g.shape(x)[0] > 1))
    other = g.node("MatMul", x, g.weights(g.shape(x)[-1], g.shape(x)[-1]))
    return g.node("MatMul", x, g.node("Transpose", other, perm=[[1, 0], [0, 2, 1]][g.rank(x) - 2]))
