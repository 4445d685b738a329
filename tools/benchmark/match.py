"""How many of the source's dimensions and parameters a recovered model has."""

from dataclasses import dataclass

import numpy as np
import onnx

from benchmark.layers import Layer, find_layers

PARAMETER_TOLERANCE = 1e-5
"""Relative. A compiler folds in float32, and may do so in another order."""
_SAMPLED_COLUMNS = 16
_ELEMENTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Share:
    matching: int
    total: int


@dataclass(frozen=True)
class Match:
    dimensions: Share
    parameters: Share


def match_source(recovered: onnx.ModelProto, source: onnx.ModelProto) -> Match:
    layers = find_layers(source)
    pairs = _pair(layers, find_layers(recovered))
    return Match(
        Share(
            sum(_equal_dimensions(*pair) for pair in pairs),
            sum(len(layer.dimensions) for layer in layers),
        ),
        Share(
            sum(_equal_weights(*pair) + _equal_shifts(*pair) for pair in pairs),
            sum(layer.weights.size + layer.has_shift * layer.shift.size for layer in layers),
        ),
    )


def _pair(theirs: list[Layer], ours: list[Layer]) -> list[tuple[Layer, Layer]]:
    """Branches may come in any order, so the most similar layers are paired first."""
    candidates = sorted(
        (
            -_equal_weights(source, layer, _SAMPLED_COLUMNS),
            len(source.dimensions) - _equal_dimensions(source, layer),
            abs(i - k),
            i,
            k,
        )
        for i, source in enumerate(theirs)
        for k, layer in enumerate(ours)
        if source.kind == layer.kind
    )
    partners: dict[int, int] = {}
    for *_, i, k in candidates:
        if i not in partners and k not in partners.values():
            partners[i] = k
    return [(theirs[i], ours[k]) for i, k in partners.items()]


def _equal_dimensions(source: Layer, layer: Layer) -> int:
    return len(source.dimensions.items() & layer.dimensions.items())


def _equal_weights(source: Layer, layer: Layer, columns: int | None = None) -> int:
    if source.weights.shape != layer.weights.shape or source.weights.size == 0:
        return 0
    count, step = 0, 1 + _ELEMENTS_AT_ONCE // source.weights[0, :columns].size
    for first in range(0, len(source.weights), step):
        rows = slice(first, first + step)
        expected, actual = (
            each.weights[rows, :columns] * each.scale[rows, None] for each in (source, layer)
        )
        count += int(np.sum(np.abs(actual - expected) <= PARAMETER_TOLERANCE * np.abs(expected)))
    return count


def _equal_shifts(source: Layer, layer: Layer) -> int:
    if not source.has_shift or source.shift.shape != layer.shift.shape:
        return 0
    return int(
        np.sum(np.abs(layer.shift - source.shift) <= PARAMETER_TOLERANCE * source.shift_terms)
    )
