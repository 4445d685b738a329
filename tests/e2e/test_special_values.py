"""The model keeps what the program does with NaNs, infinities, overflows and ties."""

import shutil

import numpy as np
import pytest
from onnx.helper import make_node as node

from benchmark.pytorch import evaluate_in_torch
from helpers import assert_verified, attributes_of, op_counts
from small_programs import FIRST, FRESH, LAST, RELU, SAMPLE, Program, c_program, model_of, predict

COMMANDS = ["gcc -O2", "clang -O3 -march=haswell"]
NETWORK = {"Gemm": 2, "Relu": 1}
NAN, INFINITY = np.float32("nan"), np.float32("inf")


@pytest.fixture
def before_network(tmp_path):
    """A program that first replaces each input `v` by the expression."""

    def build(expression, command):
        compiler, *flags = command.split()
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        body = f"""READ;
            for (int i = 0; i < INPUTS; i++) {{ float v = x[i]; x[i] = {expression}; }}
            network(); WRITE;"""
        return c_program(tmp_path, body, *flags, compiler=compiler)

    return build


def recovered(program):
    result = program.decompile()
    assert_verified(result)
    return result.model


def holding(value):
    return np.where(np.arange(24) % 7 == 2, np.float32(value), FRESH)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("isnan(v) ? 0 : v", [NAN]),
        ("v != v ? 0.5f : v", [NAN]),
        ("v == v ? v : b1[i]", [NAN]),
        ("isfinite(v) ? v : 0", [NAN, INFINITY, -INFINITY]),
        ("isinf(v) ? 3 : v", [INFINITY, -INFINITY]),
        ("isnan(v) ? 0 : isinf(v) ? copysignf(9, v) : v", [NAN, INFINITY, -INFINITY]),
        # Finite inputs reach these.
        ("isnan(sqrtf(1e6f - v)) ? 7 : v", [2e6]),
        ("sqrtf(1e6f - v) >= 0 ? v : 7", [2e6]),
        ("asinf(v / 1e6f) >= -2 ? v : 7", [2e6]),
        ("acosf(v / 1e6f) >= 0 ? v : 7", [-2e6]),
        ("isinf(v * 1e30f) ? 7 : v", [1e9]),
    ],
)
def test_a_test_that_changes_the_result_stays(before_network, expression, values, command):
    program = before_network(expression, command)
    model = recovered(program)
    for value in [1, *values]:
        program.assert_equals(model, holding(value))


@pytest.mark.parametrize("recipe", ["tvm-relax", "iree", "c-gcc"])
def test_a_compiled_is_nan_stays(compiled, tmp_path, recipe):
    nodes = [
        node("IsNaN", ["x"], ["n"]),
        node("Where", ["n", "zero", "x"], ["c"]),
        node("Gemm", ["c", "w1", "b1"], ["h"], transB=1),
    ]
    program = Program(compiled(model_of([*nodes, RELU, LAST], zero=0.0), recipe).exe, tmp_path)
    model = recovered(program)
    assert (op_counts(model)["IsNaN"], op_counts(model)["Where"]) == (1, 1)
    program.assert_equals(model, holding(NAN))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("expression", "operators"),
    [
        ("fminf(fmaxf(v, b1[0] - 1), b1[1] + 1)", {"Clip": 1}),
        ("isnan(v) ? v : v > 0.5f ? v : 0.5f", {"Max": 1}),
        ("isnan(v) ? v : v > 0 ? v : 0", {"Relu": 2}),
        ("v == 0.25f ? 1 : v", {"Equal": 1, "Where": 1}),
    ],
)
def test_a_test_that_only_spells_an_operator_goes(before_network, expression, operators, command):
    assert op_counts(recovered(before_network(expression, command))) == NETWORK | operators


