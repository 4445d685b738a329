"""A small network, and the same with ten times the layers, the pixels or the weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import onnx

from benchmark.measure import Cost
from benchmark.programs import Makers
from benchmark.verdict import Case
from models import GraphBuilder

BASE = "scaling-base"
MAX_GROWTH_RATIO = 1.5
"""Of our growth to the program's. Fixed costs and noise keep it from being exactly 1."""


def _network(
    blocks: int = 2, pixels: tuple[int, int] = (60, 64), width: int = 40
) -> onnx.ModelProto:
    g = GraphBuilder("scaling")
    x = g.relu(g.conv(g.input((1, 3, *pixels)), width, 3))
    for _ in range(blocks):
        inner = g.relu(g.conv(x, width, 3))
        # Small enough that the signal stays of order 1 in a deep network.
        weights = g.random_weights((width, width, 3, 3), gain=0.3)
        x = g.relu(g.add(x, g.conv(inner, width, 3, weights=weights)))
    return g.model(g.gemm(g.flatten(g.global_average_pool(x)), 10))


MODELS: Makers = {
    BASE: _network,
    "scaling-layers": partial(_network, blocks=20),
    "scaling-pixels": partial(_network, pixels=(192, 200)),
    "scaling-weights": partial(_network, width=128),
}


@dataclass(frozen=True)
class Factors:
    time: float
    memory: float


@dataclass(frozen=True)
class Growth:
    """From the base network to a larger one, under one recipe."""

    program_name: str
    native: Factors
    ours: Factors

    def faults(self) -> list[str]:
        ratios = {
            "time": self.ours.time / self.native.time,
            "memory": self.ours.memory / self.native.memory,
        }
        return [
            f"{name} grows faster than native" for name in ratios if ratios[name] > MAX_GROWTH_RATIO
        ]


def _factors(small: Cost, large: Cost) -> Factors:
    return Factors(large.seconds / small.seconds, large.peak_bytes / small.peak_bytes)


def find_growths(cases: Sequence[Case]) -> list[Growth]:
    runs = {case.program: case.measurement for case in cases}
    return [
        Growth(
            case.name,
            _factors(base.native, case.measurement.native),
            _factors(base.ours, case.measurement.ours),
        )
        for case in cases
        if case.program.stem != BASE and (base := runs.get(case.program.with_stem(BASE)))
    ]
