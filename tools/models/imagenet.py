"""ImageNet classifiers with the layers that torchvision defines, and seeded weights."""

from collections.abc import Sequence

import numpy as np
import onnx

from models.builder import GraphBuilder
from models.calibrate import calibrate

_CLASSES = 1000


class _Network(GraphBuilder):
    def __init__(self, name: str, seed: int, size: int, *, epsilon: float = 1e-5) -> None:
        super().__init__(name, seed=seed)
        self.image = self.input((1, 3, size, size), "input")
        self._epsilon = epsilon

    def channels(self, x: str) -> int:
        return self.shape(x)[1]

    def conv_norm(
        self, x: str, channels: int, kernel: int, stride: int = 1, groups: int = 1
    ) -> str:
        x = self.conv(x, channels, kernel, stride=stride, groups=groups, bias=False)
        # Fifty rectifiers that each cut at the mean are chaotic: they amplify rounding noise
        # beyond the tolerance for equal outputs. A positive shift has them cut less.
        scale, shift = self.rng.uniform(0.7, 1.5, channels), self.rng.normal(0.8, 0.3, channels)
        parameters = [scale, shift, np.zeros(channels), np.ones(channels)]
        return self.batch_norm(x, parameters, epsilon=self._epsilon)

    def depthwise_norm(self, x: str, kernel: int, stride: int) -> str:
        return self.conv_norm(x, self.channels(x), kernel, stride, groups=self.channels(x))

    def pooled(self, x: str) -> str:
        return self.flatten(self.global_average_pool(x))

    def classifier(self, features: str) -> onnx.ModelProto:
        return calibrate(self.model(self.gemm(features, _CLASSES)))


def _vgg(name: str, depths: Sequence[int], seed: int, size: int) -> onnx.ModelProto:
    g = _Network(name, seed, size)
    x = g.image
    for depth, channels in zip(depths, (64, 128, 256, 512, 512), strict=True):
        for _ in range(depth):
            x = g.relu(g.conv(x, channels, 3))
        x = g.max_pool(x, 2)
    # At 224 the map is 7x7, and torchvision's adaptive pool is exported as this identity.
    # At other sizes the dense layers follow the map, which makes a small VGG small.
    hidden = min(4096, 128 * g.shape(x)[2] ** 2)
    x = g.flatten(g.average_pool(x, 1))
    return g.classifier(g.relu(g.gemm(g.relu(g.gemm(x, hidden)), hidden)))


def vgg11(seed: int, size: int) -> onnx.ModelProto:
    return _vgg("vgg11", (1, 1, 2, 2, 2), seed, size)


def vgg16(seed: int, size: int) -> onnx.ModelProto:
    return _vgg("vgg16", (2, 2, 3, 3, 3), seed, size)


def googlenet(seed: int, size: int) -> onnx.ModelProto:
    """Inception v1, without the auxiliary classifiers that only training uses."""
    g = _Network("googlenet", seed, size, epsilon=1e-3)

    def conv(x: str, channels: int, kernel: int, stride: int = 1) -> str:
        return g.relu(g.conv_norm(x, channels, kernel, stride))

    def halve(x: str, kernel: int = 3) -> str:
        return g.max_pool(x, kernel, stride=2, ceil_mode=True)

    def inception(x: str, *widths: int) -> str:
        # torchvision's third branch is 3x3 where the paper's is 5x5.
        return g.concat(
            conv(x, widths[0], 1),
            conv(conv(x, widths[1], 1), widths[2], 3),
            conv(conv(x, widths[3], 1), widths[4], 3),
            conv(g.max_pool(x, 3, stride=1, pad=1, ceil_mode=True), widths[5], 1),
        )

    x = halve(conv(g.image, 64, 7, stride=2))
    x = halve(conv(conv(x, 64, 1), 192, 3))
    x = inception(x, 64, 96, 128, 16, 32, 32)
    x = halve(inception(x, 128, 128, 192, 32, 96, 64))
    x = inception(x, 192, 96, 208, 16, 48, 64)
    x = inception(x, 160, 112, 224, 24, 64, 64)
    x = inception(x, 128, 128, 256, 24, 64, 64)
    x = inception(x, 112, 144, 288, 32, 64, 64)
    x = halve(inception(x, 256, 160, 320, 32, 128, 128), kernel=2)
    x = inception(x, 256, 160, 320, 32, 128, 128)
    x = inception(x, 384, 192, 384, 48, 128, 128)
    return g.classifier(g.pooled(x))


