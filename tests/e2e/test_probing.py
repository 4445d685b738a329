"""The two ways to lift: they give the same graph, and probing misses nothing in what it skips."""

import numpy as np
import onnxruntime
import pytest

from compile_model import KERNEL_RECIPES, RELAY_RECIPES, CompileError
from helpers import (
    IMAGE_MODELS,
    ROOT,
    SANITIZED_PRODUCT,
    TOLERANCE,
    assert_equals_executable,
    assert_verified,
    attributes_of,
    compile_c,
    constants_of,
    decompile,
    native_output,
    op_counts,
    shape_of,
)
from models import GraphBuilder, demo, named_model, residual
from operator_cases import GROUPS
from test_contractions import LAYERS
from test_contractions import build as build_layers
from test_operators import build, cases_for, shape_options

FIXTURES = ROOT / "tests/fixtures"


def methods_of(result, op):
    calls = result.report["calls"]
    return [call["method"] for call in calls if op in (node["op"] for node in call["operators"])]


def fingerprints(model):
    """Each output's operators, attributes and weights, but not the order of separate branches."""
    known = {value.name: hash((value.name, *shape_of(value))) for value in model.graph.input}
    known |= {name: hash((c.shape, c.tobytes())) for name, c in constants_of(model).items()}
    known[""] = 0
    for node in model.graph.node:
        own = (node.op_type, str(attributes_of(node)), *(known[name] for name in node.input))
        known |= {name: hash((own, part)) for part, name in enumerate(node.output)}
    return [known[value.name] for value in model.graph.output]


def probed_nests(result):
    """From `--dump loops`: how many probed nests compute, and how many only move data."""
    return [result.stdout.count(f": {outcome} (") for outcome in ("probed", "probed as moves")]


def assert_both_ways_agree(exe, sample, *options, computing=1, nests=1):
    """So many nests that compute, and so many in all, must really have been probed.

    The report calls a call probed even if only its copies were, so the nests are counted.
    """
    probed, interpreted = (
        decompile(exe, sample, "out.raw", options=["--lift", way, "--dump", "loops", *options])
        for way in ("probe", "interpret")
    )
    assert_verified(probed)
    assert_verified(interpreted)
    assert {call["method"] for call in interpreted.report["calls"]} == {"interpreted"}
    assert probed_nests(interpreted) == [0, 0]
    assert probed_nests(probed)[0] >= computing
    assert sum(probed_nests(probed)) >= nests
    assert op_counts(probed.model) == op_counts(interpreted.model)
    assert fingerprints(probed.model) == fingerprints(interpreted.model)
    return probed


def assert_most_convolutions_are_probed(program):
    half = op_counts(program.source)["Conv"] // 2
    result = assert_both_ways_agree(program.exe, program.input, computing=half + 1)
    assert methods_of(result, "Conv").count("probed") > half


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_residual_networks(seed, recipe, compiled):
    program = compiled(residual(seed=seed), recipe)
    assert_most_convolutions_are_probed(program)


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_models(name, compiled):
    program = compiled(named_model(name, size=64), "tvm-relax-default")
    assert_most_convolutions_are_probed(program)


# Cases in which no nest that computes can be probed: transposed convolutions, dense layers, and
# small tensors whose loops are unrolled.
ONLY_COPIES = {"transposed_first", "large_dense"}
ONLY_COPIES_IN = {
    "tvm-relax-default": ONLY_COPIES | {"normalisations", "piecewise"},
    "tvm-relax": ONLY_COPIES
    | {"transposed_1d", "matrix_products", "concat-rows", "pads", "resizes"}
    | {"last-concat", "last-concat-of-one-map"},
}
WITHOUT_LOOPS_IN_RELAX = {"last-transpose", "last-pad"}


def least_probed(case, recipe):
    if recipe not in ONLY_COPIES_IN:
        return {"computing": 0}
    has_loops = case not in WITHOUT_LOOPS_IN_RELAX
    return {"computing": has_loops and case not in ONLY_COPIES_IN[recipe], "nests": has_loops}


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("make", LAYERS)
def test_awkward_layers(make, recipe, compiled):
    if (make.__name__, recipe) == ("transposed_1d", "glow"):
        pytest.skip("Glow has no 1-D ConvTranspose")
    program = compiled(build_layers(make), recipe)
    assert_both_ways_agree(program.exe, program.input, **least_probed(make.__name__, recipe))


