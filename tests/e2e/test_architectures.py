"""The BTD paper's architectures at small sizes, and recurrent cells, by the benchmark's limits."""

import pytest

from benchmark.compare import take_census
from compile_model import KERNEL_RECIPES
from helpers import (
    IMAGE_MODELS,
    assert_equals_executable,
    assert_verified,
    decompile,
    op_counts,
    shape_of,
)
from models import GraphBuilder, named_model

SIDE = 64


def gru():
    features, hidden = 13, 21
    g = GraphBuilder("gru")
    input_weights = g.constant(g.random_weights((3 * hidden, features)))
    state_weights = g.constant(g.random_weights((3 * hidden, hidden)))
    input_bias, state_bias = (g.constant(g.rng.normal(0, 0.1, 3 * hidden)) for _ in range(2))
    steps, state = g.split(g.input((3, features)), 3, axis=0), g.input((1, hidden))
    for x in steps:
        xr, xz, xn = g.split(g.node("Gemm", x, input_weights, input_bias, transB=1), 3)
        hr, hz, hn = g.split(g.node("Gemm", state, state_weights, state_bias, transB=1), 3)
        reset, update = g.sigmoid(g.add(xr, hr)), g.sigmoid(g.add(xz, hz))
        new = g.node("Tanh", g.add(xn, g.mul(reset, hn)))
        state = g.add(new, g.mul(update, g.node("Sub", state, new)))
    return g.model(g.gemm(state, 5))


def recover(program, *, merged_layers=0):
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert_equals_executable(result.model, program.exe, inputs=3)
    ours, theirs = take_census(result.model), take_census(program.source)
    assert ours.convolutions == theirs.convolutions
    assert ours.dense_layers == theirs.dense_layers - merged_layers
    assert ours.nodes <= 1.5 * theirs.nodes, str(result)
    assert ours.constants <= 1.1 * theirs.constants
    return result.model


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("name", ["char-rnn", "lstm", "gru"])
def test_recurrent_cells_keep_their_gates_and_share_their_weights(name, recipe, compiled):
    program = compiled(gru() if name == "gru" else named_model(name), recipe)
    # Glow multiplies the inputs of all steps at once.
    steps = shape_of(program.source.graph.input[0])[0]
    model = recover(program, merged_layers=steps - 1 if recipe == "glow" else 0)
    ours, theirs = op_counts(model), op_counts(program.source)
    assert (ours["Sigmoid"], ours["Tanh"]) == (theirs["Sigmoid"], theirs["Tanh"])


# The other recipes take minutes to compile these; `make bench` has them at full size.
@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_models(name, compiled):
    model = recover(compiled(named_model(name, size=SIDE), "tvm-relax-default"))
    assert "Gather" not in op_counts(model)
