"""A graph builder that draws sizes, weights and constants, the awkward ones too."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from models import GraphBuilder

_T = TypeVar("_T")
QUIRKS = ("pruned", "shared", "extreme")


class UnsuitedError(Exception):
    """The step does not apply to its operand, and is left out."""


class Sketch(GraphBuilder):
    def __init__(self, quirks: Collection[str], lacks: Collection[str]) -> None:
        super().__init__(sparsity=0.8 if "pruned" in quirks else 0.0)
        self.quirks = quirks
        self.lacks = lacks
        self.tensors: list[str] = []
        """The floating-point inputs, and the result of each step."""
        self._weights: dict[tuple[int, ...], str] = {}

    def require(self, condition: object) -> None:
        if not condition:
            raise UnsuitedError

    def pick(self, choices: Sequence[_T]) -> _T:
        self.require(choices)
        return choices[self.between(0, len(choices) - 1)]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def chance(self, odds: float) -> bool:
        return bool(self.rng.random() < odds)

    def rank(self, x: str) -> int:
        return len(self.shape(x))

    def width(self) -> int:
        return self.pick([1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 17, 24, 33])

    def number(self, *usual: float) -> float:
        """With the quirk, often one that ordinary inputs cannot tell from none or from zero."""
        value = self.pick(usual)
        if "extreme" in self.quirks and self.chance(0.6):
            value *= self.pick([1e-6, 1e-3, 300.0, 2e4, 1e7])
        return value

    def weights(self, *shape: int) -> str:
        if "shared" not in self.quirks or shape not in self._weights:
            values = self.random_weights(shape)
            if "extreme" in self.quirks:
                values.flat[self.between(0, values.size - 1)] = self.pick([1e-30, 1e-8, 1.0, 50.0])
            self._weights[shape] = self.constant(values, "weights")
        return self._weights[shape]

    def bias(self, size: int) -> list[str]:
        return [self.constant(self.rng.normal(0, 0.3, size), "bias")] if self.chance(0.7) else []

    def broadcastable(self, x: str) -> NDArray[Any]:
        """Constants between 0.5 and 1.5: one, one for each channel or column, or one for each."""
        shape = self.shape(x)
        by_channel = (shape[1], *[1] * (len(shape) - 2))
        return self.rng.uniform(
            0.5, 1.5, self.pick([(), by_channel, by_channel, shape[-1:], shape])
        )

    def partner(self, x: str) -> str:
        """An earlier tensor of the same shape."""
        return self.pick([y for y in self.tensors if y != x and self.shape(y) == self.shape(x)])

    def used(self) -> set[str]:
        return {name for node in self._nodes for name in node.input}

    def mark(self) -> int:
        return len(self._nodes)

    def undo(self, mark: int) -> None:
        del self._nodes[mark:]

    def drop_unused_constants(self) -> None:
        used = self.used()
        self._constants = {name: value for name, value in self._constants.items() if name in used}
