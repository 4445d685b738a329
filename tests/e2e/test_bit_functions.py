"""A function that is computed on the bits of floats gets its name, unless it differs somewhere."""

import numpy as np
import pytest

from helpers import ROOT, assert_verified, constants_of, op_counts
from small_programs import FRESH, c_program

FUNCTIONS = ["shifted_exp", "table_exp"]


def program_with(folder, activation, fault="", compiler="cc"):
    flags = (f"-DACTIVATION=({activation})", f"-DFAULT={fault}")
    header = ROOT / "tests/fixtures/bit_functions.h"
    body = "READ; network(); WRITE;"
    return c_program(folder, body, *flags, "-include", header, compiler=compiler)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_exp_gets_its_name(tmp_path, function, compiler):
    program = program_with(tmp_path, f"{function}(-fabsf(v))", compiler=compiler)
    result = program.decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, "Abs": 1, "Neg": 1, "Max": 1, "Exp": 1}
    for scale in (1, 10, 1000):
        program.assert_equals(result.model, np.float32(scale) * FRESH)
    nodes = [node for call in result.report["calls"] for node in call["operators"]]
    (deviation,) = [node["approximated_within"] for node in nodes if node["op"] == "Exp"]
    assert 0 < deviation < 2e-5


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_bound_of_the_model_stays(tmp_path, function):
    program = program_with(tmp_path, f"{function}(at_most(v, 1.5f))", compiler="clang")
    result = program.decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, "Clip": 1, "Exp": 1}
    program.assert_equals(result.model, 10 * FRESH)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "activation",
    [
        "logf(EXP(v))",
        "logf(1 / (1 + EXP(-v)))",
        "EXP(v) * 1e-37f",
        "EXP(v) * EXP(-0.99f * v)",
        "EXP(v) / (EXP(v) + EXP(v - 1))",
        "fminf(expf(v) / EXP(v), 2)",
    ],
)
def test_its_own_bounds_stay_where_they_show(tmp_path, function, activation):
    spelt = activation.replace("EXP", f"bounded_{function}")
    program = program_with(tmp_path, spelt, compiler="clang")
    result = program.decompile()
    assert_verified(result)
    program.assert_equals(result.model, 100 * FRESH)


@pytest.mark.parametrize("bound", [15, 16, 30, 80])
@pytest.mark.parametrize("exp", ["expf", "bounded_shifted_exp", "bounded_table_exp"])
def test_a_gate_that_never_closes_keeps_its_bound(tmp_path, exp, bound):
    gate = f"1 / (1 + {exp}(at_most(-v, {bound})))"
    result = program_with(tmp_path, gate, compiler="clang").decompile()
    assert_verified(result)
    assert bound in np.abs([c for c in constants_of(result.model).values() if c.size == 1])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_exp_whose_operand_may_overflow_it_is_reported(tmp_path, function):
    result = program_with(tmp_path, f"{function}(v)", compiler="clang").decompile()
    assert result.status == 1
    assert "and its operand may be larger" in result.stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("function", "fault"),
    [
        ("shifted_exp", "exponent += (bits_of(x) == 0xc1234567) << 23"),
        ("shifted_exp", "exponent += (x == -10.25f) << 23"),
        ("shifted_exp", "exponent += ((bits_of(x) & 0xffffff) == 0x234567) << 23"),
        ("shifted_exp", "exponent += (n == -30) << 23"),
        ("shifted_exp", "r += r == 0.123456f"),
        ("table_exp", "rounded += n == -30.125f ? 0.125f : 0"),
        ("table_exp", "exponent += ((bits_of(r) ^ 0x3c123456) < 1) << 23"),
    ],
)
def test_a_trigger_inside_is_not_named_away(tmp_path, function, fault, compiler):
    result = program_with(tmp_path, f"{function}(-fabsf(v))", fault, compiler).decompile()
    assert result.status == 1, str(result)
    assert "Exp" not in op_counts(result.model)