@pytest.mark.parametrize(
    ("reaction", "status"),
    [
        ('puts("bad input"); return 1', 0),
        ('fprintf(stderr, "%f at %d", v, i); abort()', 0),
        ("if (x[1] < 100) abort(); y[0] = 100; WRITE; return 0", 1),
        ('fputs("bad input", stderr); y[0] = 100; WRITE; return 0', 1),
    ],
)
def test_refusing_a_nan_is_no_part_of_the_model(before_network, reaction, status):
    result = before_network(f"({{ if (isnan(v)) {{ {reaction}; }} v; }})", "gcc -O2").decompile()
    assert result.status == status, str(result)


@pytest.mark.parametrize("command", [*COMMANDS, "gcc -O3 -ffast-math", "clang -O2"])
@pytest.mark.parametrize(
    ("function", "operators"),
    [
        ("rintf", ["Round"]),
        ("floorf", ["Floor"]),
        ("ceilf", ["Ceil"]),
        ("truncf", ["Less", "Ceil", "Floor", "Where"]),
        ("roundf", ["Less", "Abs", "Add", "Floor", "Neg", "Where"]),
    ],
)
def test_roundings(before_network, function, operators, command):
    program = before_network(f"{function}(v)", command)
    model = recovered(program)
    assert op_counts(model) == NETWORK | dict.fromkeys(operators, 1)
    for x in (np.arange(-12, 12, dtype="f4") / 2, FRESH * 3, FRESH * 1e10):
        program.assert_equals(model, x)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(float)(int)v", 3e9),
        ("v == 77.5f ? 0 : rintf(v)", 77.5),
    ],
)
def test_what_is_nearly_a_rounding_gets_no_name(before_network, expression, value):
    program = before_network(expression, "gcc -O2 -msse4.1")
    result = program.decompile()
    assert sum(op_counts(result.model).values()) > sum(NETWORK.values()) + 1
    program.assert_equals(result.model, holding(value))


@pytest.mark.parametrize(
    ("expression", "operators"),
    [("sinf(v)", ["Sin"]), ("cosf(v)", ["Cos"]), ("sinf(v) - cosf(v)", ["Sin", "Cos", "Sub"])],
)
def test_sines(before_network, expression, operators):
    """The compiler makes one call of sincosf out of the last two."""
    program = before_network(expression, "gcc")
    model = recovered(program)
    assert op_counts(model) == NETWORK | dict.fromkeys(operators, 1)
    program.assert_equals(model, FRESH * 100)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["Asin", "Acos", "Atan"])
def test_inverse_trigonometric_functions(tmp_path, name, command):
    compiler, *flags = command.split()
    flags.append(f"-DACTIVATION={name.lower()}f(v / 8)")
    program = c_program(tmp_path, "READ; network(); WRITE;", *flags, compiler=compiler)
    result = program.decompile(SAMPLE, "--torch", tmp_path / "torch")
    assert_verified(result)
    assert op_counts(result.model)[name] == 1
    program.assert_equals(result.model, FRESH)
    far = FRESH * 100
    np.testing.assert_allclose(predict(result.model, far), program.output(far), atol=1e-4)
    (y,) = evaluate_in_torch(tmp_path / "torch", [FRESH.reshape(1, 24)]).outputs
    np.testing.assert_allclose(y.ravel(), program.output(FRESH), atol=1e-5)


@pytest.mark.parametrize(("shift", "is_named"), [("top", True), ("0", False), ("y[0]", False)])
def test_a_softmax_is_named_only_if_it_cannot_overflow(tmp_path, shift, is_named):
    body = f"""READ; network();
        float top = y[0], sum = 0;
        for (int i = 1; i < OUTPUTS; i++) top = y[i] > top ? y[i] : top;
        for (int i = 0; i < OUTPUTS; i++) sum += g[i] = expf(y[i] - {shift});
        for (int i = 0; i < OUTPUTS; i++) y[i] = g[i] / sum;
        WRITE;"""
    program = c_program(tmp_path, body)
    model = recovered(program)
    assert ("Softmax" in op_counts(model)) == is_named
    overflows = np.isnan(program.output(FRESH * 1000))
    assert overflows.any() != is_named
    np.testing.assert_array_equal(np.isnan(predict(model, FRESH * 1000)), overflows)


