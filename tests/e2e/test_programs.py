"""Programs as they really come: how they are built and started, and where their data is."""

from pathlib import Path

import numpy as np
import pytest

from helpers import (
    ROOT,
    assert_equals_executable,
    assert_verified,
    compile_c,
    decompile,
    op_counts,
    shape_of,
)
from models import GraphBuilder

FIXTURES = ROOT / "tests/fixtures"
CLASSIFIER_OPS = {"Conv": 2, "Relu": 2, "Flatten": 1, "Gemm": 1, "Softmax": 1}
CLASSIFIER_INPUT = 3 * 16 * 16
INLINING = pytest.mark.parametrize("layers", ["-ULAYERS_INLINED", "-DLAYERS_INLINED"])
RECIPES = ["tvm-relax", "tvm-O3", "glow"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shapes_of(values):
    return [shape_of(value) for value in values]


def two_in_two_out(side):
    g = GraphBuilder()
    image, vector = g.input((1, 3, side, side), "image"), g.input((1, 10), "vector")
    features = g.relu(g.conv(image, 4, 3))
    joined = g.add(g.gemm(g.flatten(features), 6), g.gemm(vector, 6))
    return g.model(g.gemm(g.relu(joined), 5), features)


# Both within the C library's buffer, and the first beyond it.
@pytest.mark.parametrize("side", [7, 32])
@pytest.mark.parametrize("recipe", RECIPES)
def test_several_inputs_in_one_file_and_several_outputs(compiled, recipe, side):
    program = compiled(two_in_two_out(side), recipe)
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    graph, source = result.model.graph, program.source.graph
    assert shapes_of(graph.input) == shapes_of(source.input)
    assert shapes_of(graph.output) == shapes_of(source.output)
    assert [item["offset"] for item in result.report["inputs"]] == [0, 12 * side * side]
    assert op_counts(result.model)["Slice"] == 0
    assert_equals_executable(result.model, program.exe, 3)


def test_a_shape_for_each_input_of_one_file(compiled):
    program = compiled(two_in_two_out(7), "tvm-relax")
    options = ["--input-shape", "1x3x7x7", "--input-shape", "2x5"]
    result = decompile(program.exe, program.input, "out.raw", options=options)
    assert_verified(result)
    assert shapes_of(result.model.graph.input) == [[1, 3, 7, 7], [2, 5]]
    assert_equals_executable(result.model, program.exe, 3)


def application(kind, *flags, exe="program"):
    return compile_c(FIXTURES / "application.c", Path(exe).resolve(), f"-DKIND={kind}", *flags)


def floats(name, count=CLASSIFIER_INPUT):
    np.random.default_rng(0).standard_normal(count, np.float32).tofile(name)
    return Path(name).resolve()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The classifier as `EXE IN OUT`."""
    return application("ONCE", exe=tmp_path_factory.mktemp("reference") / "program")


def assert_is_classifier(result, reference):
    assert_verified(result)
    assert op_counts(result.model) == CLASSIFIER_OPS
    assert shapes_of(result.model.graph.input) == [[1, 3, 16, 16]]
    assert_equals_executable(result.model, reference, 3)


def test_output_that_is_thrown_away_still_counts(reference):
    result = decompile(reference, floats("in.raw"), "/dev/null")
    assert_is_classifier(result, reference)
    assert result.report["outputs"][0]["found_in"] == "file"


def test_mapped_input(reference):
    assert_is_classifier(decompile(application("MAPPED"), floats("in.raw"), "out.raw"), reference)


@pytest.mark.parametrize(
    ("kind", "layers", "ending"),
    [
        ("BENCHMARK", "-ULAYERS_INLINED", "repeat"),
        ("REPEATS", "-DLAYERS_INLINED", "repeat"),
        ("REREADS", "-ULAYERS_INLINED", "repeat"),
        ("WAITS", "-DLAYERS_INLINED", "idle"),
        ("SPINS", "-ULAYERS_INLINED", "idle"),
    ],
)
def test_program_is_stopped_after_its_first_inference(kind, layers, ending, reference):
    result = decompile(application(kind, layers), floats("in.raw"), "out.raw")
    assert_is_classifier(result, reference)
    assert result.report["ending"] == ending
    assert "stopped after its first inference" in result.stdout


@INLINING
@pytest.mark.parametrize("options", [[], ["--input-shape", "1x3x16x16"]], ids=["plain", "shape"])
def test_file_of_many_inputs(layers, options, reference):
    frames = floats("in.raw", 50 * CLASSIFIER_INPUT)
    result = decompile(application("FRAMES", layers), frames, "out.raw", options=options)
    assert_is_classifier(result, reference)


@pytest.mark.parametrize("same_input", [True, False])
def test_steps_of_a_recurrent_cell_are_one_inference(compiled, same_input):
    g = GraphBuilder()
    x = g.input((1, 8) if same_input else (3, 8))
    rng = np.random.default_rng(0)
    into, loop = (g.constant(rng.standard_normal((8, 8)) / 3) for _ in range(2))
    state = None
    for step in range(3):
        item = x if same_input else g.node("Gather", x, g.constant([step]), axis=0)
        total = g.node("MatMul", item, into)
        state = g.relu(g.add(total, g.node("MatMul", state, loop)) if state else total)
    program = compiled(g.model(state), "tvm-relax-default")
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert result.report["ending"] == "exit"
    assert_equals_executable(result.model, program.exe, 3)
