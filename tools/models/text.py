"""Models of text, with seeded weights. The recurrent ones are unrolled and start from zero."""

from collections.abc import Callable

import numpy as np
import onnx

from models.builder import GraphBuilder

_STEPS = 4


def fasttext(seed: int = 0) -> onnx.ModelProto:
    """Seven token ids to one score, with the 2,500,101 parameters that the BTD paper lists."""
    tokens, vocabulary, width = 7, 25000, 100
    g = GraphBuilder("fasttext", seed=seed)
    table = g.constant(g.rng.standard_normal((vocabulary, width)), "table")
    x = g.node("Gather", table, g.input((1, tokens), "tokens", dtype=np.int64))
    x = g.flatten(g.average_pool(g.reshape(x, (1, 1, tokens, width)), (tokens, 1)))
    # Tolerances are relative to the largest output, so the only one stays away from zero.
    return g.model(g.gemm(x, 1, bias=[2.0]))


def _shared_dense(g: GraphBuilder, inputs: int, features: int) -> Callable[[str], str]:
    weights = g.constant(g.random_weights((features, inputs)), "weights")
    bias = g.constant(g.rng.normal(0, 0.1, features), "bias")
    return lambda x: g.node("Gemm", x, weights, bias, transB=1)


def char_rnn(seed: int = 0) -> onnx.ModelProto:
    """Four letters, each a row of 57 values, to the log-probabilities of 18 classes."""
    letters, hidden = 57, 128
    g = GraphBuilder("char-rnn", seed=seed)
    from_input, from_state = _shared_dense(g, letters, hidden), _shared_dense(g, hidden, hidden)
    first, *rest = g.split(g.input((_STEPS, letters), "input"), _STEPS, axis=0)
    state = g.node("Tanh", from_input(first))
    for x in rest:
        state = g.node("Tanh", g.add(from_input(x), from_state(state)))
    return g.model(g.node("LogSoftmax", g.gemm(state, 18), axis=1))


def lstm(seed: int = 0) -> onnx.ModelProto:
    """Four rows of 24 values to 10 logits, through a cell of width 32."""
    features, hidden = 24, 32
    g = GraphBuilder("lstm", seed=seed)
    from_input = _shared_dense(g, features, 4 * hidden)
    from_state = _shared_dense(g, hidden, 4 * hidden)
    state = cell = ""
    for x in g.split(g.input((_STEPS, features), "input"), _STEPS, axis=0):
        gates = g.add(from_input(x), from_state(state)) if state else from_input(x)
        admit, keep, candidate, emit = g.split(gates, 4)
        update = g.mul(g.sigmoid(admit), g.node("Tanh", candidate))
        cell = g.add(g.mul(g.sigmoid(keep), cell), update) if cell else update
        state = g.mul(g.sigmoid(emit), g.node("Tanh", cell))
    return g.model(g.gemm(state, 10))
