"""A layer in which a few results take other operands must not come back as the clean operator."""

import functools

import numpy as np
import pytest

from helpers import ROOT, TOLERANCE, assert_verified, compile_c, decompile, op_counts, run
from small_programs import normal, predict

SIDE = 8
SIZE = 8 * (SIDE + 2) ** 2
OF_WINDOWS = ["element", "every-channel", "repeat"]
OF_PRODUCTS = [*OF_WINDOWS, "weight", "swap"]
# The operator of each layer of fixtures/strays.c, and the strays of its operands.
LAYERS = {
    "conv": ("Conv", OF_PRODUCTS),
    "depthwise": ("Conv", ["swap"]),
    "transposed": ("ConvTranspose", ["element", "swap"]),
    "dense": ("Gemm", ["element", "weight"]),
    "tokens": ("Gemm", ["element", "weight", "swap"]),
    "attention": ("MatMul", ["element", "swap"]),
    "max-pool": ("MaxPool", OF_WINDOWS),
    "average-pool": ("AveragePool", ["element"]),
    "padded-pool": ("MaxPool", ["element"]),
    "sum": ("ReduceSum", ["element"]),
    "square": ("Mul", ["element"]),
}
PROBED = ["conv", "max-pool", "average-pool", "padded-pool", "sum", "square"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strays")
    normal(SIZE).tofile(folder / "in.raw")

    @functools.cache
    def build(lanes):
        flags = (f"-DSIDE={SIDE}", f"-DLANES={lanes}", *(["-mavx2", "-mfma"] if lanes > 1 else []))
        return compile_c(ROOT / "tests/fixtures/strays.c", folder / f"strays-{lanes}", *flags)

    return build


def recover(exe, way, *kind):
    options = ["--lift", way, "--dump", "loops"]
    return decompile(exe, "in.raw", "out.raw", *kind, options=options, cwd=exe.parent)


def output_of(exe, x, *kind):
    x.tofile(exe.parent / "large.raw")
    assert run(exe, "large.raw", "out.raw", *kind, cwd=exe.parent).returncode == 0
    return np.fromfile(exe.parent / "out.raw", "f4")


def assert_stray_is_recovered(exe, way, layer, stray):
    """The model equals the program on an input that is large enough to show the stray."""
    for seed in range(100):
        x = normal(SIZE, seed=seed, scale=1000)
        expected = output_of(exe, x, layer, stray)
        allowed = TOLERANCE * np.abs(expected).max()
        if np.abs(expected - output_of(exe, x, layer, "none")).max() > 10 * allowed:
            break
    else:
        pytest.fail("no input shows the stray")
    result = recover(exe, way, layer, stray)
    assert_verified(result)
    assert np.abs(predict(result.model, x) - expected).max() <= allowed


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_without_strays_is_one_operator(program, layer, lanes):
    result = recover(program(lanes), "probe", layer, "none")
    assert_verified(result)
    counts = op_counts(result.model)
    assert counts[LAYERS[layer][0]] > 0
    assert counts["Gather"] == 0
    # The first two loops rescale the input.
    assert layer not in PROBED or result.stdout.count(": probed (") == 3


@pytest.mark.parametrize(
    ("layer", "stray"), [(layer, stray) for layer, (_, some) in LAYERS.items() for stray in some]
)
def test_a_stray_in_an_interpreted_layer(program, layer, stray):
    for lanes in (1, 4):
        assert_stray_is_recovered(program(lanes), "interpret", layer, stray)


@pytest.mark.parametrize(
    ("layer", "stray"),
    [(layer, stray) for layer in PROBED for stray in (*LAYERS[layer][1], "formula")],
)
def test_a_stray_in_a_probed_layer(program, layer, stray):
    for lanes in (1, 4):
        assert_stray_is_recovered(program(lanes), "probe", layer, stray)


@pytest.mark.parametrize("layer", ["conv", "max-pool"])
def test_another_bias_in_a_probed_layer(program, layer):
    assert_stray_is_recovered(program(1), "probe", layer, "bias")
