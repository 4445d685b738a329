"""Steps that move data."""

import math

import numpy as np

from random_graphs.sketch import Sketch


def concat(g: Sketch, x: str) -> str:
    axis = 1 if g.chance(0.75) else g.between(1, g.rank(x) - 1)

    def rest(y: str) -> tuple[int, ...]:
        return g.shape(y)[:axis] + g.shape(y)[axis + 1 :]

    others = [y for y in g.tensors if y != x and g.rank(y) == g.rank(x) and rest(y) == rest(x)]
    other = g.pick(others) if others else g.sigmoid(x)
    return g.concat(*((x, other) if g.chance(0.5) else (other, x)), axis=axis)


def split(g: Sketch, x: str) -> str:
    axis = g.pick([axis for axis in range(1, g.rank(x)) if g.shape(x)[axis] % 2 == 0])
    left, right = g.split(x, 2, axis=axis)
    return (
        g.mul(left, g.sigmoid(right)) if g.chance(0.5) else g.concat(g.relu(right), left, axis=axis)
    )


def crop(g: Sketch, x: str) -> str:
    axis = g.pick([axis for axis in range(1, g.rank(x)) if g.shape(x)[axis] > 3])
    step = 2 if "steps" not in g.lacks and g.chance(0.3) else 1
    bounds = (g.between(0, 2), g.shape(x)[axis] - g.between(0, 1), axis, step)
    return g.node("Slice", x, *(g.constant([bound]) for bound in bounds))


def pad(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4 and min(g.shape(x)[2:]) > 2)
    pads = g.constant([0, 0, g.between(0, 2), g.between(0, 2), 0, 0, g.between(1, 2), 1])
    mode = "constant" if "modes" in g.lacks else g.pick(["constant", "constant", "edge", "reflect"])
    fill = [g.constant(0.5)] if mode == "constant" and g.chance(0.3) else []
    return g.node("Pad", x, pads, *fill, mode=mode)


def transpose(g: Sketch, x: str) -> str:
    g.require(g.rank(x) > 2)
    return g.node("Transpose", x, perm=[0, *map(int, 1 + g.rng.permutation(g.rank(x) - 1))])


def reshape(g: Sketch, x: str) -> str:
    shape = g.shape(x)
    if len(shape) == 4:
        return g.reshape(x, (*shape[:2], shape[2] * shape[3]))
    factor = g.pick([n for n in (2, 3, 4, 5) if shape[-1] % n == 0 and shape[-1] > n])
    return g.reshape(x, (*shape[:-1], factor, shape[-1] // factor))


def shuffle(g: Sketch, x: str) -> str:
    shape = g.shape(x)
    g.require(len(shape) == 4)
    groups = g.pick([n for n in (2, 3) if shape[1] % n == 0 and shape[1] > n])
    x = g.reshape(x, (shape[0], groups, shape[1] // groups, *shape[2:]))
    return g.reshape(g.node("Transpose", x, perm=[0, 2, 1, 3, 4]), shape)


def resize(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 4 and math.prod(g.shape(x)) < 1500)
    mode = g.pick(["nearest", "nearest", "linear"])
    grid = "half_pixel" if mode == "linear" and "modes" not in g.lacks else "asymmetric"
    scales = g.constant([1.0, 1.0, 2.0, g.pick([2.0, 2.0, 3.0])])
    settings = {"mode": mode, "nearest_mode": "floor", "coordinate_transformation_mode": grid}
    return g.node("Resize", x, g.constant(np.zeros(0)), scales, **settings)
