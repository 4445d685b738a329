"""Transformers come back with the source's products, normalisations and softmaxes."""

import numpy as np
import onnxruntime
import pytest

from helpers import assert_verified, decompile, native_output, op_counts
from models import named_model, random_inputs, raw_bytes

RECIPES = ["tvm-relax", "tvm-relax-default"]


def census(model):
    counts = op_counts(model)
    names = ("Conv", "LayerNormalization", "Softmax", "Erf", "Tanh", "Sigmoid", "Where")
    return {"products": counts["MatMul"] + counts["Gemm"], **{name: counts[name] for name in names}}


def assert_equal_on(feed, model, exe):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ours = dict(zip((port.name for port in model.graph.input), feed, strict=True))
    actual, expected = session.run(None, ours)[0], native_output(exe, raw_bytes(feed))
    assert np.abs(actual.ravel() - expected).max() <= 1e-4 * np.abs(expected).max()
    return actual


@pytest.mark.parametrize("name", ["vit", "gpt", "gated-decoder"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_small_transformer(name, recipe, compiled):
    program = compiled(named_model(name), recipe)
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    assert census(result.model) == census(program.source)
    assert len(result.model.graph.node) <= 1.3 * len(program.source.graph.node)
    for seed in range(1000, 1005):
        feed = list(random_inputs(program.source, seed).values())
        assert_equal_on(feed, result.model, program.exe)
