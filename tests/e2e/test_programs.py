"""Programs as they really come: how they are built and started, and where their data is."""

import pytest

from helpers import (
    assert_equals_executable,
    assert_verified,
    decompile,
    op_counts,
    shape_of,
)
from models import GraphBuilder

RECIPES = ["tvm-relax", "tvm-O3"]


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
