"""The steps of transformers."""

import numpy as np

from models import transformers
from random_graphs.sketch import Sketch

_NARROWEST = 4
"""Normalising fewer numbers leaves little but rounding."""


def layer_norm(g: Sketch, x: str) -> str:
    g.require(g.shape(x)[-1] >= _NARROWEST)
    return transformers.layer_norm(g, x, g.pick([1e-5, 1e-3]))


def rms_norm(g: Sketch, x: str) -> str:
    g.require(g.shape(x)[-1] >= _NARROWEST)
    return transformers.rms_norm(g, x)


def gelu(g: Sketch, x: str) -> str:
    return transformers.gelu(g, x, by_tanh="erf" in g.lacks or g.chance(0.5))


def attention(g: Sketch, x: str) -> str:
    g.require(g.rank(x) == 3 and min(g.shape(x)[1:]) > 1)
    width = g.shape(x)[-1]
    heads = g.pick([count for count in (1, 2, 3, 4) if width % count == 0 and width > count])
    is_causal = "choice" not in g.lacks and g.chance(0.5)
    return transformers.attention(g, x, heads, is_causal=is_causal, is_joint=g.chance(0.5))


def choice(g: Sketch, x: str) -> str:
    """By a fixed mask, or by a test of which one side is made a number."""
    if g.chance(0.5):
        mask = np.asarray(g.rng.random(g.shape(x)[-1:]) < 0.7)
        # Otherwise no network would be left.
        g.require(bool(mask.any()))
        return g.node("Where", g.constant(mask), x, g.constant(g.number(-1.0, 0.5)))
    return g.mul(x, g.node("Cast", g.node("Less", x, g.constant(0.0)), to=1))
