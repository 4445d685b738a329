"""Probing itself must see a further term of a sum, since a shut Relu hides it from the checks."""

import re

import numpy as np
import pytest

from helpers import ROOT, TOLERANCE, assert_verified, compile_c, decompile, run
from small_programs import normal, predict

SIZE = 8 * 14 * 14


@pytest.fixture(scope="module")
def exe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hidden-terms")
    normal(SIZE).tofile(folder / "in.raw")
    return compile_c(ROOT / "tests/fixtures/hidden_terms.c", folder / "program")


def recover(exe, layer, term):
    options = ["--dump", "loops", "--dump", "remedies"]
    return decompile(exe, "in.raw", "out.raw", layer, term, options=options, cwd=exe.parent)


def call_of_layer(result):
    """Two calls that rescale the input come before it."""
    return [call for call in result.report["calls"] if call["operators"]][2]


def assert_equal_with_relu_open(result, exe, layer, term):
    x = normal(SIZE, seed=1, scale=1e7)
    x.tofile(exe.parent / "large.raw")
    assert run(exe, "large.raw", "out.raw", layer, term, cwd=exe.parent).returncode == 0
    expected = np.fromfile(exe.parent / "out.raw", "f4")
    assert np.abs(predict(result.model, x) - expected).max() <= TOLERANCE * np.abs(expected).max()


@pytest.mark.parametrize("layer", ["direct", "gated", "late", "apart"])
def test_a_plain_layer_is_probed(exe, layer):
    result = recover(exe, layer, "none")
    assert_verified(result)
    assert call_of_layer(result)["method"] == "probed"
    assert_equal_with_relu_open(result, exe, layer, "none")


@pytest.mark.parametrize(
    ("layer", "term"),
    [
        ("direct", "one-scalar"),
        ("direct", "sign"),
        ("gated", "lone"),
        ("gated", "moved"),
        ("late", "all-scalars"),
        ("late", "doubled"),
        ("apart", "one-scalar"),
        ("apart", "all-scalars"),
        ("apart", "doubled"),
    ],
)
def test_a_hidden_term_is_recovered(exe, layer, term):
    result = recover(exe, layer, term)
    assert_verified(result)
    assert ": probed (" not in result.stdout
    assert_equal_with_relu_open(result, exe, layer, term)


@pytest.mark.parametrize("term", ["multiple", "power"])
def test_a_term_whose_hash_is_always_zero(exe, term):
    result = recover(exe, "direct", term)
    assert "interpreted, since a result uses its operands too often" in result.stdout
    assert ": probed (" not in result.stdout


def test_a_call_that_fails_after_a_leap_is_recorded_again(exe):
    result = recover(exe, "late", "one-scalar")
    assert_verified(result)
    assert ": spoiled, since " in result.stdout
    call = call_of_layer(result)
    assert (call["method"], call["fallback"]) == (
        "interpreted",
        "what probing found did not hold up",
    )
    assert_equal_with_relu_open(result, exe, "late", "one-scalar")


def test_a_remedy_redoes_only_its_call(exe):
    result = recover(exe, "late", "one-scalar")
    call = call_of_layer(result)
    lines = result.stdout.splitlines()
    place = f"call {call['index']} at {call['module']}+{call['address']}"
    assert [line for line in lines if re.match(r"[a-z-]+: (call|a new pass)", line)] == [
        f"interpret-call: {place} is redone, since probing may have spoilt it"
    ]
    # A second pass would meet the loops of the other calls again.
    plain = recover(exe, "late", "none").stdout
    assert result.stdout.count("loop at ") == plain.count("loop at ")
