"""Seeded random residual networks."""

import random

import onnx

from models.builder import GraphBuilder

_WIDTHS = (5, 7, 8, 9, 12, 13, 16, 20, 24, 32)
_KERNELS = (1, 3, 3, 5, 7)
# A map is halved only while it stays this large, so that pooling always has a window to move.
_SMALLEST_MAP = 4


class _RandomNetwork:
    def __init__(self, seed: int, sparsity: float) -> None:
        self.graph = GraphBuilder(f"residual_{seed}", seed=seed, sparsity=sparsity)
        # Apart from the weights' generator, so that options leave a seed's structure alone.
        self.random = random.Random(seed)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def side(self, x: str) -> int:
        return min(self.graph.shape(x)[2:])

    def can_halve(self, x: str) -> bool:
        return self.side(x) >= 2 * _SMALLEST_MAP

    def kernel(self, x: str) -> int:
        return self.random.choice([size for size in _KERNELS if size <= self.side(x)])

    def linear(self, x: str, channels: int, kernel: int, stride: int = 1) -> str:
        x = self.graph.conv(x, channels, kernel, stride=stride, bias=self.chance(0.5))
        return self.graph.batch_norm(x) if self.chance(0.75) else x

    def activated(self, x: str, channels: int, stride: int) -> str:
        g = self.graph
        if self.chance(0.25):
            # No compiler can fold this batch norm into the Conv before it.
            x = g.conv(x, channels, self.kernel(x), stride=stride, bias=self.chance(0.5))
            return g.batch_norm(g.relu(x))
        return g.relu(self.linear(x, channels, self.kernel(x), stride))

    def maybe_pool(self, x: str, probability: float) -> str:
        if not (self.can_halve(x) and self.chance(probability)):
            return x
        kernel, pad = self.random.choice([(2, 0), (3, 1)])
        pool = self.graph.max_pool if self.chance(0.5) else self.graph.average_pool
        return pool(x, kernel, stride=2, pad=pad)

    def block(self, x: str) -> str:
        in_channels = self.graph.shape(x)[1]
        stride = 2 if self.can_halve(x) and self.chance(0.35) else 1
        channels = self.random.choice(_WIDTHS) if self.chance(0.5) else in_channels
        branch = self.activated(x, self.random.choice(_WIDTHS), stride)
        branch = self.linear(branch, channels, self.kernel(branch))
        if stride != 1 or channels != in_channels:
            x = self.linear(x, channels, 1, stride)
        return self.graph.relu(self.graph.add(branch, x))

    def dormant_block(self, x: str) -> str:
        g = self.graph
        # Activations are of order 1 here, so only inputs tens of times larger pass this bias.
        trigger = g.relu(g.conv(x, 8, 3, bias=g.rng.uniform(-40, -30, 8)))
        return g.add(g.conv(trigger, g.shape(x)[1], 3, bias=False), x)


def residual(seed: int = 0, *, sparsity: float = 0.0, dormant: bool = False) -> onnx.ModelProto:
    """A random classifier with two to four residual blocks.

    `sparsity` is the share of Conv and Gemm weights that are zero. `dormant` adds a branch whose
    ReLU gives only zeros on inputs of order 1, and wakes on inputs a hundred times larger.
    """
    net = _RandomNetwork(seed, sparsity)
    g, choose = net.graph, net.random
    shape = (1, choose.choice((1, 3, 3, 4)), choose.randint(16, 40), choose.randint(16, 40))
    x = net.activated(g.input(shape, "input"), choose.choice(_WIDTHS), choose.choice((1, 2)))
    x = net.maybe_pool(x, 0.7)
    if dormant:
        x = net.dormant_block(x)
    for _ in range(choose.randint(2, 4)):
        x = net.maybe_pool(net.block(x), 0.2)
    x = g.gemm(g.flatten(g.global_average_pool(x)), choose.randint(5, 20))
    return g.model(g.softmax(x) if net.chance(0.5) else x)
