"""Each operator through real compilers: verified, equal to the program, and as its source reads."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import onnx
import pytest

from compile_model import KERNEL_RECIPES
from helpers import (
    assert_equals_executable,
    assert_verified,
    attributes_of,
    constants_of,
    decompile,
    shape_of,
)
from models import GraphBuilder
from operator_cases import GROUPS, Case

# Inputs that are settings rather than data, by operator.
SETTINGS = {"Clip": (1, 2), "Pad": (1, 2), "Pow": (1,), "ReduceSum": (1,), "Split": (1,)}
DEFAULTS = {
    "ceil_mode": 0,
    "count_include_pad": 0,
    "keepdims": 1,
    "mode": b"constant",
    "dilations": [1, 1, 1],
}


def cases_for(cases: dict[str, Case], recipe: str) -> dict[str, Case]:
    return {name: case for name, case in cases.items() if recipe not in case.not_with}


def build(cases: Iterable[Case], *, as_recovered: bool = False) -> onnx.ModelProto:
    builder = GraphBuilder()
    outputs = [
        ((as_recovered and case.reads_as) or case.build)(builder, *map(builder.input, case.shapes))
        for case in cases
    ]
    return builder.model(*outputs)


def is_default(name: str, value) -> bool:
    default = DEFAULTS.get(name)
    return value == (default[: len(value)] if name == "dilations" else default)


def reading(model: onnx.ModelProto, output: int) -> Counter[str]:
    """The nodes behind an output: their types, settings and shapes."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {value.name: shape_of(value) for value in [*graph.value_info, *graph.output]}
    constants = constants_of(model)
    needed, nodes = {graph.output[output].name}, Counter()
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output):
            continue
        needed.update(node.input)
        settings = {
            name: f"{value:.5g}" if isinstance(value, float) else value
            for name, value in sorted(attributes_of(node).items())
            if not is_default(name, value)
        }
        for slot in SETTINGS.get(node.op_type, ()):
            if slot < len(node.input):
                settings[slot] = np.ravel(constants[node.input[slot]]).tolist()
        nodes[f"{node.op_type} {settings} -> {shapes[node.output[0]]}"] += 1
    return nodes


def shape_options(model: onnx.ModelProto) -> list[str]:
    shapes = ("x".join(map(str, shape_of(value))) for value in model.graph.input)
    return [f"--input-shape={shape}" for shape in shapes]


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("group", GROUPS)
def test_operators(group, recipe, compiled, tmp_path):
    if (group, recipe) == ("concat-rows", "glow"):
        pytest.skip("a known limit: the parts of the map are stored by different calls")
    cases = cases_for(GROUPS[group], recipe)
    program = compiled(build(cases.values()), recipe)
    # Elementwise code does not show its operands' shapes.
    options = shape_options(program.source)
    result = decompile(program.exe, program.input, tmp_path / "out.raw", options=options)
    assert_verified(result)
    assert_equals_executable(result.model, program.exe, inputs=3)
    expected = build(cases.values(), as_recovered=True)
    assert len(result.model.graph.output) == len(cases)
    for index, name in enumerate(cases):
        assert reading(result.model, index) == reading(expected, index), name
