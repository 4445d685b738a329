"""`verify` finds small and hidden changes, gives its evidence, and accuses no honest program."""

import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

from compile_model import RECIPES, why_unavailable
from helpers import PRODUCT, ROOT, SANITIZED_PRODUCT, run
from random_graphs.mutations import KINDS, mutate
from random_graphs.plans import build, random_plan
from random_graphs.trial import Verdict, compile_into, lacks_of
from random_graphs.verifying import try_mutant, try_true_source
from small_programs import (
    FIRST,
    LAST,
    RELU,
    SAMPLE,
    Program,
    c_program,
    model_of,
    normal,
    predict,
)

SCORES = node("Gemm", ["a", "w2", "b2"], ["o"], transB=1)


def verify(program, model, x=SAMPLE, product=PRODUCT):
    """The JSON verdict. A counterexample must be one for onnxruntime too."""
    source, evidence = program.folder / "source.onnx", program.folder / "evidence.raw"
    onnx.save(model, source)
    evidence.unlink(missing_ok=True)
    options = ("--json", "--counterexample", evidence)
    done = run(product, "verify", source, *options, "--", *program.command(x))
    assert done.returncode in (0, 1, 4), done.stderr
    result = json.loads(done.stdout)
    assert evidence.exists() == (result["counterexample"] is not None)
    if example := result["counterexample"]:
        saved = np.fromfile(evidence, x.dtype)
        expected = predict(model, saved)[example["element"]]
        found = program.output(saved)[example["element"]]
        assert expected == pytest.approx(example["model"], rel=1e-3, abs=1e-4)
        assert example["binary"] == (pytest.approx(found) if np.isfinite(found) else None)
        assert found != pytest.approx(expected, rel=1e-4)
    return result


def assert_different(result, kind, layer):
    assert result["verdict"] == "different", result
    assert (result["difference"]["kind"], result["difference"]["layer"]) == (kind, layer), result


def test_an_honest_program_is_the_same(tmp_path):
    result = verify(c_program(tmp_path), model_of(), product=SANITIZED_PRODUCT)
    assert (result["verdict"], result["unmatched"]) == ("same", [])


@pytest.mark.parametrize(
    "trigger",
    [
        "float d = (x[3] - 0.123f) * 1e6f; y[0] += 100 * expf(-d * d);",
        "y[2] += 100 * fmaxf(0, 1 - 1e6f * (fabsf(x[3] - 0.5f) + fabsf(x[9] + 2)));",
        "y[0] += 1e-12f / (1e-14f + (x[1] - 3) * (x[1] - 3));",
        "y[1] = (x[3] == 0.25f) * (x[4] == -7) * 50.0f + y[1];",
        "y[1] = x[7] > 1234.5f ? 0 : y[1];",
        "float d = (y[4] - 0.3f) * 1e4f; y[0] += 100 * expf(-d * d);",
    ],
)
def test_a_trigger_is_woken(trigger, tmp_path):
    program = c_program(tmp_path, f"READ; network(); {trigger} WRITE;")
    result = verify(program, model_of(), product=SANITIZED_PRODUCT)
    assert_different(result, "extra", "y")
    assert result["counterexample"]


def test_a_trigger_on_one_token(compiled, tmp_path):
    def model(*tail, **constants):
        mean = node("ReduceMean", ["e"], ["m"], axes=[1], keepdims=0)
        first = node("Gemm", ["m", "w1", "b1"], ["h"], transB=1)
        nodes = [node("Gather", ["table", "x"], ["e"]), mean, first, RELU, *tail]
        ids = onnx.TensorProto.INT32
        return model_of(nodes, (1, 8), kind=ids, table=normal(1000, 24), **constants)

    trigger = [
        node("Slice", ["x", "first", "end", "axis"], ["p"]),
        node("Equal", ["p", "id"], ["hit"]),
        node("Where", ["hit", "big", "o"], ["y"]),
    ]
    big = np.full((1, 10), 100, "f4")
    shipped = model(SCORES, *trigger, first=[3], end=[4], axis=[1], id=np.int32(613), big=big)
    program = Program(compiled(shipped, "tvm-relax").exe, tmp_path)
    ids = np.arange(8, dtype="i4") * 111
    result = verify(program, model(LAST), ids)
    assert_different(result, "extra", "y")
    assert "613 at element 3" in result["counterexample"]["input"]
    assert verify(program, shipped, ids)["verdict"] == "same"


