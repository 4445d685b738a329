"""Programs as they really come: how they are built and started, and where their data is."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from compile_model import compile_model, why_unavailable
from helpers import (
    ROOT,
    SANITIZED_PRODUCT,
    TOLERANCE,
    assert_equals_executable,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    native_output,
    op_counts,
    run,
    shape_of,
)
from models import GraphBuilder, demo
from small_programs import predict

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


@pytest.mark.parametrize("printed", [0, 1])
@pytest.mark.parametrize("recipe", RECIPES)
def test_head_that_is_not_printed_is_an_output_too(compiled, recipe, printed):
    g = GraphBuilder()
    trunk = g.relu(g.gemm(g.input((1, 12)), 8))
    heads = [g.gemm(trunk, 5), g.gemm(g.relu(g.gemm(trunk, 6)), 3)]
    program = compiled(g.model(heads[printed], heads[1 - printed]), recipe)
    result = decompile(program.exe, program.input)
    assert_verified(result)
    assert sorted(shapes_of(result.model.graph.output)) == [[1, 3], [1, 5]]


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O3"])
def test_unwritten_output_that_one_kernel_joins_from_parts(compiled, recipe):
    """The head of a YOLO detector."""
    g = GraphBuilder()
    maps = g.conv(g.relu(g.conv(g.input((1, 3, 8, 8)), 8, 3)), 21, 1)
    scores = g.sigmoid(g.node("Reshape", maps, g.constant([1, 3, 7, 8, 8])))
    centre, size, classes = (
        g.node("Slice", scores, *map(g.constant, ([begin], [end], [2])))
        for begin, end in ((0, 2), (2, 4), (4, 7))
    )
    centre = g.node("Sub", g.mul(centre, g.constant(2.0)), g.constant(0.5))
    size = g.mul(size, g.constant(2.0))
    program = compiled(
        g.model(g.node("Concat", centre, g.mul(size, size), classes, axis=2)), recipe
    )
    result = decompile(program.exe, program.input)
    assert_verified(result)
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


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("ONES", "-O2"),
        ("ONES", "-O0 -static"),
        ("RANDOM", "-O2 -DLAYERS_INLINED"),
        ("ZEROS", "-O3 -march=haswell -no-pie"),
    ],
)
def test_input_that_is_built_in(kind, flags, reference):
    result = decompile(application(kind, *flags.split()))
    assert_is_classifier(result, reference)
    assert result.report["inputs"][0]["file"] is None
    assert f"made it by program+{result.report['start']['address']}" in result.stdout


def test_input_that_is_never_written_does_not_cost_the_first_layer():
    result = decompile(application("UNTOUCHED"))
    assert (result.status, result.model) == (3, None)
    assert "never written" in result.stderr


@INLINING
def test_pixels_that_are_converted_row_by_row(layers, reference):
    Path("in.raw").write_bytes(np.random.default_rng(0).bytes(CLASSIFIER_INPUT))
    result = decompile(application("BYTES", layers), "in.raw", "out.raw")
    assert_verified(result)
    assert op_counts(result.model) == {"Cast": 1, "Div": 1} | CLASSIFIER_OPS
    assert shapes_of(result.model.graph.input) == [[1, 3, 16, 16]]
    weights = constants_of(result.model)
    for name, expected in constants_of(
        decompile(reference, floats("floats.raw"), "out.raw").model
    ).items():
        assert np.array_equal(weights[name], expected)


@pytest.mark.parametrize("sanitized", [False, True], ids=["plain", "sanitized"])
def test_application_that_decodes_a_picture_and_ranks_the_classes(sanitized, reference):
    if sanitized and not SANITIZED_PRODUCT.exists():
        pytest.skip("the sanitized build is missing; `make test` makes it")
    exe = compile_c(FIXTURES / "photo.c", Path("program").resolve(), "-ljpeg")
    assert run(exe, "in.jpg", "make").returncode == 0
    result = decompile(exe, "in.jpg", **({"product": SANITIZED_PRODUCT} if sanitized else {}))
    assert_verified(result)
    steps = {"Cast": 1, "Div": 2, "Sub": 1, "Transpose": 1}
    assert op_counts(result.model) == steps | CLASSIFIER_OPS
    assert shapes_of(result.model.graph.input) == [[1, 16, 16, 3]]
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), "u1")
    normalised = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = native_output(reference, normalised.transpose(2, 0, 1).astype("f4").tobytes())
    assert np.abs(predict(result.model, pixels) - expected).max() <= TOLERANCE * expected.max()


@pytest.mark.parametrize(("kind", "args"), [("WEIGHTS_FILE", ["weights.bin"]), ("FIXED_NAMES", [])])
def test_weights_from_a_file_are_not_taken_for_the_input(kind, args):
    floats("in.raw")
    weights = np.fromfile(floats("weights.bin", 2296), np.float32) / 4
    weights.tofile("weights.bin")
    result = decompile(application(kind), *args)
    assert_verified(result)
    assert op_counts(result.model) == CLASSIFIER_OPS
    constants = constants_of(result.model)
    found = [constants[name].ravel() for node in result.model.graph.node for name in node.input[1:]]
    assert np.array_equal(np.concatenate(found), weights)
    assert [Path(path).name for path in result.report["constant_files"]] == ["weights.bin"]


def script(text):
    path = Path("start.sh").resolve()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    "text",
    [
        'cd "$(dirname "$0")" && exec {exe} "$@"',
        '{exe} "$@" && echo done',
    ],
    ids=["execs", "forks"],
)
def test_started_through_a_script(text, compiled):
    program = compiled(demo(), "tvm-relax")
    result = decompile(script(text.format(exe=program.exe)), program.input, "out.raw")
    assert_verified(result)
    assert shapes_of(result.model.graph.input) == [[1, 3, 32, 32]]
    assert_equals_executable(result.model, program.exe, 3)


def test_input_piped_by_another_process(reference):
    start = script(f'cat "$1" | {reference} /dev/stdin "$2"')
    assert_is_classifier(decompile(start, floats("in.raw"), "out.raw"), reference)


def test_built_in_input_behind_a_script(reference):
    assert_is_classifier(decompile(script(f"{application('ONES')} | tail -n 1")), reference)


@pytest.mark.parametrize(
    "linking", ['-DLIBRARY="./libmodel.so"', "./libmodel.so"], ids=["opened", "linked"]
)
def test_model_in_a_shared_library(linking, monkeypatch):
    if reason := why_unavailable("tvm-relax"):
        pytest.skip(reason)
    onnx.save(two_in_two_out(7), "source.onnx")
    with monkeypatch.context() as patch:
        patch.setenv("CC", "cc -shared -fPIC -Dmain=model_main")
        compile_model(Path("source.onnx"), "tvm-relax", Path("libmodel.so").resolve())
    exe = compile_c(FIXTURES / "loader.c", Path("program").resolve(), linking, "-no-pie")
    result = decompile(exe, floats("in.raw", 3 * 7 * 7 + 10), "out.raw")
    assert_verified(result)
    assert {call["module"] for call in result.report["calls"] if call["check"]} == {"libmodel.so"}
    assert_equals_executable(result.model, exe, 3)


def test_built_in_input_in_a_library_that_is_opened(reference):
    application("ONES", "-shared", "-fPIC", "-Dmain=model_main", exe="libmodel.so")
    exe = compile_c(FIXTURES / "loader.c", Path("program").resolve(), '-DLIBRARY="./libmodel.so"')
    result = decompile(exe)
    assert_is_classifier(result, reference)
    assert result.report["start"]["module"] == "libmodel.so"


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O3"])
def test_tvms_pool_of_threads(recipe, compiled):
    program = compiled(demo(), recipe)
    options = ["--env", "TVM_NUM_THREADS=2"]
    result = decompile(program.exe, program.input, "out.raw", options=options)
    assert_verified(result)
    assert op_counts(result.model)["Conv"] == 6
    assert_equals_executable(result.model, program.exe, 3)


def two_networks(kind):
    return compile_c(FIXTURES / "two_networks.c", Path(kind.lower()).resolve(), f"-DKIND={kind}")


@pytest.mark.parametrize(
    ("kind", "files"),
    [("ONE_INPUT", "a"), ("TWO_FILES", "ba"), ("MADE_AT_ONCE", ""), ("MADE_IN_TURN", "")],
)
def test_two_networks_are_listed_and_either_can_be_picked(kind, files, reference):
    command = [two_networks(kind), *(floats(name) for name in files)]
    unpicked = decompile(*command)
    assert (unpicked.status, "2 networks" in unpicked.stdout) == (1, True)
    assert [problem["kind"] for problem in unpicked.report["problems"]] == ["network"]
    assert_is_classifier(decompile(*command, options=["--network", 1]), reference)
    second = decompile(*command, options=["--network", 2])
    assert_verified(second)
    assert op_counts(second.model)["Gemm"] == 2
    assert_equals_executable(second.model, two_networks("SECOND_ALONE"), 3)
    listed = [(item["layers"], item["chosen"]) for item in second.report["networks"]]
    assert listed == [(3, False), (2, True)]
    third = decompile(*command, options=["--network", 3])
    assert (third.status, "runs only 2 networks" in third.stderr) == (2, True)


@pytest.mark.parametrize(("kind", "files"), [("JOINED", "ba"), ("MADE_AND_JOINED", "")])
def test_two_branches_that_meet_are_one_network(kind, files):
    result = decompile(two_networks(kind), *(floats(name) for name in files))
    assert_verified(result)
    assert len(result.report["networks"]) == 1
    assert shapes_of(result.model.graph.input) == [[1, 3, 16, 16], [1, CLASSIFIER_INPUT]]
    assert (op_counts(result.model)["Conv"], op_counts(result.model)["Gemm"]) == (2, 3)


def test_independent_branches_of_a_compiled_model_are_one_network(compiled):
    g = GraphBuilder()
    ends = [g.gemm(g.relu(g.gemm(g.input((1, size)), 7)), 4) for size in (12, 20)]
    program = compiled(g.model(*ends), "tvm-relax")
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert len(result.report["networks"]) == 1
    assert_equals_executable(result.model, program.exe, 3)
