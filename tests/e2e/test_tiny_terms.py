"""Epsilons, clamps and zeros that matter only for a few inputs stay in the model."""

import numpy as np
import pytest

from helpers import assert_verified, op_counts
from small_programs import FRESH, c_program, predict

NETWORK = {"Gemm": 2, "Relu": 1}


def recover(folder, expression):
    """A program that first replaces each input `v` by the expression, and its model."""
    body = f"""READ;
        for (int i = 0; i < INPUTS; i++) {{ float v = x[i]; x[i] = {expression}; }}
        network(); WRITE;"""
    program = c_program(folder, body, "-O2")
    result = program.decompile()
    assert_verified(result)
    return program, result.model


def holding(value):
    return np.where(np.arange(24) == 2, np.float32(value), FRESH)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("logf(fabsf(v) + 1e-12f)", 0),
        ("logf(fabsf(v) + 1e-37f)", 0),
        ("logf(fmaxf(fabsf(v), 1e-20f))", 0),
        ("logf(fmaxf(v, 0) + 1e-15f)", -1),
        ("logf(fminf(fmaxf(v + 3, 0), 6) / 6 + 1e-13f)", -4),
        ("v + 1e-12f / (fabsf(v - 7.5f) + 1e-14f)", 7.5),
        ("logf(1 / (1 + expf(-v)) + 1e-20f)", -70),
        ("logf(1 / (1 + expf(-fmaxf(v, -14))))", -70),
        ("logf(v < -40 ? 1e-30f : 1 / (1 + expf(-v)))", -45),
        ("fminf(1e9f * (1 / (1 + expf(-fmaxf(v, -16)))), 200)", -70),
    ],
)
def test_what_is_magnified_stays(tmp_path, expression, value):
    program, model = recover(tmp_path, expression)
    program.assert_equals(model, holding(value))


@pytest.mark.parametrize(
    ("expression", "operators"),
    [
        ("1 / (1 + expf(-fmaxf(v, -88)))", ["Sigmoid"]),
        ("(v + fabsf(v)) * 0.5f", []),
        ("logf(fminf(fmaxf(v + 3, 0), 6) / 6 + 1e-5f)", ["HardSigmoid", "Add", "Log"]),
        (
            "({ volatile float e = v > 0 ? v : expf(v) - 1; sqrtf(fabsf(e)); })",
            ["Elu", "Abs", "Sqrt"],
        ),
    ],
)
def test_what_only_rounds_differently_is_named(tmp_path, expression, operators):
    _, model = recover(tmp_path, expression)
    assert set(op_counts(model)) == {*NETWORK, *operators}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("v + 0 * expf(v - 5000)", 6000),
        ("v + 0 * expf(100 - 1e12f * (v - 7.5f) * (v - 7.5f))", 7.5),
        ("({ float e = expf(v - 5000); v + (e - e); })", 6000),
        ("({ float e = 1 / (v + 7.5f); v + (e - e); })", -7.5),
        ("v / v", 0),
        ("logf(fabsf(v))", 0),
        ("fmaxf(logf(v + 50), -3)", -60),
    ],
)
def test_a_nan_from_a_finite_input_ends_where_the_programs_does(tmp_path, expression, value):
    program, model = recover(tmp_path, expression)
    x = holding(value)
    np.testing.assert_allclose(predict(model, x), program.output(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "expression", ["v / sqrtf(v * v + 1e-5f)", "expf(-fabsf(v))", "tanhf(expf(v))", "v / w1[i]"]
)
def test_a_relu_that_no_nan_reaches_stays_a_relu(tmp_path, expression):
    _, model = recover(tmp_path, expression)
    assert op_counts(model)["Relu"] == 1


@pytest.mark.parametrize("command", ["gcc -O2", "clang -O3 -march=haswell"])
@pytest.mark.parametrize(
    "bound",
    [
        "fmaxf(3, z)",
        "z >= 3 ? z : 3",
        "z < 0 ? 0 : z",
        "isnan(z) ? z : fmaxf(z, 3)",
        "fmaxf(fminf(z, 12), 3)",
        "z < 3 ? 3 : z > 12 ? 12 : z",
        "fminf(u, z)",
        "z > u ? z : u",
        "z < u ? u : z",
    ],
)
def test_a_bound_treats_a_nan_as_the_program_does(tmp_path, bound, command):
    compiler, *flags = command.split()
    body = f"""READ; network();
        for (int i = 0; i < OUTPUTS; i++) {{
            float u = y[i] + 11, z = logf(x[i] + 5e4f);
            y[i] = {bound};
        }}
        WRITE;"""
    program = c_program(tmp_path, body, *flags, compiler=compiler)
    result = program.decompile()
    assert_verified(result)
    x = holding(-1e5)
    np.testing.assert_allclose(predict(result.model, x), program.output(x), rtol=1e-3)