@pytest.mark.parametrize("activation", ["v > 0 ? v : v * A", "fmaxf(v, 0) + A * fminf(v, 0)"])
def test_a_slope_is_the_programs_own(tmp_path, activation):
    flags = (f"-DACTIVATION=({activation})", "-DA=0.010005f")
    model = recovered(c_program(tmp_path, "READ; network(); WRITE;", *flags))
    assert attributes_of(model.graph.node[1]) == {"alpha": np.float32(0.010005)}


@pytest.mark.parametrize(
    ("nodes", "operators"),
    [
        ([node("Softplus", ["h"], ["a"])], ["Softplus"]),
        ([node("LogSoftmax", ["h"], ["a"])], ["LogSoftmax"]),
        ([node("Tanh", ["h"], ["t"]), node("Exp", ["t"], ["a"])], ["Tanh", "Exp"]),
    ],
)
def test_inlined_polynomials_are_named(compiled, tmp_path, nodes, operators):
    program = Program(compiled(model_of([FIRST, *nodes, LAST]), "iree").exe, tmp_path)
    assert op_counts(recovered(program)) == {"Gemm": 2} | dict.fromkeys(operators, 1)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("0 * expf(v)", 100),
        ("0 * logf(1e6f - v)", 2e6),
        ("0 * asinf(v / 1e6f)", 2e6),
        ("0 * acosf(v / 1e6f)", -2e6),
        ("({ float e = expf(v); e - e; })", 100),
    ],
)
def test_a_zero_that_may_be_a_nan_stays(tmp_path, term, value, command):
    compiler, *flags = command.split()
    body = f"READ; network(); float v = x[2]; y[0] += {term}; WRITE;"
    program = c_program(tmp_path, body, *flags, compiler=compiler)
    model = recovered(program)
    program.assert_equals(model, FRESH)
    assert np.isnan(program.output(holding(value))[0])
    assert np.isnan(predict(model, holding(value))[0])


def test_a_guarded_root_is_zero_at_zero(tmp_path):
    """The estimate's first product is still in a register when the call ends."""
    (header := tmp_path / "lengths.h").write_text(
        """#include <math.h>
        float across[16], along[16], lengths[16];
        __attribute__((noinline)) void measure(void) {
            for (int i = 0; i < 16; i++)
                lengths[i] = sqrtf(across[i] * across[i] + along[i] * along[i]);
        }"""
    )
    body = """READ; memcpy(along, x, sizeof along); dense(across, x, w1, g, 16, INPUTS);
        measure(); dense(y, lengths, w2, b2, OUTPUTS, 16); WRITE;"""
    flags = ("-O3", "-march=haswell", "-ffast-math", "-include", header)
    program = c_program(tmp_path, body, *flags, compiler="clang")
    model = recovered(program)
    program.assert_equals(model, 0 * FRESH)
    # The only choice is for squares that overflow, whose estimated root is a NaN.
    assert op_counts(model)["Where"] == 1
    assert np.isnan(program.output(1e20 * FRESH)).all()
    assert np.isnan(predict(model, 1e20 * FRESH)).all()


def test_a_test_for_an_earlier_layers_nan_stays_before_a_clamp(tmp_path):
    body = """READ; dense(h, x, w1, g, HIDDEN, INPUTS);
        for (int i = 0; i < HIDDEN; i++) h[i] /= h[i] * h[i] + h[i];
        activate(h); dense(y, h, w2, b2, OUTPUTS, HIDDEN); WRITE;"""
    clamp = "({ float above = v > -1 ? v : -1; v != v ? v : above < 2 ? above : 2; })"
    program = c_program(tmp_path, body, f"-DACTIVATION={clamp}", compiler="clang")
    model = recovered(program)
    program.assert_equals(model, FRESH)
    assert np.isnan(program.output(0 * FRESH)).all()
    assert np.isnan(predict(model, 0 * FRESH)).all()