def shufflenet_v2(seed: int, size: int) -> onnx.ModelProto:
    """The width multiplier is 1.0."""
    g = _Network("shufflenet-v2", seed, size)

    def pointwise(x: str, channels: int) -> str:
        return g.relu(g.conv_norm(x, channels, 1))

    def unit(x: str, channels: int, stride: int) -> str:
        half = channels // 2
        if stride == 1:
            left, right = g.split(x, 2)
        else:
            left, right = pointwise(g.depthwise_norm(x, 3, stride), half), x
        x = g.concat(left, pointwise(g.depthwise_norm(pointwise(right, half), 3, stride), half))
        shape = g.shape(x)
        groups = g.reshape(x, (1, 2, half, *shape[2:]))
        return g.reshape(g.node("Transpose", groups, perm=[0, 2, 1, 3, 4]), shape)

    x = g.max_pool(g.relu(g.conv_norm(g.image, 24, 3, stride=2)), 3, stride=2, pad=1)
    for channels, repeats in ((116, 4), (232, 8), (464, 4)):
        for index in range(repeats):
            x = unit(x, channels, stride=1 if index else 2)
    return g.classifier(g.node("ReduceMean", pointwise(x, 1024), axes=[2, 3], keepdims=0))


def mobilenet_v2(seed: int, size: int) -> onnx.ModelProto:
    g = _Network("mobilenet-v2", seed, size)

    def relu6(x: str) -> str:
        return g.node("Clip", x, g.constant(0.0, "low"), g.constant(6.0, "high"))

    def block(x: str, expansion: int, channels: int, stride: int) -> str:
        y = relu6(g.conv_norm(x, expansion * g.channels(x), 1)) if expansion > 1 else x
        y = g.conv_norm(relu6(g.depthwise_norm(y, 3, stride)), channels, 1)
        return g.add(x, y) if stride == 1 and channels == g.channels(x) else y

    x = relu6(g.conv_norm(g.image, 32, 3, stride=2))
    for expansion, channels, repeats, stride in (
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ):
        for index in range(repeats):
            x = block(x, expansion, channels, 1 if index else stride)
    return g.classifier(g.pooled(relu6(g.conv_norm(x, 1280, 1))))


def efficientnet_b0(seed: int, size: int) -> onnx.ModelProto:
    g = _Network("efficientnet-b0", seed, size)

    def silu(x: str) -> str:
        return g.mul(x, g.sigmoid(x))

    def squeeze_excite(x: str, squeezed: int) -> str:
        # A gate moves a whole channel, so it is set mostly by the biases: a sensitive gate would
        # amplify rounding noise.
        summary = g.global_average_pool(x)
        summary = silu(g.conv(summary, squeezed, 1, bias=g.rng.normal(1, 1, squeezed)))
        weights = g.random_weights((g.channels(x), squeezed, 1, 1), gain=0.3)
        bias = g.rng.normal(1, 0.5, g.channels(x))
        gate = g.conv(summary, g.channels(x), 1, weights=weights, bias=bias)
        return g.mul(g.sigmoid(gate), x)

    def block(x: str, expansion: int, kernel: int, channels: int, stride: int) -> str:
        y = silu(g.conv_norm(x, expansion * g.channels(x), 1)) if expansion > 1 else x
        y = squeeze_excite(silu(g.depthwise_norm(y, kernel, stride)), g.channels(x) // 4)
        y = g.conv_norm(y, channels, 1)
        return g.add(y, x) if stride == 1 and channels == g.channels(x) else y

    x = silu(g.conv_norm(g.image, 32, 3, stride=2))
    for expansion, kernel, channels, repeats, stride in (
        (1, 3, 16, 1, 1),
        (6, 3, 24, 2, 2),
        (6, 5, 40, 2, 2),
        (6, 3, 80, 3, 2),
        (6, 5, 112, 3, 1),
        (6, 5, 192, 4, 2),
        (6, 3, 320, 1, 1),
    ):
        for index in range(repeats):
            x = block(x, expansion, kernel, channels, 1 if index else stride)
    return g.classifier(g.pooled(silu(g.conv_norm(x, 1280, 1))))