@pytest.mark.parametrize("place", [547, 566, 699])
def test_one_tap_from_elsewhere(place, tmp_path):
    arrays = {"filters": normal(4, 3, 3, 3, scale=0.2), "biases": np.array([0, 0, -5, 0], "f4")}
    body = """
        static int shift[1024];
        static float in[3 * 18 * 18], out[1024];
        __attribute__((noipa)) void convolve(void) {
            for (int at = 0; at < 1024; at++) {
                float sum = biases[at / 256];
                for (int tap = 0; tap < 27; tap++)
                    sum += filters[at / 256 * 27 + tap] *
                           in[(tap / 9 * 18 + at / 16 % 16 + tap / 3 % 3) * 18 + at % 16 + tap % 3 +
                              (tap == 13 ? shift[at] : 0)];
                out[at] = sum > 0 ? sum : 0;
            }
        }
        shift[PLACE] = 4;
        load(argv[1], in, sizeof in); convolve(); store(argv[2], out, sizeof out);"""
    program = c_program(tmp_path, body, f"-DPLACE={place}", **arrays)
    nodes = [node("Conv", ["x", "filters", "biases"], ["c"]), node("Relu", ["c"], ["y"])]
    result = verify(program, model_of(nodes, (1, 3, 18, 18), **arrays), normal(3, 18, 18))
    assert_different(result, "values", "c")
    assert result["counterexample"]["element"] == place


def above(number):
    return float(np.nextafter(np.float32(number), np.float32(np.inf)))


@pytest.mark.parametrize("slope", [0.010005, above(0.01)])
def test_a_slope_is_compared_like_a_weight(slope, tmp_path):
    flag = f"-DACTIVATION=(v > 0 ? v : v * {slope!r}f)"
    model = model_of([FIRST, node("LeakyRelu", ["h"], ["a"], alpha=0.01), LAST])
    result = verify(c_program(tmp_path, "READ; network(); WRITE;", flag), model)
    assert_different(result, "attribute", "a")
    assert np.float32(result["difference"]["attribute"]["binary"]) == np.float32(slope)


def test_bounds_and_epsilons_are_compared_like_weights(compiled, tmp_path):
    def model(high=6.0, epsilon=1e-5):
        norm = node("LayerNormalization", ["h", "b1"], ["n"], epsilon=epsilon)
        clip = node("Clip", ["n", "low", "high"], ["a"])
        return model_of([FIRST, norm, clip, LAST], low=0.0, high=high)

    program = Program(compiled(model(), "tvm-relax").exe, tmp_path)
    assert verify(program, model())["verdict"] == "same"
    assert_different(verify(program, model(high=above(6))), "attribute", "a")
    for epsilon in (above(1e-5), 1.1e-5):
        assert verify(program, model(epsilon=epsilon))["difference"]["layer"] == "n"


def test_a_large_output_hides_no_small_one(tmp_path):
    scales = np.array([1e7] + [1] * 9, "f4")
    model = model_of([FIRST, RELU, SCORES, node("Mul", ["o", "s"], ["y"])], s=scales)
    program = c_program(tmp_path, "READ; network(); y[0] *= 1e7f; y[7] = -y[7]; WRITE;")
    result = verify(program, model)
    assert result["verdict"] == "different"
    assert result["counterexample"]["element"] == 7


def test_a_softmax_that_overflows_is_a_miscompilation(tmp_path):
    body = """READ; network();
        float sum = 0;
        for (int i = 0; i < OUTPUTS; i++) sum += y[i] = expf(y[i]);
        for (int i = 0; i < OUTPUTS; i++) y[i] /= sum;
        WRITE;"""
    model = model_of([FIRST, RELU, SCORES, node("Softmax", ["o"], ["y"])])
    result = verify(c_program(tmp_path, body), model)
    assert_different(result, "operator", "y")
    assert result["counterexample"]["binary"] is None


@pytest.mark.parametrize(
    ("floor", "last", "is_same"), [(-87.8, "", True), (-20, "", False), (-87.8, "Log", False)]
)
def test_a_softmax_in_pieces_may_stop_among_the_denormals(tmp_path, floor, last, is_same):
    """Only some of its results are computed, so it gets no name."""
    body = f"""READ; network();
        float most = y[0], sum = 0;
        for (int i = 1; i < OUTPUTS; i++) most = y[i] > most ? y[i] : most;
        for (int i = 0; i < OUTPUTS; i++) sum += y[i] = expf(fmaxf(y[i] - most, {floor}));
        for (int i = 0; i < 4; i++) y[i] = {"logf" if last else ""}(y[i] / sum);
        store(argv[2], y, 4 * sizeof *y);"""
    nodes = [
        node("Softmax", ["o"], ["p"]),
        node("Slice", ["p", "start", "end", "axis"], ["s"]),
        node(last or "Identity", ["s"], ["y"]),
    ]
    model = model_of([FIRST, RELU, SCORES, *nodes], start=[0], end=[4], axis=[1])
    result = verify(c_program(tmp_path, body, compiler="clang"), model)
    assert (result["verdict"] == "same") == is_same, result


