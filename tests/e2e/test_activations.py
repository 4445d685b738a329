"""Branches, bit tricks and library calls inside elementwise kernels come back as whole formulas."""

import shutil

import numpy as np
import pytest

from compile_model import KERNEL_RECIPES
from helpers import (
    ROOT,
    assert_equals_executable,
    assert_verified,
    compile_c,
    decompile,
    op_counts,
)
from models import GraphBuilder

# A loop over this many numbers has both a vector body and a scalar tail.
SHAPE = (1, 3, 5, 7)
# These show that a tensor was lifted in pieces.
PIECES = {"Concat", "Gather", "Slice", "Split"}
FIXTURE_INPUTS = 11


def positive(g, x):
    return g.add(g.node("Abs", x), g.constant(0.5))


FUNCTIONS = {
    "smooth": [
        lambda g, x: g.node("Sigmoid", x),
        lambda g, x: g.node("Tanh", x),
        lambda g, x: g.node("Softplus", x),
        lambda g, x: g.node("Log", positive(g, x)),
        lambda g, x: g.node("Pow", positive(g, x), g.constant(0.7)),
        lambda g, x: g.node("Sqrt", positive(g, x)),
        lambda g, x: g.node("Div", x, positive(g, x)),
    ],
    "piecewise": [
        lambda g, x: g.relu(x),
        lambda g, x: g.node("Neg", x),
        lambda g, x: g.node("Clip", x, g.constant(-0.5), g.constant(1.5)),
        lambda g, x: g.node("LeakyRelu", x, alpha=0.1),
        lambda g, x: g.node("PRelu", x, g.constant(g.rng.uniform(0.1, 0.3, (3, 1, 1)))),
        lambda g, x: g.node("Where", g.node("Less", x, g.constant(0.25)), g.mul(x, x), x),
        lambda g, x: g.max_pool(x, 3, stride=2, pad=1),
    ],
}


def assert_whole(result, exe, scale):
    assert_verified(result)
    assert not PIECES & set(op_counts(result.model)), str(result)
    assert_equals_executable(result.model, exe, 3)
    assert_equals_executable(result.model, exe, 3, scale=scale)


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("family", FUNCTIONS)
def test_compiled_functions(compiled, family, recipe):
    g = GraphBuilder()
    outputs = [function(g, g.input(SHAPE)) for function in FUNCTIONS[family]]
    program = compiled(g.model(*outputs), recipe)
    shapes = ["--input-shape=" + "x".join(map(str, SHAPE))] * len(outputs)
    result = decompile(program.exe, program.input, "out.raw", options=shapes)
    assert_whole(result, program.exe, scale=8)


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_a_sigmoid_of_a_relu_that_is_used_elsewhere(compiled, recipe):
    g = GraphBuilder()
    x = g.relu(g.conv(g.input((1, 3, 9, 14)), 8, 3))
    program = compiled(g.model(g.flatten(x), g.sigmoid(x)), recipe)
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert op_counts(result.model)["Sigmoid"] == 1
    assert "Where" not in op_counts(result.model)


@pytest.fixture
def recover(tmp_path):
    def recover_fixture(activation, command):
        compiler, *flags = command.split()
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        source = ROOT / "tests/fixtures/activation.c"
        flags.append(f"-DACTIVATION={activation}")
        exe = compile_c(source, tmp_path / "activation", *flags, compiler=compiler)
        sample = np.random.default_rng(0).standard_normal(FIXTURE_INPUTS).astype(np.float32)
        sample.tofile(tmp_path / "in.raw")
        return decompile(exe, tmp_path / "in.raw", "out.raw"), exe

    return recover_fixture


@pytest.mark.parametrize("command", ["gcc -O2", "clang -O3 -march=haswell"])
@pytest.mark.parametrize(
    "activation",
    [
        "SIGMOID_BY_BRANCH",
        "SIGMOID_BY_SIGN_BIT",
        "TANH_BY_COPYSIGN",
        "TANH_BY_INTEGER_SIGN",
        "RELU_BY_SHIFT",
        "LEAKY_BY_POINTER",
        "LEAKY_BY_BOOLEANS",
        "STEP_TIMES",
        "LIBRARY_ELU",
        "POLYNOMIAL_EXP",
        "RATIONAL_TANH",
        "STALE_OUTPUT_MASKED",
        "MASK_WIDENED_OVER_DATA",
    ],
)
def test_tricks_have_formulas(recover, activation, command):
    assert_whole(*recover(activation, command), scale=8)


def test_elu_is_one_node(compiled):
    """Spelled with Exp, it would have no finite gradient for large inputs."""
    g = GraphBuilder()
    x = g.node("Elu", g.conv(g.input((1, 3, 6, 6)), 4, 3), alpha=0.5)
    program = compiled(g.model(x), "tvm-relax")
    result = decompile(program.exe, program.input, "out.raw")
    assert_whole(result, program.exe, scale=8)
    assert op_counts(result.model) == {"Conv": 1, "Elu": 1}
    assert result.model.graph.node[1].attribute[0].f == 0.5


@pytest.mark.parametrize("command", ["gcc -O2", "gcc -O2 -march=haswell"])
@pytest.mark.parametrize(
    ("activation", "operator"), [("DIVISION_BY_ESTIMATE", "Div"), ("ROOT_BY_ESTIMATE", "Sqrt")]
)
def test_a_step_of_newton_leaves_no_trace(recover, activation, operator, command):
    result, exe = recover(activation, command)
    assert_whole(result, exe, scale=100)
    assert op_counts(result.model) == {"Gemm": 2, "Abs": 1, "Add": 1, operator: 1}


# With -ffast-math the loop's body calls the C library's vector functions.
@pytest.mark.parametrize("command", ["gcc -O3 -ffast-math", "gcc -O3 -ffast-math -march=haswell"])
@pytest.mark.parametrize("function", ["EXP", "TANH", "ERF", "POW", "SOFTPLUS"])
def test_library_functions(recover, function, command):
    assert_whole(*recover(f"LIBRARY_{function}", command), scale=8)


@pytest.mark.parametrize("function", ["EXP", "ERF", "LOG"])
def test_functions_that_are_linked_in(recover, function):
    assert_whole(*recover(f"LIBRARY_{function}", "gcc -O2 -static"), scale=8)


@pytest.mark.parametrize("command", ["gcc -O2", "gcc -O2 -static", "clang -O2"])
@pytest.mark.parametrize("activation", ["EXP_WITH_TRIGGER", "UNCLAMPED_EXP"])
def test_other_integer_arithmetic_is_reported(recover, activation, command):
    result, _ = recover(activation, command)
    assert result.status == 1, str(result)
    assert "no formula for" in result.stdout