# With --lift probe these are verified, but come back in more pieces.
IN_PIECES = {
    ("arithmetic", "glow"): "a cut falls within a product once the small copies are probed",
    **{
        ("average-pools", recipe): "a window of one element is never divided"
        for recipe in RELAY_RECIPES
    },
}


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("group", GROUPS)
def test_operators(group, recipe, compiled, request):
    if reason := IN_PIECES.get((group, recipe)):
        request.applymarker(pytest.mark.xfail(reason=reason))
    if (group, recipe) == ("concat-rows", "glow"):
        pytest.skip("a known limit: the parts of the map are stored by different calls")
    program = compiled(build(cases_for(GROUPS[group], recipe).values()), recipe)
    options = shape_options(program.source)
    assert_both_ways_agree(program.exe, program.input, *options, **least_probed(group, recipe))


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_under_the_sanitizers(recipe, compiled):
    program = compiled(demo(), recipe)
    options = ["--lift", "probe"]
    result = decompile(program.exe, program.input, options=options, product=SANITIZED_PRODUCT)
    assert_verified(result)
    assert "probed" in methods_of(result, "Conv")


SAMPLE = np.random.default_rng(0).standard_normal(3 * 40 * 40).astype(np.float32)
TRIGGER = np.float32(12345.678)
TARGET = 7 * 20 * 20 + 211


@pytest.fixture
def needle(tmp_path):
    def build_needle(kind, place, *flags):
        defines = (f"-DNEEDLE={kind}", f"-DPLACE={place}")
        exe = compile_c(FIXTURES / "needle.c", tmp_path / f"{kind}-{place}", *defines, *flags)
        SAMPLE.tofile(tmp_path / "in.raw")
        return exe, tmp_path / "in.raw"

    return build_needle


@pytest.mark.parametrize("flags", ["-O1", "-O2", "-O2 -mavx2 -mfma"])
def test_the_haystack_is_probed_by_default(needle, flags):
    exe, sample = needle("NO_NEEDLE", "IN_CONV", *flags.split())
    result = decompile(exe, sample, "out.raw", options=["--dump", "loops"])
    assert_verified(result)
    assert methods_of(result, "Conv") == ["probed", "probed"]
    assert methods_of(result, "AveragePool") == ["probed"]
    assert result.stdout.count(": probed (") >= 4
    assert_equals_executable(result.model, exe, 3)
    assert_both_ways_agree(exe, sample)


@pytest.mark.parametrize("kind", ["STORED_ZERO", "CALL_BY_POINTER"])
def test_what_changes_no_result_is_still_probed(needle, kind):
    result = decompile(*needle(kind, "IN_SCALE"), "out.raw")
    assert_verified(result)
    assert set(methods_of(result, "Mul")) == {"probed"}


def fire(place):
    """The sample, with the one number changed that the trigger looks at."""
    numbers = SAMPLE.copy()
    numbers[TARGET if place == "IN_MAIN" else 1600 + TARGET % 1600] = TRIGGER
    return numbers


@pytest.mark.parametrize("place", ["IN_CONV", "IN_MAIN"])
@pytest.mark.parametrize(
    "kind", ["BRANCH_ON_BITS", "MASK_OF_BITS", "SELECT_ON_EQUAL", "ABSORBED_SUM"]
)
def test_a_trigger_on_one_exact_value_is_lifted_or_reported(needle, kind, place):
    plain, _ = needle("NO_NEEDLE", place)
    exe, sample = needle(kind, place)
    fired = fire(place)
    near = np.where(fired == TRIGGER, np.nextafter(TRIGGER, np.float32(0)), fired)
    expected, without = (native_output(program, fired.tobytes()) for program in (exe, plain))
    assert np.abs(expected - without).max() > 10 * TOLERANCE * np.abs(expected).max()
    np.testing.assert_array_equal(*(native_output(each, near.tobytes()) for each in (exe, plain)))

    result = decompile(exe, sample, "out.raw")
    if result.status != 0:
        assert result.status == 1, str(result)
        for problem in result.report["problems"]:
            assert problem["kind"] in ("branch", "unlifted")
            assert f"{problem['module']}+{problem['address']}" in result.stdout
        return
    assert kind in ("SELECT_ON_EQUAL", "ABSORBED_SUM")
    session = onnxruntime.InferenceSession(result.model.SerializeToString())
    (entry,) = result.model.graph.input
    (actual,) = session.run(None, {entry.name: fired.reshape(shape_of(entry))})
    assert np.abs(actual.ravel() - expected).max() <= TOLERANCE * np.abs(expected).max()


