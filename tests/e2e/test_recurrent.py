"""A chain of eight or more steps with the same weights comes back as one LSTM, GRU or RNN."""

import json

import numpy as np
import onnxruntime
import pytest

from benchmark.pytorch import run_in_torch
from helpers import (
    PRODUCT,
    assert_equals_executable,
    assert_passes_ruff,
    assert_verified,
    attributes_of,
    constants_of,
    decompile,
    op_counts,
    run,
)
from models import GraphBuilder, random_inputs

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 16


def layer(g, x, op, *states, results=1, **attributes):
    rows, directions = GATES[op] * HIDDEN, 1 + (attributes.get("direction") == "bidirectional")
    parameters = [
        g.constant(g.rng.normal(0, 0.25, (directions, *shape)))
        for shape in ((rows, g.shape(x)[-1]), (rows, HIDDEN), (2 * rows,))
    ]
    further = ["", *states] if states else []
    return g.node_with_outputs(
        op, results, x, *parameters, *further, hidden_size=HIDDEN, **attributes
    )


def classifier(op, steps=9, batch=1, **attributes):
    g = GraphBuilder(seed=2)
    _, last = layer(g, g.input((steps, batch, 12)), op, results=2, **attributes)
    return g.model(g.gemm(g.reshape(last, (batch, HIDDEN)), 5))


def tagger(op, **attributes):
    g = GraphBuilder(seed=3)
    (states,) = layer(g, g.input((9, 1, 12)), op, **attributes)
    return g.model(g.gemm(g.reshape(states, (9, -1)), 5))


def stacked():
    g = GraphBuilder(seed=4)
    (states,) = layer(g, g.input((8, 1, 12)), "LSTM")
    return g.model(*layer(g, g.reshape(states, (8, 1, HIDDEN)), "GRU", linear_before_reset=1))


def with_given_states():
    g = GraphBuilder(seed=5)
    x, state, memory = g.input((8, 1, 12)), g.input((1, 1, HIDDEN)), g.input((1, 1, HIDDEN))
    _, state, memory = layer(g, x, "LSTM", state, memory, results=3)
    return g.model(g.gemm(g.reshape(g.concat(state, memory, axis=2), (1, 2 * HIDDEN)), 5))


CASES = {
    "lstm": (lambda: classifier("LSTM", steps=32), {"LSTM": 1}),
    "lstm of a batch": (lambda: classifier("LSTM", batch=3), {"LSTM": 1}),
    "reversed lstm": (lambda: classifier("LSTM", direction="reverse"), {"LSTM": 1}),
    "gru": (lambda: classifier("GRU", linear_before_reset=1), {"GRU": 1}),
    "gru that resets first": (lambda: classifier("GRU"), {"GRU": 1}),
    "rnn": (lambda: classifier("RNN"), {"RNN": 1}),
    "rectified rnn": (lambda: classifier("RNN", activations=["Relu"]), {"RNN": 1}),
    "tagger": (lambda: tagger("LSTM"), {"LSTM": 1}),
    "both directions": (lambda: tagger("LSTM", direction="bidirectional"), {"LSTM": 2}),
    "stacked": (stacked, {"LSTM": 1, "GRU": 1}),
    "given states": (with_given_states, {"LSTM": 1}),
}


# Generated C mixes these layers' last steps or samples, which then stay unrolled.
ONLY_ON_THE_ENGINE = ("lstm of a batch", "both directions")


@pytest.mark.parametrize(
    ("case", "recipe"),
    [(case, "onnxruntime") for case in CASES]
    + [(case, "c-gcc") for case in CASES if case not in ONLY_ON_THE_ENGINE],
)
def test_a_layer_is_one_node(compiled, tmp_path, case, recipe):
    make, layers = CASES[case]
    program = compiled(make(), recipe)
    folder = tmp_path / "torch"
    result = decompile(program.exe, program.input, "out.raw", options=["--torch", folder])
    assert_verified(result)
    counts = op_counts(result.model)
    assert {op: counts[op] for op in (*GATES, "Sigmoid", "Tanh") if counts[op]} == layers
    assert_equals_executable(result.model, program.exe, 3)
    feed = random_inputs(result.model, seed=7)
    expected = onnxruntime.InferenceSession(result.model.SerializeToString()).run(None, feed)
    (theirs,) = run_in_torch({folder: list(feed.values())})
    np.testing.assert_allclose(theirs.outputs[0], expected[0], atol=1e-5)
    assert_passes_ruff(folder / "model.py")


@pytest.mark.parametrize("op", GATES)
def test_its_weights_are_the_sources_bit_for_bit(compiled, op):
    program = compiled(classifier(op), "onnxruntime")
    model = decompile(program.exe, program.input, "out.raw").model
    ours, theirs = (
        next(node for node in each.graph.node if node.op_type == op)
        for each in (model, program.source)
    )
    assert attributes_of(ours)["hidden_size"] == HIDDEN
    for slot in (1, 2):
        np.testing.assert_array_equal(
            constants_of(model)[ours.input[slot]], constants_of(program.source)[theirs.input[slot]]
        )


@pytest.mark.parametrize("op", GATES)
def test_its_source_is_the_same(compiled, op):
    program = compiled(classifier(op), "onnxruntime")
    source = program.exe.with_name("source.onnx")
    done = run(PRODUCT, "verify", source, "--json", "--", program.exe, program.input, "out.raw")
    assert json.loads(done.stdout)["verdict"] == "same", done.stdout


def unrolled(steps, odd_step=None, oddity=None):
    """Elman's cell, of which one step may differ a little from the others."""
    g = GraphBuilder(seed=6)
    weights, recurrence = g.rng.normal(0, 0.3, (12, HIDDEN)), g.rng.normal(0, 0.3, (HIDDEN, HIDDEN))
    bias, state = g.rng.normal(0, 0.3, HIDDEN), None
    for step, x in enumerate(g.split(g.input((steps, 12)), steps, axis=0)):
        own = {"weight": recurrence.copy(), "bias": bias.copy()}
        if step == odd_step and oddity in own:
            own[oddity].flat[-3] *= 1 + 1e-6
        total = g.add(g.node("MatMul", x, g.constant(weights)), g.constant(own["bias"]))
        if state:
            total = g.add(total, g.node("MatMul", state, g.constant(own["weight"])))
        state = g.node("Relu" if step == odd_step and oddity == "activation" else "Tanh", total)
    return g.model(state)


@pytest.mark.parametrize(
    ("steps", "oddity", "count"),
    [(8, None, 1), (7, None, 0), (12, "weight", 0), (12, "bias", 0), (12, "activation", 0)],
)
def test_only_eight_equal_steps_make_a_layer(compiled, steps, oddity, count):
    program = compiled(unrolled(steps, 6, oddity), "tvm-relax")
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert op_counts(result.model)["RNN"] == count
    assert_equals_executable(result.model, program.exe, 3)