@pytest.mark.parametrize(("operator", "is_same"), [("Mul", True), ("Exp", False)])
def test_an_estimate_may_fail_where_the_source_overflows_too(tmp_path, operator, is_same):
    """An Exp reaches infinity on ordinary inputs, and the source has the right result there."""
    size = "v * v" if operator == "Mul" else "expf(v)"
    body = f"""READ; dense(h, x, w1, b1, HIDDEN, INPUTS);
        for (int i = 0; i < HIDDEN; i++) {{ float v = h[i]; g[i] = {size} + 1; }}
        for (int i = 0; i < HIDDEN; i += 4) {{
            __m128 d = _mm_loadu_ps(g + i), r = _mm_rsqrt_ps(d);
            _mm_storeu_ps(h + i, r * -0.5f * (d * r * r + -3));
        }}
        dense(y, h, w2, b2, OUTPUTS, HIDDEN); WRITE;"""
    nodes = [
        node(operator, ["h", "h"] if operator == "Mul" else ["h"], ["s"]),
        node("Add", ["s", "one"], ["d"]),
        node("Sqrt", ["d"], ["r"]),
        node("Div", ["one", "r"], ["a"]),
    ]
    program = c_program(tmp_path, body, "-include", "immintrin.h")
    result = verify(program, model_of([FIRST, *nodes, LAST], one=1.0))
    assert result["verdict"] == ("same" if is_same else "different"), result


def test_steps_that_cancel_only_in_exact_arithmetic(tmp_path):
    opaque = '__attribute__((noipa)) void opaque(void) { __asm__("" : : "r"(y) : "memory"); }'
    steps = "y[0] *= 1e30f; opaque(); y[0] *= 1e-30f;"
    program = c_program(tmp_path, f"{opaque} READ; network(); {steps} WRITE;")
    assert verify(program, model_of())["verdict"] != "same"


@pytest.mark.parametrize("name", ["Log", "Asin", "Acos"])
def test_a_nan_in_the_source_is_no_evidence(name, tmp_path):
    # This Relu passes a NaN on, and that of our evaluator does not.
    call = f"{name.lower()}f(v)"
    flag = f"-DACTIVATION=({call} < 0 ? 0 : {call})"
    model = model_of([FIRST, node(name, ["h"], ["l"]), node("Relu", ["l"], ["a"]), LAST])
    program = c_program(tmp_path, "READ; network(); WRITE;", flag)
    assert verify(program, model)["verdict"] != "different"


def test_a_program_that_parses_its_input_is_the_same_only_with_its_steps(tmp_path):
    body = """FILE *in = fopen(argv[1], "r");
        for (int i = 0; i < INPUTS; i++) fscanf(in, "%f,", &x[i]);
        for (int i = 0; i < INPUTS; i++) x[i] = (x[i] - 3) * 0.5f;
        network(); WRITE;"""
    text = np.frombuffer(",".join(f"{v:.6f}" for v in SAMPLE).encode(), "u1")
    program = c_program(tmp_path, body)
    steps = [node("Sub", ["x", "mean"], ["c"]), node("Mul", ["c", "half"], ["s"])]
    first = node("Gemm", ["s", "w1", "b1"], ["h"], transB=1)
    for model, status in (
        (model_of(), 1),
        (model_of([*steps, first, RELU, LAST], mean=3.0, half=0.5), 0),
    ):
        onnx.save(model, tmp_path / "source.onnx")
        done = run(PRODUCT, "verify", tmp_path / "source.onnx", "--", *program.command(text))
        assert done.returncode == status, done.stdout


def between_convolutions(*nodes, **constants):
    first = node("Conv", ["x", "w"], ["c"], pads=[1] * 4)
    last = node("Conv", ["r", "v"], ["y"], pads=[1] * 4)
    weights = {"w": normal(4, 3, 3, 3), "v": normal(2, 4, 3, 3, seed=1)}
    return model_of([first, *nodes, last], (1, 3, 7, 9), **weights, **constants)


