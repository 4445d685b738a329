"""A short run of what `make soak` does, the soak's own parts, and some near misses by name."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from compile_model import RECIPES, RELAY_RECIPES, why_unavailable
from helpers import (
    PRODUCT,
    ROOT,
    assert_verified,
    attributes_of,
    compile_c,
    constants_of,
    decompile,
    op_counts,
)
from models import GraphBuilder
from random_graphs.judge import find_difference
from random_graphs.plans import STEPS, build, random_plan, shrink
from random_graphs.trial import Verdict, lacks_of, try_model


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("recipe", RECIPES)
def test_random_graph(recipe, seed, tmp_path):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    plan = random_plan(RECIPES.index(recipe) + 100 * seed, lacks_of(recipe))
    outcome = try_model(build(plan), recipe, PRODUCT, tmp_path)
    if outcome.verdict == Verdict.UNCOMPILED and recipe in RELAY_RECIPES:
        pytest.skip(f"what Relay accepts depends on its version: {outcome.detail}")
    assert outcome.verdict == Verdict.RIGHT, outcome.detail


@pytest.mark.parametrize(
    ("recipe", "seed"),
    [
        pytest.param("tvm-relax-default", 9, id="attention to the input itself"),
        pytest.param("c-gcc", 19, id="a wrong view with the right number of weights"),
        pytest.param("c-gcc", 115, id="fstat writes zeros over stale zeros"),
        pytest.param("c-clang", 52, id="booleans picked from a byte of signs"),
        pytest.param("iree", 42, id="an inlined log"),
        pytest.param("tvm-relax-avx512", 13, id="floats swapped by rotation"),
        pytest.param("iree-avx512", 150, id="spilled mask registers"),
        pytest.param("tvm-relax-avx512", 181, id="negative ids wrapped under a mask"),
        pytest.param("c-gcc", 139, id="a pool straight after a Conv, both inlined"),
        pytest.param("glow-avx512", 30419, id="a count converted beside stale floats"),
        pytest.param("tvm-relax", 40169, id="attention to the rows that were looked up"),
        pytest.param("glow-avx512", 50453, id="uneven pads in the judge's own max pool"),
        pytest.param("glow-avx512", 50425, id="an index converted beside stale floats"),
        pytest.param("tvm-relax", 20303, id="a Softplus that rounds to zero"),
        pytest.param("tvm-O3", 20441, id="bytes widened in two steps beside stale floats"),
        pytest.param("tvm-O0", 40278, id="stale bytes that stay until a load replaces them"),
        pytest.param("tvm-relax", 10097, id="the exp of a constant, worked out in doubles"),
        pytest.param("c-clang", 507118, id="a first layer that repeats its products"),
    ],
)
def test_a_graph_with_a_rare_feature(recipe, seed, tmp_path):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    outcome = try_model(build(random_plan(seed, lacks_of(recipe))), recipe, PRODUCT, tmp_path)
    assert outcome.verdict == Verdict.RIGHT, outcome.detail


def test_calls_that_cannot_be_seen_are_checked_on_a_large_input(compiled):
    # Its spare lanes also read weights beyond the end of the input.
    program = compiled(build(random_plan(20312, lacks_of("iree-avx512"))), "iree-avx512")
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    assert "0 calls on fresh operands, and the whole model on 4 fresh inputs" in result.stdout
    assert "Gather" not in op_counts(result.model)


@pytest.mark.parametrize("seed", [pytest.param(180, id="biases"), pytest.param(10088, id="zeros")])
def test_results_that_the_compiler_has_folded_are_no_header(seed, tmp_path):
    outcome = try_model(build(random_plan(seed)), "c-clang", PRODUCT, tmp_path)
    assert outcome.verdict in (Verdict.RIGHT, Verdict.SPELLED_OUT), outcome.detail


@pytest.mark.parametrize("recipe", ["tvm-relax", "c-gcc"])
def test_the_weights_of_a_single_score_are_not_taken_for_the_input(recipe, tmp_path):
    g = GraphBuilder(seed=1)
    model = g.model(g.node("MatMul", g.input((1, 8, 5)), g.constant(g.random_weights((5, 1)))))
    outcome = try_model(model, recipe, PRODUCT, tmp_path)
    assert outcome.verdict == Verdict.RIGHT, outcome.detail


def test_a_first_layer_that_fits_nothing_keeps_its_input(compiled):
    program = compiled(build(random_plan(20442, lacks_of("tvm-O3-avx2"))), "tvm-O3-avx2")
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    assert find_difference(program.source, program.exe, result.model) is None


def test_a_network_of_which_no_layer_fits_keeps_its_input(tmp_path):
    # The first layer's weights are repacked at run time, and so could be a generated input.
    if reason := why_unavailable("tvm-O3"):
        pytest.skip(reason)
    outcome = try_model(build(random_plan(302203, lacks_of("tvm-O3"))), "tvm-O3", PRODUCT, tmp_path)
    assert outcome.verdict in (Verdict.RIGHT, Verdict.SPELLED_OUT), outcome.detail


def test_a_layer_that_leads_to_no_output_is_no_model(tmp_path):
    exe = compile_c(ROOT / "tests/fixtures/folded.c", tmp_path / "folded")
    np.linspace(-1, 1, 8, dtype=np.float32).tofile(tmp_path / "in.raw")
    result = decompile(exe, tmp_path / "in.raw", "out")
    assert result.status == 3
    assert "the program ran no network" in result.stderr


def test_plans_are_seeded_and_use_every_step():
    plans = [random_plan(seed) for seed in range(300)]
    assert build(plans[7]) == build(random_plan(7)) != build(plans[8])
    assert {step.kind for plan in plans for step in plan.steps} == set(STEPS)


def test_a_failure_shrinks_to_its_cause():
    def fails(plan):
        return op_counts(build(plan))["MaxPool"] > 0

    plans = (random_plan(seed) for seed in range(300))
    large = next(plan for plan in plans if fails(plan) and len(build(plan).graph.node) > 8)
    assert op_counts(build(shrink(large, fails))) == {"MaxPool": 1}


def near_misses():
    g = GraphBuilder(seed=5)
    x = g.conv(g.input((1, 3, 16, 24)), 6, 4, stride=4, pad=0)
    x = g.conv(g.relu(x), 5, 3, stride=(2, 1))
    return g.model(g.conv(g.node("Clip", x, g.constant(0.0), g.constant(20000.0)), 4, 1))


@pytest.mark.parametrize("lift", ["probe", "interpret"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_near_misses_are_exact(recipe, lift, compiled):
    program = compiled(near_misses(), recipe)
    result = decompile(program.exe, program.input, "out", options=["--lift", lift])
    assert_verified(result)
    nodes = result.model.graph.node
    assert [node.op_type for node in nodes] == ["Conv", "Relu", "Conv", "Clip", "Conv"]
    windows = [
        (attributes_of(node)["kernel_shape"], attributes_of(node)["strides"]) for node in nodes[::2]
    ]
    assert windows == [([4, 4], [4, 4]), ([3, 3], [2, 1]), ([1, 1], [1, 1])]
    assert [constants_of(result.model)[name] for name in nodes[3].input[1:]] == [0, 20000]


def test_the_judge_finds_what_ordinary_inputs_hide(compiled):
    program = compiled(near_misses(), "tvm-relax")
    assert find_difference(program.source, program.exe, program.source) is None
    wrong = onnx.ModelProto.FromString(program.source.SerializeToString())
    (bound,) = (one for one in wrong.graph.initializer if one.name == wrong.graph.node[3].input[2])
    bound.CopyFrom(numpy_helper.from_array(np.float32(np.inf), bound.name))
    assert "at scale 100000" in find_difference(program.source, program.exe, wrong)
