"""Whole networks from real compilers, against their executables and their sources."""

from collections import Counter
from functools import cache

import pytest

from compile_model import AVX512_RECIPES, KERNEL_RECIPES, RELAY_RECIPES
from helpers import (
    SANITIZED_PRODUCT,
    assert_equal_on,
    assert_equals_executable,
    assert_verified,
    attributes_of,
    constants_of,
    decompile,
    op_counts,
    shape_of,
)
from models import demo, named_model, random_inputs, residual, resnet18

# These leave every parameter as the source has it.
UNFOLDED_RECIPES = ("tvm-O0", "tvm-relax-default")
RESIDUAL_NETWORKS = {
    "seed1": {"seed": 1},
    "seed2": {"seed": 2},
    "seed3": {"seed": 3},
    "sparse": {"seed": 4, "sparsity": 0.9},
    "dormant": {"seed": 5, "dormant": True},
    "sparse-dormant": {"seed": 6, "sparsity": 0.9, "dormant": True},
}
LAYOUT_OPERATORS = {"Concat", "Expand", "Gather", "Pad", "Reshape", "Slice", "Transpose"}

trained_resnet18 = cache(resnet18)


def convolutions(model):
    """Weight shapes and attributes, in no order: a compiler may swap two branches."""
    constants = constants_of(model)
    return Counter(
        (constants[node.input[1]].shape, str(sorted(attributes_of(node).items())))
        for node in model.graph.node
        if node.op_type == "Conv"
    )


def parameters(model):
    """The bits of the constants of each Conv, Gemm and BatchNormalization."""
    constants = constants_of(model)
    return Counter(
        (node.op_type, *((constants[n].shape, constants[n].tobytes()) for n in node.input[1:]))
        for node in model.graph.node
        if node.op_type in ("Conv", "Gemm", "BatchNormalization")
    )


def assert_same_parameters(model, source):
    ours, theirs = parameters(model), parameters(source)
    # Without the bits, a failure stays readable.
    lost, invented = (
        [(op, *(shape for shape, _ in tensors)) for op, *tensors in difference]
        for difference in (theirs - ours, ours - theirs)
    )
    assert (lost, invented) == ([], [])


def recover(program, recipe, folder, **how):
    """Decompile, and assert what holds for every network."""
    result = decompile(program.exe, program.input, folder / "out.raw", **how)
    assert_verified(result)
    model, source = result.model, program.source
    assert [*map(shape_of, model.graph.input)] == [*map(shape_of, source.graph.input)]
    assert [*map(shape_of, model.graph.output)] == [*map(shape_of, source.graph.output)]
    assert convolutions(model) == convolutions(source)
    assert op_counts(model)["Gemm"] == op_counts(source)["Gemm"]
    assert not LAYOUT_OPERATORS & set(op_counts(model))
    assert_equals_executable(model, program.exe)
    if recipe in UNFOLDED_RECIPES:
        assert_same_parameters(model, source)
        assert op_counts(model) == op_counts(source)
    return model


@pytest.mark.parametrize(
    ("recipe", "names"),
    [
        ("tvm-relax", "scrambled"),
        *((recipe, names) for recipe in RELAY_RECIPES for names in ("plain", "scrambled")),
    ],
)
def test_resnet18(recipe, names, compiled, tmp_path):
    program = compiled(trained_resnet18(), recipe, scramble_names=names == "scrambled")
    model = recover(program, recipe, tmp_path)
    assert (op_counts(model)["Conv"], op_counts(model)["Gemm"]) == (20, 1)
    assert shape_of(model.graph.input[0]) == [1, 3, 224, 224]


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("network", RESIDUAL_NETWORKS)
def test_residual_network(network, recipe, compiled, tmp_path):
    choices = RESIDUAL_NETWORKS[network]
    program = compiled(residual(**choices), recipe)
    model = recover(program, recipe, tmp_path)
    if choices.get("dormant"):
        # The branch is awake on these, though it was not on the sample.
        assert_equals_executable(model, program.exe, scale=100)


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_demo_under_the_sanitizers(recipe, compiled, tmp_path):
    model = recover(compiled(demo(), recipe), recipe, tmp_path, product=SANITIZED_PRODUCT)
    assert (op_counts(model)["Conv"], op_counts(model)["Gemm"]) == (6, 1)


@pytest.mark.parametrize("recipe", ["iree", "c-gcc", "c-clang"])
def test_inlined_and_tiled_layers(recipe, compiled):
    program = compiled(demo(), recipe)
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    assert_equals_executable(result.model, program.exe, inputs=5)
    counts = op_counts(result.model)
    assert [counts[name] for name in ("Conv", "Gemm", "Softmax", "MaxPool")] == [6, 1, 1, 1]
    assert counts.total() <= 1.2 * len(program.source.graph.node)
    methods = [call["method"] for call in result.report["calls"] if call["operators"]]
    assert recipe == "iree" or methods.count("probed") >= 6


@pytest.mark.parametrize("name", ["demo", "fasttext"])
@pytest.mark.parametrize("recipe", AVX512_RECIPES)
def test_avx512(recipe, name, compiled):
    program = compiled(named_model(name), recipe)
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    feed = list(random_inputs(program.source, seed=1000).values())
    assert_equal_on(feed, result.model, program.exe)
    ours, theirs = op_counts(result.model), op_counts(program.source)
    assert [ours[op] - theirs[op] for op in ("Conv", "Gemm", "Gather")] == [0, 0, 0]
