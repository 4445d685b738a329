"""What arithmetic tells beside its value: a zero's sign, status flags, and Newton's NaNs."""

import numpy as np
import pytest

from helpers import assert_verified, op_counts
from small_programs import FRESH, c_program, predict

COMMANDS = ["gcc -O2", "clang -O3 -march=haswell"]
HEADERS = ["-include", "errno.h", "-include", "fenv.h", "-include", "immintrin.h"]


def build(folder, body, command="gcc -O2"):
    compiler, *flags = command.split()
    return c_program(folder, body, *flags, *HEADERS, compiler=compiler)


def before_network(folder, expression, command):
    step = f"for (int i = 0; i < INPUTS; i++) {{ float v = x[i]; x[i] = {expression}; }}"
    return build(folder, f"READ; {step} network(); WRITE;", command)


def recovered(program):
    result = program.decompile()
    assert_verified(result)
    return result.model


def holding(value, at=3):
    return np.where(np.arange(24) == at, np.float32(value), FRESH)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "expression", ["signbit(v) ? -1 : 1", "copysignf(2, v)", "v + (signbit(v) && !(v < 0))"]
)
def test_a_negative_zero_has_its_sign(tmp_path, expression, command):
    program = before_network(tmp_path, expression, command)
    model = recovered(program)
    for value in [-0.0, 0.0, -1e-30, 3]:
        program.assert_equals(model, holding(value))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("expression", "operator"),
    [("signbit(v) ? 0.25f * v : v", "LeakyRelu"), ("copysignf(tanhf(fabsf(v)), v)", "Tanh")],
)
def test_a_sign_that_no_zero_shows_is_a_comparison(tmp_path, expression, operator, command):
    model = recovered(before_network(tmp_path, expression, command))
    assert op_counts(model) == {operator: 1, "Gemm": 2, "Relu": 1}


@pytest.mark.parametrize(
    ("trigger", "cause"),
    [
        ("errno = 0; volatile float k = expf(x[3] / 1e5f); if (errno) y[0] = 0;", "errno"),
        (
            """feclearexcept(FE_ALL_EXCEPT); volatile float k = x[3] * 1e30f;
            if (fetestexcept(FE_OVERFLOW)) y[0] = 9;""",
            "MXCSR",
        ),
        ("volatile float k = 1 / (x[3] - 77.5f); y[0] += _mm_getcsr() & 4;", "MXCSR"),
    ],
)
def test_a_trigger_on_a_status_is_reported(tmp_path, trigger, cause):
    result = build(tmp_path, f"READ; network(); {trigger} WRITE;").decompile()
    assert result.status == 1, str(result)
    assert cause in result.stdout


@pytest.mark.parametrize(
    "use",
    [
        "unsigned old = _mm_getcsr(); _mm_setcsr(old | 0x8040); network(); _mm_setcsr(old);",
        "if (_mm_getcsr() & 0x8000) return 3; feclearexcept(FE_ALL_EXCEPT); network();",
        'network(); errno = 0; strtol(argv[1], NULL, 10); if (errno == ERANGE) puts("long");',
        'network(); if (!fopen("missing", "r") && errno != ENOENT) return 3;',
    ],
)
def test_other_uses_of_a_status_pass(tmp_path, use):
    body = f"READ; for (int i = 0; i < INPUTS; i++) x[i] = expf(tanhf(x[i])); {use} WRITE;"
    assert op_counts(recovered(build(tmp_path, body))) == {
        "Tanh": 1,
        "Exp": 1,
        "Gemm": 2,
        "Relu": 1,
    }


RECIPROCAL = "r = _mm_rcp_ps(d); r = r + r * (1 - d * r);"
INVERSE_ROOT = "r = _mm_rsqrt_ps(d); r = r * -0.5f * (d * r * r + -3);"


def with_estimates(folder, divisor, estimate, exact):
    """The last four inputs are the loop's tail, which divides exactly."""
    body = f"""READ;
        for (int i = 0; i < INPUTS; i++) {{ float v = x[i]; g[i] = {divisor}; }}
        for (int i = 0; i < INPUTS - 4; i += 4) {{
            __m128 r, d = _mm_loadu_ps(g + i);
            {estimate}
            _mm_storeu_ps(x + i, r);
        }}
        for (int i = INPUTS - 4; i < INPUTS; i++) x[i] = {exact};
        dense(y, x, w2, b2, OUTPUTS, INPUTS); WRITE;"""
    return build(folder, body, "gcc -O2 -fno-math-errno")