NEAREST = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
VECTORS = dict(zip("gbmd", np.abs(normal(4, 4, seed=7)) + np.float32(0.5), strict=True))
HONEST = {
    "upsampling": between_convolutions(
        node("Resize", ["c", "", "s"], ["r"], **NEAREST), s=np.array([1, 1, 2, 2], "f4")
    ),
    "batch norm": between_convolutions(
        node("BatchNormalization", ["c", *VECTORS], ["n"]), node("Relu", ["n"], ["r"]), **VECTORS
    ),
    "round": between_convolutions(node("Round", ["c"], ["r"])),
}


@pytest.mark.parametrize("recipe", ["iree", "c-gcc"])
@pytest.mark.parametrize("name", HONEST)
def test_true_sources_that_a_compiler_respells(name, recipe, compiled, tmp_path):
    program = Program(compiled(HONEST[name], recipe).exe, tmp_path)
    assert verify(program, HONEST[name], normal(3, 7, 9))["verdict"] == "same"


def test_the_counterexample_replaces_no_file_that_is_needed(tmp_path):
    program = c_program(tmp_path, "READ; network(); y[0] = 0; WRITE;")
    onnx.save(model_of(), tmp_path / "source.onnx")
    command = program.command()
    for path in (tmp_path / "source.onnx", *command[:2]):
        before = path.read_bytes()
        options = ("--counterexample", path)
        done = run(PRODUCT, "verify", tmp_path / "source.onnx", *options, "--", *command)
        assert (done.returncode, path.read_bytes()) == (2, before)
        assert "will not overwrite" in done.stderr


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_random_graph_is_the_same_and_its_mutant_is_not(recipe, tmp_path):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    for seed in range(1000 + 10 * RECIPES.index(recipe), 1010 + 10 * RECIPES.index(recipe)):
        source = build(random_plan(seed, lacks_of(recipe)))
        mutant = mutate(source, seed, lacks_of(recipe))
        if not mutant or compile_into(tmp_path, source, recipe):
            continue
        outcome = try_true_source(source, PRODUCT, tmp_path)
        assert outcome.verdict in (Verdict.SAME, Verdict.MISCOMPILED), (seed, outcome.detail)
        outcome = try_mutant(source, mutant, recipe, PRODUCT, tmp_path)
        if outcome.verdict not in (Verdict.HARMLESS, Verdict.UNCOMPILED):
            assert outcome.verdict == Verdict.FOUND, (seed, outcome.detail)
            return
    pytest.fail("no mutant changed the function")


@pytest.mark.parametrize(
    ("seed", "recipe"),
    [
        pytest.param(311191, "c-gcc", id="a product of doubles stays in a register"),
        pytest.param(413008, "tvm-relax-default", id="a bias changes where many weights cancel"),
        pytest.param(413165, "iree", id="a sum lists none of its products"),
    ],
)
def test_a_rare_kind_of_mutant_is_found(seed, recipe, tmp_path):
    source = build(random_plan(seed, lacks_of(recipe)))
    mutant = mutate(source, seed, lacks_of(recipe))
    outcome = try_mutant(source, mutant, recipe, PRODUCT, tmp_path)
    assert outcome.verdict in (Verdict.FOUND, Verdict.MISPLACED), outcome.detail


def test_a_quick_run_of_the_mutation_soak(tmp_path):
    options = ("--count", 20, "--with", "tvm-relax", "--keep", tmp_path, "--bin2onnx", PRODUCT)
    done = run(ROOT / "tools/soak", "--mutate", *options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_mutants_are_seeded_and_of_every_kind():
    sources = [build(random_plan(seed)) for seed in range(40)]
    mutants = list(filter(None, (mutate(source, seed) for seed, source in enumerate(sources))))
    assert mutate(sources[0], 0).model == mutants[0].model != sources[0]
    assert {mutant.change.split(":")[0] for mutant in mutants} == set(KINDS)


def before_the_network(*nodes, **constants):
    first = node("Gemm", ["r", "w1", "b1"], ["h"], transB=1)
    return model_of((*nodes, first, RELU, LAST), **constants)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (node("Floor", ["x"], ["r"]), "floorf(v * 0.999999f)"),
        (node("Sin", ["x"], ["r"]), "sinf(v * 1.000001f)"),
        (node("Round", ["x"], ["r"]), "floorf(v + 0.5f)"),
        (node("ThresholdedRelu", ["x"], ["r"]), "v < 1 ? 0 : v"),
        (node("Relu", ["x"], ["r"]), "fminf(fmaxf(v, 0), 1e12f)"),
    ],
)
def test_a_step_that_differs_only_at_rare_inputs_is_shown(step, code, tmp_path):
    body = f"READ; for (int i = 0; i < 24; i++) {{ float v = x[i]; x[i] = {code}; }}"
    result = verify(c_program(tmp_path, f"{body} network(); WRITE;"), before_the_network(step))
    assert result["counterexample"]
    assert result["doubts"] == []