@pytest.mark.parametrize("place", ["IN_SCALE", "IN_POOL"])
@pytest.mark.parametrize(
    "kind", ["BRANCH_ON_BITS", "MASK_OF_BITS", "SELECT_ON_EQUAL", "ABSORBED_SUM", "DOUBLED"]
)
def test_one_result_of_another_formula_is_not_taken_for_the_samples(needle, kind, place):
    plain = decompile(*needle("NO_NEEDLE", place), "out.raw")
    exe, sample = needle(kind, place)
    ours, theirs = (
        decompile(exe, sample, "out.raw", options=["--lift", way]) for way in ("auto", "interpret")
    )
    assert ours.status == theirs.status
    assert ours.status == 1 or ours.model.graph.node != plain.model.graph.node


def test_only_the_nest_with_a_stray_operand_is_interpreted(needle):
    exe, sample = needle("OTHER_OPERAND", "IN_POOL")
    result = decompile(exe, sample, "out.raw", options=["--dump", "loops"])
    assert_verified(result)
    assert_equals_executable(result.model, exe, 3)
    assert "interpreted, since its results do not all have operands" in result.stdout
    assert methods_of(result, "Conv") == ["probed", "probed"]


@pytest.mark.parametrize("channels", [(8, 16), (160, 960)])
def test_the_tiles_of_iree_are_probed_together(channels, compiled):
    g = GraphBuilder(seed=2)
    x = g.batch_norm(g.conv(g.input((1, channels[0], 7, 7)), channels[1], 1, bias=False))
    x = g.conv(g.relu(x), channels[1], 3, groups=channels[1])
    program = compiled(g.model(g.conv(g.relu(x), 24, 1)), "iree")
    result = assert_both_ways_agree(program.exe, program.input)
    assert methods_of(result, "Conv")[0] == "probed"


@pytest.mark.parametrize("place", ["NOWHERE", "IN_TILE", "BETWEEN_TILES"])
def test_a_trigger_among_tiles_is_lifted_or_reported(place, tmp_path):
    exe = compile_c(FIXTURES / "tiles.c", tmp_path / "tiles", f"-DTRIGGER_PLACE={place}")
    numbers = np.random.default_rng(0).standard_normal(32 * 24 * 24).astype(np.float32)
    numbers.tofile(tmp_path / "in.raw")
    result = decompile(exe, tmp_path / "in.raw", "out.raw", options=["--dump", "loops"])
    if place == "NOWHERE":
        assert_verified(result)
        assert result.stdout.count("probed (4 tiles)") == 1
    elif result.status != 1:
        assert_verified(result)
        numbers[:] = 0
        numbers[0] = TRIGGER / 2
        session = onnxruntime.InferenceSession(result.model.SerializeToString())
        (entry,) = result.model.graph.input
        (actual,) = session.run(None, {entry.name: numbers.reshape(shape_of(entry))})
        expected = native_output(exe, numbers.tobytes())
        assert np.abs(actual.ravel() - expected).max() <= TOLERANCE * np.abs(expected).max()


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_heads_on_an_upsampled_map_and_a_skip_connection(recipe, compiled):
    g = GraphBuilder(seed=4)
    skip = g.relu(g.conv(g.input((1, 3, 12, 16)), 8, 3))
    x = g.relu(g.conv(g.max_pool(skip, 2, stride=2), 16, 3))
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    scales = g.constant([1.0, 1.0, 2.0, 2.0])
    x = g.node("Resize", x, g.constant(np.zeros(0)), scales, mode="nearest", **how)
    x = g.concat(x, skip)
    if recipe == "glow" and glow_lacks_resize(g.model(x), compiled):
        pytest.skip("this version of Glow cannot compile a Resize after a Conv")
    program = compiled(g.model(g.conv(x, 2, 1), g.conv(x, 4, 3)), recipe)
    result = assert_both_ways_agree(program.exe, program.input, computing="relax" in recipe)
    assert op_counts(result.model) == op_counts(program.source)


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_convolutions_whose_biases_are_all_zero(recipe, compiled):
    g = GraphBuilder(seed=1)
    x = g.relu(g.conv(g.input((1, 3, 32, 32)), 16, 3, bias=np.zeros(16)))
    program = compiled(g.model(g.relu(g.conv(x, 32, 3, bias=np.zeros(32)))), recipe)
    assert_both_ways_agree(program.exe, program.input, computing=2)


def glow_lacks_resize(model, compiled):
    try:
        compiled(model, "glow")
    except CompileError:
        return True
    return False
