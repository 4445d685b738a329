"""Seeded networks for training, from the blocks that image and text models are made of.

They are compiled and never run. Widths, sizes and the order of blocks are all drawn at random.
"""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np
import onnx

from models import GraphBuilder

_T = TypeVar("_T")
_ACTIVATIONS = (
    *["Relu"] * 6,
    *["Clip", "SiLU", ""] * 3,
    *("LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "PRelu"),
)
_MOST_CHANNELS = 1400


class _Network(GraphBuilder):
    def __init__(self, seed: int, lacks: Collection[str]) -> None:
        super().__init__(seed=seed)
        self.lacks = lacks
        self._activations = [name for name in _ACTIVATIONS if name not in lacks]
        self._usual = self.pick(self._activations)
        self._has_norms = "BatchNormalization" not in lacks and self.chance(0.5)
        self._step = self.pick([2, 4, 8, 8, 8, 16, 16, 32, 64])

    def pick(self, choices: Sequence[_T]) -> _T:
        return choices[self.between(0, len(choices) - 1)]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def chance(self, odds: float) -> bool:
        return bool(self.rng.random() < odds)

    def width(self, low: int = 8, high: int = 640) -> int:
        step = self._step if self.chance(0.85) else self.pick([1, 2, 4, 8])
        return step * max(1, round(np.exp(self.rng.uniform(np.log(low), np.log(high))) / step))

    def channels(self, x: str) -> int:
        return self.shape(x)[1]

    def stride(self, x: str) -> int:
        return 2 if min(self.shape(x)[2:]) >= 10 and self.chance(0.3) else 1

    def activate(self, x: str, name: str | None = None) -> str:
        if name is None:
            name = self._usual if self.chance(0.7) else self.pick(self._activations)
        if name == "Clip":
            return self.node(
                "Clip", x, self.constant(0.0), self.constant(self.pick([6.0, 6.0, 4.5]))
            )
        if name == "SiLU":
            return self.mul(x, self.sigmoid(x))
        if name == "HardSwish":
            gate = self.activate(self.add(x, self.constant(3.0)), "Clip")
            return self.node("Div", self.mul(x, gate), self.constant(6.0))
        if name == "PRelu":
            return self.node("PRelu", x, self.per_channel(x)) if len(self.shape(x)) == 4 else x
        if name == "LeakyRelu":
            return self.node(name, x, alpha=self.pick([0.01, 0.1, 0.2]))
        return self.node(name, x) if name else x

    def per_channel(self, x: str) -> str:
        shape = (self.channels(x), *[1] * (len(self.shape(x)) - 2))
        return self.constant(self.rng.uniform(0.1, 0.9, shape))

    def linear(self, x: str, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> str:
        """A convolution with its bias or batch norm."""
        has_bias = self.chance(0.1 if self._has_norms else 0.85)
        x = self.conv(x, channels, kernel, stride=stride, groups=groups, bias=has_bias)
        return self.batch_norm(x) if self._has_norms and self.chance(0.8) else x

    def layer(self, x: str, channels: int, kernel: int, stride: int = 1) -> str:
        return self.activate(self.linear(x, channels, kernel, stride))

    def depthwise(self, x: str, stride: int) -> str:
        channels = self.channels(x)
        return self.linear(x, channels, self.pick([3, 3, 5, 5, 7]), stride, groups=channels)


def _plain(g: _Network, x: str) -> str:
    return g.layer(x, g.width(), g.pick([1, 1, 3, 3, 3, 5]), g.stride(x))


def _unusual_conv(g: _Network, x: str) -> str:
    side = min(g.shape(x)[2:])
    groups = g.pick([count for count in (1, 1, 2, 4) if g.channels(x) % count == 0])
    kernel = g.pick([(1, 7), (7, 1), (1, 3), (3, 1), (2, 2), (3, 3), (4, 4)])
    dilation = 2 if kernel == (3, 3) else 1
    pad = 0 if side > 10 and g.chance(0.5) else None
    width = groups * g.width(4, 64)
    return g.activate(g.conv(x, width, kernel, pad=pad, dilation=dilation, groups=groups))


def _residual(g: _Network, x: str) -> str:
    stride = g.stride(x)
    channels = g.channels(x) if stride == 1 and g.chance(0.7) else g.width()
    y = g.layer(x, g.width(high=256), g.pick([1, 3]), stride)
    y = g.linear(y, channels, g.pick([1, 3]))
    return g.activate(g.add(y, x if g.shape(x) == g.shape(y) else g.linear(x, channels, 1, stride)))


def _gate(g: _Network, x: str) -> str:
    summary = g.activate(g.conv(g.global_average_pool(x), g.between(4, 64), 1))
    gate = g.sigmoid(g.conv(summary, g.channels(x), 1))
    return g.mul(x, gate) if g.chance(0.5) else g.mul(gate, x)


def _inverted(g: _Network, x: str) -> str:
    stride = g.stride(x)
    y = g.layer(x, min(g.channels(x) * g.between(2, 6), g.width(400, _MOST_CHANNELS)), 1)
    y = g.activate(g.depthwise(y, stride))
    y = _gate(g, y) if g.chance(0.5) else y
    y = g.linear(y, g.channels(x) if g.chance(0.5) else g.width(high=320), 1)
    return g.add(x, y) if g.shape(x) == g.shape(y) else y


def _separable(g: _Network, x: str) -> str:
    return g.layer(g.activate(g.depthwise(x, g.stride(x))), g.width(), 1)


def _branches(g: _Network, x: str) -> str:
    parts = [g.layer(x, g.width(high=256), g.pick([1, 1, 3])) for _ in range(g.between(1, 3))]
    pools: list[Callable[..., str]] = [g.max_pool, g.max_pool, g.average_pool]
    pool = g.pick(pools)
    last = g.layer(pool(x, 3, stride=1, pad=1), g.width(high=128), 1) if g.chance(0.6) else x
    return g.concat(*parts, last)


def _shuffle(g: _Network, x: str) -> str:
    x = x if g.channels(x) % 2 == 0 and g.chance(0.5) else g.layer(x, 2 * g.between(8, 250), 1)
    for _ in range(g.between(1, 3)):
        left, right = g.split(x, 2)
        half = g.channels(left)
        x = g.concat(left, g.layer(g.depthwise(right, 1) if g.chance(0.4) else right, half, 1))
        shape = g.shape(x)
        groups = g.reshape(x, (1, 2, half, *shape[2:]))
        x = g.reshape(g.node("Transpose", groups, perm=[0, 2, 1, 3, 4]), shape)
    return x


def _pool(g: _Network, x: str) -> str:
    if min(g.shape(x)[2:]) < 6:
        return x
    kernel = g.pick([2, 2, 3, 3, 3, 5])
    pad = g.pick([0, kernel // 2]) if kernel > 2 else 0
    if g.chance(0.7):
        return g.max_pool(x, kernel, stride=2, pad=pad, ceil_mode=g.chance(0.3) and pad == 0)
    kernel, stride = (1, 1) if g.chance(0.15) else (kernel, 2)
    pad = min(pad, kernel // 2)
    return g.average_pool(x, kernel, stride=stride, pad=pad, count_include_pad=g.chance(0.5))


def _arithmetic(g: _Network, x: str) -> str:
    for name in g.rng.choice(["Mul", "Add", "Sub", "Div"], g.between(1, 2), replace=False):
        x = g.node(str(name), x, g.per_channel(x))
    return g.activate(x)


def _norm_first(g: _Network, x: str) -> str:
    return g.activate(g.batch_norm(g.relu(x) if g.chance(0.3) else x))


def _lrn(g: _Network, x: str) -> str:
    return g.node("LRN", x, size=g.pick([3, 5]), alpha=1e-4, beta=0.75, bias=g.pick([1.0, 2.0]))


def _pad(g: _Network, x: str) -> str:
    before, after = g.between(0, 2), g.between(1, 2)
    return _pool(g, g.node("Pad", x, g.constant([0, 0, before, before, 0, 0, after, after])))


def _crop(g: _Network, x: str) -> str:
    axis = g.between(1, 3)
    size = g.shape(x)[axis]
    bounds = (g.between(0, size // 3), size - 1, axis)
    return g.node("Slice", x, *(g.constant([bound]) for bound in bounds)) if size > 5 else x


def _resize(g: _Network, x: str) -> str:
    settings = {"mode": g.pick(["nearest", "linear"]), "nearest_mode": "floor"}
    scales = g.constant([1.0, 1.0, 2.0, 2.0])
    region = g.constant(np.zeros(0))
    return g.node(
        "Resize", x, region, scales, coordinate_transformation_mode="asymmetric", **settings
    )


def _transposed(g: _Network, x: str) -> str:
    kernel, pad = g.pick([(2, 0), (4, 1), (3, 0)])
    weights = g.constant(g.random_weights((g.channels(x), g.width(4, 64), kernel, kernel)))
    settings = {"kernel_shape": [kernel] * 2, "strides": [2, 2], "pads": [pad] * 4}
    return g.activate(g.node("ConvTranspose", x, weights, **settings))


_BLOCKS: list[tuple[Callable[[_Network, str], str], int, str]] = [
    # How often each is drawn, and an operator that it needs.
    (_plain, 8, ""),
    (_unusual_conv, 2, "grouped"),
    (_residual, 5, ""),
    (_inverted, 6, "grouped"),
    (_separable, 3, "grouped"),
    (_gate, 1, "broadcast"),
    (_branches, 4, ""),
    (_shuffle, 3, "Split"),
    (_pool, 7, ""),
    (_arithmetic, 1, "broadcast"),
    (_norm_first, 1, "BatchNormalization"),
    (_lrn, 1, "LRN"),
    (_pad, 1, "Pad"),
    (_crop, 1, "Slice"),
    (_resize, 1, "Resize"),
    (_transposed, 1, "ConvTranspose"),
]


def _head(g: _Network, x: str) -> str:
    for _ in range(g.between(0, 2)):
        x = g.activate(g.gemm(x, g.pick([g.width(32, 1024), 2 ** g.between(6, 10)])))
    classes = g.pick([1, 2, 10, 100, 1000, g.between(2, 1200), g.between(2, 1200)])
    x = g.gemm(x, classes, bias=g.chance(0.9))
    return g.softmax(x, axis=1) if classes > 1 and g.chance(0.4) else x


def _image_model(g: _Network) -> str:
    side = g.pick([7, 14, 28, 56, 112, 224]) if g.chance(0.6) else g.between(6, 160)
    shape = (side, side if g.chance(0.85) else g.between(side // 2 + 3, side + 3))
    if side > 60 or g.chance(0.2):
        x = g.input((1, g.pick([1, 3, 3, 3]), *shape))
        x = g.layer(x, g.width(high=96), g.pick([3, 3, 5, 7]), stride=g.pick([1, 2, 2]))
    else:
        x = g.input((1, g.width(), *shape))
    blocks = [block for block, count, need in _BLOCKS if need not in g.lacks for _ in range(count)]
    for _ in range(g.between(4, 7)):
        x = g.pick(blocks)(g, x)
    if np.prod(g.shape(x)) < 5000 and g.chance(0.5):
        return _head(g, g.flatten(x))
    if "ReduceMean" not in g.lacks and g.chance(0.3):
        return _head(g, g.node("ReduceMean", x, axes=[2, 3], keepdims=0))
    return _head(g, g.flatten(g.global_average_pool(x)))


def _layer_norm(g: _Network, x: str) -> str:
    scale, shift = (g.constant(g.rng.uniform(0.5, 1.5, g.shape(x)[-1])) for _ in range(2))
    if "LayerNormalization" not in g.lacks and g.chance(0.6):
        return g.node("LayerNormalization", x, scale, shift)
    x = g.node("Sub", x, g.node("ReduceMean", x, axes=[1]))
    variance = g.node("ReduceMean", g.node("Pow", x, g.constant(2.0)), axes=[1])
    x = g.node("Div", x, g.node("Sqrt", g.add(variance, g.constant(1e-5))))
    return g.add(g.mul(x, scale), shift)


def _encoder(g: _Network, x: str) -> str:
    width = g.shape(x)[1]
    keys = g.node("Transpose", g.gemm(x, width), perm=[1, 0])
    scores = g.node("Div", g.node("MatMul", g.gemm(x, width), keys), g.constant(width**0.5))
    x = _layer_norm(g, g.add(x, g.node("MatMul", g.softmax(scores, axis=1), x)))
    y = g.gemm(x, g.between(2, 4) * width)
    if "Erf" not in g.lacks:
        bell = g.add(g.node("Erf", g.node("Div", y, g.constant(2**0.5))), g.constant(1.0))
        y = g.mul(g.mul(y, bell), g.constant(0.5))
    return g.add(x, g.gemm(y, width))


def _recurrent(g: _Network, x: str) -> str:
    keep, candidate, emit = g.split(g.gemm(x, 3 * g.width(high=256)), 3)
    return g.mul(g.sigmoid(emit), g.node("Tanh", g.mul(g.sigmoid(keep), g.node("Tanh", candidate))))


def _text_model(g: _Network) -> str:
    tokens, width = g.between(3, 40), g.pick([g.width(16, 320), 10 * g.between(3, 30)])
    table = g.constant(g.rng.standard_normal((g.between(100, 5000), width)))
    x = g.node("Gather", table, g.input((1, tokens), dtype=np.int64))
    if g.chance(0.5):
        x = g.flatten(g.average_pool(g.reshape(x, (1, 1, tokens, width)), (tokens, 1)))
        return _head(g, _recurrent(g, x) if g.chance(0.4) else x)
    return _head(g, _encoder(g, g.reshape(x, (tokens, width))))


def random_network(seed: int, lacks: Collection[str] = ()) -> onnx.ModelProto:
    """`lacks` names the operators to do without; "grouped" stands for such convolutions."""
    g = _Network(seed, lacks)
    return g.model(_text_model(g) if "Gather" not in lacks and seed % 6 == 5 else _image_model(g))