@pytest.mark.parametrize(
    ("divisor", "estimate", "exact"),
    [
        ("1 + expf(-v)", RECIPROCAL, "1 / g[i]"),
        ("1 + expf(-v)", INVERSE_ROOT, "1 / sqrtf(g[i])"),
        ("fminf(fabsf(v + 100), 1)", RECIPROCAL, "1 / g[i]"),
    ],
)
def test_a_step_of_newton_keeps_its_nans(tmp_path, divisor, estimate, exact):
    program = with_estimates(tmp_path, divisor, estimate, exact)
    model = recovered(program)
    program.assert_equals(model, FRESH)
    assert np.isnan(program.output(holding(-100))).all()
    assert np.isnan(predict(model, holding(-100))).all()
    in_tail = holding(-100, at=22)
    assert not np.isnan(program.output(in_tail)).any()
    np.testing.assert_allclose(predict(model, in_tail), program.output(in_tail), atol=1e-4)


def test_a_step_of_newton_keeps_the_nan_of_a_square_that_overflows(tmp_path):
    program = with_estimates(tmp_path, "v * v + 1", INVERSE_ROOT, "1 / sqrtf(g[i])")
    model = recovered(program)
    program.assert_equals(model, holding(1e19))
    assert np.isnan(program.output(holding(2e19))).all()
    assert np.isnan(predict(model, holding(2e19))).all()


@pytest.mark.parametrize("tail", [0, 4])
def test_a_step_of_newton_in_a_large_loop_keeps_its_nans(tmp_path, tail):
    """Only a loop in which all results take that step is probed."""
    body = f"""enum {{ N = 1 << 14 }}; static float a[N], b[N], c[N];
        load(argv[1], a, sizeof a);
        void __attribute__((noipa)) lower(float *to, const float *from) {{
            for (int i = 0; i < N; i++) to[i] = from[i] * 0.5f - 0.25f;
        }}
        void __attribute__((noipa)) divide(void) {{
            for (int i = 0; i < N; i += 4) {{
                __m128 r, d = _mm_loadu_ps(c + i);
                if (i < N - {tail}) {{ {RECIPROCAL} }} else r = 1 / d;
                _mm_storeu_ps(b + i, r);
            }}
        }}
        lower(c, a); divide(); lower(a, b); store(argv[2], a, sizeof a);"""
    program = build(tmp_path, body, "gcc -O2")
    x = np.linspace(1, 2, 1 << 14, dtype="f4")
    result = program.decompile(x, "--lift", "probe", "--dump", "loops")
    assert result.status == 0, str(result)
    assert result.stdout.count(": probed (") == (2 if tail else 3)
    x[[5, -1]] = 0.5
    expected = program.output(x)
    assert np.isnan(expected[[5, -1]]).tolist() == [True, not tail]
    np.testing.assert_allclose(predict(result.model, x), expected, rtol=1e-5)


def test_a_step_of_newton_within_bounds_keeps_the_name(tmp_path):
    program = with_estimates(tmp_path, "1 + expf(-tanhf(v))", RECIPROCAL, "1 / g[i]")
    assert op_counts(recovered(program)) == {"Tanh": 1, "Sigmoid": 1, "Gemm": 1}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("bound", "passes"),
    [
        ("v < 0 ? 0 : v", True),
        ("v > 0 ? v : 0", False),
        ("fmaxf(0, v)", False),
        ("v > 6 ? 6 : v < 0 ? 0 : v", True),
    ],
)
def test_a_nan_from_an_earlier_layer_meets_a_bound(tmp_path, bound, passes, command):
    compiler, *flags = command.split()
    body = "READ; for (int i = 0; i < INPUTS; i++) x[i] = logf(x[i] + 1e3f) - 7; network(); WRITE;"
    program = c_program(tmp_path, body, *flags, f"-DACTIVATION=({bound})", compiler=compiler)
    model, wake = recovered(program), holding(-2e3)
    assert np.isnan(program.output(wake)).all() == passes
    np.testing.assert_allclose(predict(model, wake), program.output(wake), atol=1e-4)


@pytest.mark.parametrize(
    ("stored", "term", "is_nan"),
    [
        ("expf(x[i])", "0 * g[3]", True),
        ("expf(x[i])", "g[3] - g[3]", True),
        ("0.5f * x[i]", "0 * expf(x[3] - g[2])", True),
        ("tanhf(x[i])", "0 * g[3]", False),
    ],
)
def test_a_zero_made_of_an_earlier_result(tmp_path, stored, term, is_nan):
    step = f"for (int i = 0; i < INPUTS; i++) g[i] = {stored};"
    program = build(tmp_path, f"READ; {step} network(); y[0] += {term}; WRITE;")
    model, wake = recovered(program), holding(100)
    assert np.isnan(program.output(wake)[0]) == is_nan
    np.testing.assert_allclose(predict(model, wake), program.output(wake), atol=1e-3)
    assert is_nan or op_counts(model) == {"Gemm": 2, "Relu": 1}
