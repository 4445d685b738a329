"""Probing of AVX-512 code. conftest.py leaves this file out where the processor lacks it."""

import numpy as np
import pytest

from compile_model import AVX512_RECIPES
from helpers import SANITIZED_PRODUCT, TOLERANCE, assert_verified, compile_c, decompile, run
from models import GraphBuilder, residual
from small_programs import normal, predict
from test_hidden_terms import call_of_layer
from test_probing import (
    FIXTURES,
    SAMPLE,
    TRIGGER,
    assert_both_ways_agree,
    assert_most_convolutions_are_probed,
    methods_of,
    probed_nests,
)

FLAGS = ("-march=skylake-avx512", "-mprefer-vector-width=512")
TRIGGERS = ("triggered", "stored")
ROW, CHANNELS, SIZE = 12, 24, 12 * 12 * 24


def assert_has_avx512(exe):
    assert "%zmm" in run("objdump", "-d", exe).stdout


@pytest.mark.parametrize("recipe", AVX512_RECIPES)
def test_convolutions_and_pools(recipe, compiled):
    """The maps' widths and channels are no multiples of 16, so that loops have tails."""
    g = GraphBuilder(seed=5)
    x = g.relu(g.conv(g.input((1, 3, 38, 42)), 24, 3))
    x = g.relu(g.conv(g.max_pool(x, 2, stride=2), 32, 3))
    x = g.conv(g.relu(g.conv(x, 32, 3, groups=32)), 20, 1)
    program = compiled(g.model(x), recipe)
    result = assert_both_ways_agree(program.exe, program.input, computing=5)
    assert methods_of(result, "Conv") == ["probed"] * 4
    assert methods_of(result, "MaxPool") == ["probed"]


@pytest.mark.parametrize("recipe", [name for name in AVX512_RECIPES if name.startswith("tvm")])
def test_a_residual_network(recipe, compiled):
    program = compiled(residual(seed=1), recipe)
    assert_has_avx512(program.exe)
    assert_most_convolutions_are_probed(program)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_plain_loops(compiler, tmp_path):
    exe = compile_c(FIXTURES / "needle.c", tmp_path / "program", "-O3", *FLAGS, compiler=compiler)
    SAMPLE.tofile(tmp_path / "in.raw")
    assert_has_avx512(exe)
    result = assert_both_ways_agree(exe, tmp_path / "in.raw", computing=4)
    assert methods_of(result, "Conv") + methods_of(result, "AveragePool") == ["probed"] * 3


@pytest.fixture(scope="module", params=["gcc", "clang"])
def exe(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked-layers")
    normal(SIZE).tofile(folder / "in.raw")
    source = FIXTURES / "masked_layers.c"
    return compile_c(source, folder / "program", *FLAGS, compiler=request.param)


def recover(exe, layer, term, **how):
    options = ["--lift", "probe", "--dump", "loops"]
    return decompile(exe, "in.raw", "out.raw", layer, term, options=options, cwd=exe.parent, **how)


def native(exe, layer, term, x):
    x.tofile(exe.parent / "other.raw")
    assert run(exe, "other.raw", "out.raw", layer, term, cwd=exe.parent).returncode == 0
    return np.fromfile(exe.parent / "out.raw", "f4")


def are_equal(actual, expected):
    return np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max()


def revealing_input(exe, layer, term):
    """One on which the term shows: huge, or with the trigger in the odd result's window."""
    for seed in range(40):
        x = normal(ROW, ROW, CHANNELS, seed=seed, scale=1 if term in TRIGGERS else 1e8)
        x[6, 8, 0] = TRIGGER if term in TRIGGERS else x[6, 8, 0]
        if not are_equal(*(native(exe, layer, each, x) for each in (term, "none"))):
            return x.ravel()
    pytest.fail("the term never shows")


@pytest.mark.parametrize("layer", ["conv", "pool", "carry"])
def test_masked_layers_are_probed(exe, layer):
    result = recover(exe, layer, "none", product=SANITIZED_PRODUCT)
    assert_verified(result)
    assert call_of_layer(result)["method"] == "probed"
    assert probed_nests(result)[0] == 3
    x = normal(SIZE, seed=1, scale=1e8)
    assert are_equal(predict(result.model, x), native(exe, layer, "none", x))


@pytest.mark.parametrize("layer", ["conv", "pool"])
@pytest.mark.parametrize("term", ["added", "dropped", "moved", "first-lane", *TRIGGERS])
def test_one_lane_that_differs_is_recovered_or_reported(exe, layer, term):
    hidden, x = normal(SIZE), revealing_input(exe, layer, term)
    np.testing.assert_array_equal(*(native(exe, layer, each, hidden) for each in (term, "none")))
    result = recover(exe, layer, term)
    # A pool's result that is a copy of another is still one of the pool's.
    if (layer, term) != ("pool", "moved"):
        assert "interpreted, since its results do not all have" in result.stdout
        assert call_of_layer(result)["method"] == "interpreted"
    assert result.status in (0, 1), str(result)
    assert result.status == 1 or are_equal(predict(result.model, x), native(exe, layer, term, x))