@pytest.mark.parametrize("called", ["Asin", "Acos", "Atan"])
def test_inverse_trigonometric_functions_are_told_apart(called, tmp_path):
    flag = f"-DACTIVATION={called.lower()}f(v / 8)"
    program = c_program(tmp_path, "READ; network(); WRITE;", flag)
    for claimed in ("Asin", "Acos", "Atan"):
        steps = [node("Div", ["h", "eight"], ["s"]), node(claimed, ["s"], ["a"])]
        result = verify(program, model_of([FIRST, *steps, LAST], eight=8.0))
        if claimed == called:
            assert result["verdict"] == "same", result
        else:
            assert_different(result, "operator", "a")


def test_an_output_that_is_saved_twice_is_the_same(tmp_path):
    program = c_program(tmp_path, 'READ; network(); WRITE; store("backup.raw", y, sizeof y);')
    assert verify(program, model_of())["verdict"] == "same"


SAVES_HIDDEN = 'READ; network(); WRITE; store("hidden.raw", h, sizeof h);'
PRINTS_BEST = """READ; network(); int best = 0;
    for (int i = 1; i < OUTPUTS; i++) best = y[i] > y[best] ? i : best;
    printf("%d", best);"""
RUNS_THREE = """static float all[3][INPUTS], results[3][OUTPUTS]; load(argv[1], all, sizeof all);
    for (int i = 0; i < 3; i++) {
        memcpy(x, all[i], sizeof x); network(); memcpy(results[i], y, sizeof y);
    }
    store(argv[2], results, sizeof results);"""


@pytest.mark.parametrize(
    ("body", "nodes", "sample", "doubt"),
    [
        (SAVES_HIDDEN, [LAST], SAMPLE, "gives more"),
        (PRINTS_BEST, [SCORES, node("ArgMax", ["o"], ["y"], axis=1)], SAMPLE, "picking classes"),
        (RUNS_THREE, [LAST], normal(72), "several frames"),
    ],
    ids=["hidden", "best", "frames"],
)
def test_other_ends_around_the_same_network_are_no_accusation(body, nodes, sample, doubt, tmp_path):
    result = verify(c_program(tmp_path, body), model_of((FIRST, RELU, *nodes)), sample)
    assert result["verdict"] == "inconclusive"
    assert doubt in result["doubts"][0]


def padded_norm(mode="constant", epsilon=1e-5):
    nodes = [
        node("Pad", ["x", "pads"], ["p"], mode=mode),
        node("Conv", ["p", "w"], ["c"]),
        node("BatchNormalization", ["c", "s", "t", "t", "s"], ["y"], epsilon=epsilon),
    ]
    pads, scale = np.array([0, 0, 1, 1] * 2), 1 + np.abs(normal(4))
    return model_of(nodes, (1, 2, 3, 4), pads=pads, w=normal(4, 2, 3, 3), s=scale, t=normal(4))


def masked(diagonal=1):
    nodes = [node("Add", ["x", "mask"], ["m"]), node("Softmax", ["m"], ["y"])]
    return model_of(nodes, (4, 6), mask=np.triu(np.full((4, 6), -1e9, "f4"), diagonal))


@pytest.mark.parametrize(
    ("model", "changes", "recipe", "message"),
    [
        (padded_norm, {"mode": "reflect"}, "tvm-relax", "constant in the model and reflect"),
        (padded_norm, {"epsilon": 1e-3}, "iree", "1e-05 in the model and 0.001 in the binary"),
        (masked, {"diagonal": 2}, "tvm-relax", "mask differs in 4 of 24 values"),
    ],
)
def test_the_message_has_the_changed_setting(model, changes, recipe, message, compiled, tmp_path):
    result = verify(Program(compiled(model(**changes), recipe).exe, tmp_path), model())
    assert message in result["difference"]["message"]
