"""tools/compile-model and tools/make-model, checked against onnxruntime."""

import copy
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from compile_model import (
    ENGINE_RECIPES,
    KERNEL_RECIPES,
    RECIPES,
    CompileError,
    compile_model,
    why_unavailable,
)
from compile_model.engines.agreement import check_agreement
from compile_model.glow_source import adapt_for_glow
from compile_model.opset import lower_opset
from models import GraphBuilder, demo, named_model, random_inputs, raw_bytes, residual

TOOLS = Path(__file__).resolve().parents[2] / "tools"
# "address", "convert", libm's sqrtf and the graph format's key "flatten_data" name no operator.
OPERATOR_NAME = re.compile(
    rb"conv2d|relu|pool|softmax|dense|matmul|fused_|_add|multiply|divide|NCHW"
    rb"|sqrt(?!f)|flatten(?!_data)",
    re.IGNORECASE,
)


def run(*command, **environment):
    return subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=600,
        check=False,
    )


def assert_one_line_error(result, text):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert text in result.stderr


def reference(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def build(model, recipe, folder, **options):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    onnx.save(model, folder / "model.onnx")
    compile_model(folder / "model.onnx", recipe, folder / "program", **options)
    return folder / "program"


def assert_computes(program, model, stderr=""):
    inputs = random_inputs(model, seed=7)
    input_file, output_file = program.with_suffix(".in"), program.with_suffix(".out")
    input_file.write_bytes(raw_bytes(inputs.values()))
    expected = reference(model, inputs)

    result = run(program, input_file, output_file)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", stderr)
    written = output_file.read_bytes()
    assert len(written) == len(raw_bytes(expected))
    for tensor in expected:
        actual = np.frombuffer(written[: tensor.nbytes], tensor.dtype).reshape(tensor.shape)
        np.testing.assert_allclose(actual, tensor, rtol=0, atol=1e-4 * np.abs(tensor).max())
        written = written[tensor.nbytes :]
    assert run(program, input_file).stdout == f"{expected[0].argmax()}\n"


def small_classifier():
    g = GraphBuilder()
    x = g.relu(g.batch_norm(g.conv(g.input((1, 3, 12, 18), "relu_input"), 8, 3, bias=False)))
    x = g.max_pool(x, 3, stride=2, pad=1)
    x = g.batch_norm(g.relu(g.add(g.conv(x, 8, 1), x)))
    return g.model(g.softmax(g.gemm(g.flatten(g.global_average_pool(x)), 5)))


def one_relu(opset=17):
    g = GraphBuilder(opset=opset)
    return g.model(g.relu(g.input((1, 4))))


def has_symbols(program):
    return ".symtab" in run("readelf", "--sections", program).stdout


@pytest.mark.parametrize("recipe", RECIPES)
def test_program_equals_its_source(recipe, tmp_path):
    model = small_classifier()
    program = build(model, recipe, tmp_path)
    assert_computes(program, model)
    assert not has_symbols(program)
    if recipe not in KERNEL_RECIPES:
        return
    # Glow names operators only in symbols.
    assert bool(OPERATOR_NAME.search(program.read_bytes())) == (recipe != "glow")

    code = run("objdump", "--disassemble", program).stdout
    wide = recipe in ("tvm-O3-avx2", "tvm-relax", "glow")
    # Glow leaves convolutions this narrow scalar.
    fused = r"vfmadd\d+ss" if recipe == "glow" else r"vfmadd\d+ps.*%ymm"
    assert bool(re.search(fused, code)) == wide
    assert ("%ymm" in code) == wide
    # Batch norm's square root is left to run time only where constants are not folded.
    assert bool(re.search(r"sqrt[ps]s", code)) == (recipe in ("tvm-O0", "tvm-relax-default"))


ENGINE_MESSAGES = {"litert": "INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"}


@pytest.mark.parametrize("recipe", ENGINE_RECIPES)
def test_engine_program_equals_its_source(recipe, tmp_path):
    model = demo()
    assert_computes(build(model, recipe, tmp_path), model, ENGINE_MESSAGES.get(recipe, ""))


@pytest.mark.parametrize("recipe", ["litert", "ncnn", "aotinductor"])
def test_converter_keeps_the_order_and_layout_of_tensors(recipe, tmp_path):
    g = GraphBuilder()
    a, b = g.input((2, 3, 5, 7), "z"), g.input((2, 4, 5, 7), "a:0")
    x = g.conv(a, 4, 1)
    model = g.model(g.relu(g.add(x, b)), g.max_pool(x, 2))
    assert_computes(build(model, recipe, tmp_path), model, ENGINE_MESSAGES.get(recipe, ""))


def test_program_that_differs_from_its_source_is_refused(tmp_path):
    program = build(one_operator("Relu"), "c-gcc", tmp_path)
    check_agreement(program, one_operator("Relu"), tmp_path)
    with pytest.raises(CompileError, match="differs from its source in output 0"):
        check_agreement(program, one_operator("LeakyRelu"), tmp_path)


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_scrambling_leaves_no_operator_name(recipe, tmp_path):
    model = small_classifier()
    program = build(model, recipe, tmp_path, scramble_names=True, keep_symbols=True)
    assert has_symbols(program)
    assert set(OPERATOR_NAME.findall(program.read_bytes())) == set()
    assert_computes(program, model)


@pytest.mark.parametrize("recipe", ["tvm-O3", "tvm-relax", "glow"])
def test_several_inputs_and_outputs_in_a_recent_opset(recipe, tmp_path):
    g = GraphBuilder(opset=18)
    a = g.input((1, 3, 5), "input2")
    g.input((1, 7), "unused")
    b = g.input((1, 1, 5), "b:0")
    mean = g.node("ReduceMean", g.add(a, b), g.constant([2]), keepdims=0)
    model = g.model(g.gemm(mean, 4), g.node("ArgMax", a, axis=1), g.relu(b))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    assert_computes(build(model, recipe, tmp_path), model)


@pytest.mark.parametrize("target", [11, 13])
def test_lowering_the_opset_keeps_the_meaning(target):
    g = GraphBuilder(opset=19)
    x = g.average_pool(g.batch_norm(g.input((1, 3, 4, 6))), 2)
    x = g.node("ReduceMean", g.node("Unsqueeze", x, g.constant([0])), g.constant([3]))
    model = g.model(g.node("Softmax", g.node("Reshape", x, g.constant([1, 3, 3]), allowzero=0)))
    inputs = random_inputs(model)
    expected = reference(model, inputs)
    lower_opset(model, target)
    onnx.checker.check_model(model)
    assert model.opset_import[0].version == target
    np.testing.assert_allclose(reference(model, inputs), expected, rtol=1e-6)


def test_lowering_the_opset_refuses_to_drop_an_attribute():
    g = GraphBuilder(opset=19)
    x = g.node("AveragePool", g.input((1, 1, 8, 8)), kernel_shape=[2, 2], dilations=[2, 2])
    with pytest.raises(CompileError, match="AveragePool's attribute 'dilations'"):
        lower_opset(g.model(x), 13)


def one_operator(op_type, *constants, **attributes):
    g = GraphBuilder(opset=22)
    operands = ["" if value is None else g.constant(value) for value in constants]
    return g.model(g.node(op_type, g.input((1, 3, 8, 11)), *operands, **attributes))


CEILING = {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}
FILTERS = np.random.default_rng(0).standard_normal((3, 3, 3, 3))
ADAPTED_FOR_GLOW = {
    "max-ceil": one_operator("MaxPool", **CEILING),
    "max-ceil-padded": one_operator("MaxPool", **CEILING, pads=[1, 1, 1, 1]),
    "average-ceil": one_operator("AveragePool", **CEILING, pads=[1, 0, 1, 0]),
    "average-ceil-counted": one_operator(
        "AveragePool", **CEILING, pads=[1, 0, 1, 0], count_include_pad=1
    ),
    "global-max": one_operator("GlobalMaxPool"),
    "no-auto-pad": one_operator("Conv", FILTERS, auto_pad="NOTSET"),
    "output-padding": one_operator(
        "ConvTranspose", FILTERS, strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 0]
    ),
    "softmax-last": one_operator("Softmax"),
    "softmax-inner": one_operator("Softmax", axis=1),
    "log-softmax": one_operator("LogSoftmax", axis=2),
    "clip-above": one_operator("Clip", None, 0.5),
    "hard-sigmoid": one_operator("HardSigmoid", alpha=0.4),
    "hard-swish": one_operator("HardSwish"),
    "softplus": one_operator("Softplus"),
    "mish": one_operator("Mish"),
    "lrn": one_operator("LRN", size=3, alpha=0.5),
    "slice": one_operator("Slice", [1], [-2], [-1], [1]),
}


@pytest.mark.parametrize("case", ADAPTED_FOR_GLOW)
def test_adapting_for_glow_keeps_the_meaning(case):
    model, adapted = ADAPTED_FOR_GLOW[case], copy.deepcopy(ADAPTED_FOR_GLOW[case])
    adapt_for_glow(adapted)
    onnx.checker.check_model(adapted, full_check=True)
    inputs = random_inputs(model)
    np.testing.assert_allclose(reference(adapted, inputs), reference(model, inputs), atol=1e-5)


@pytest.mark.parametrize("case", ADAPTED_FOR_GLOW)
def test_glow_computes_what_was_adapted(case, tmp_path):
    assert_computes(build(ADAPTED_FOR_GLOW[case], "glow", tmp_path), ADAPTED_FOR_GLOW[case])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_operator("MaxPool", kernel_shape=[2, 2], dilations=[2, 2]), "dilations"),
        (one_operator("LRN", size=2), "even size"),
        (one_operator("ConvTranspose", FILTERS, strides=[2, 2], output_padding=[1, 0]), "beyond"),
    ],
    ids=["dilations", "lrn", "output-padding"],
)
def test_what_glow_would_misread_is_refused(model, message):
    with pytest.raises(CompileError, match=message):
        adapt_for_glow(model)


@pytest.mark.parametrize("recipe", ["tvm-O3", "tvm-relax", "glow"])
@pytest.mark.parametrize("name", ["fasttext", "char-rnn", "lstm"])
def test_text_model_equals_its_source(name, recipe, tmp_path):
    model = named_model(name)
    assert_computes(build(model, recipe, tmp_path), model)


def test_program_reports_bad_files(tmp_path):
    model, program, raw = tmp_path / "model.onnx", tmp_path / "program", tmp_path / "in.raw"
    onnx.save(one_relu(), model)
    result = run(TOOLS / "compile-model", model, "--with", "tvm-relax-default", "-o", program)
    assert (result.returncode, result.stderr) == (0, "")

    assert run(program).returncode == 2
    assert_one_line_error(run(program, raw), "cannot read")
    raw.write_bytes(bytes(15))
    assert_one_line_error(run(program, raw), "has 15 bytes, but the model takes 16")
    raw.write_bytes(bytes(17))
    assert_one_line_error(run(program, raw), "more than the 16 bytes")
    raw.write_bytes(bytes(16))
    assert_one_line_error(run(program, raw, tmp_path / "absent" / "out"), "cannot write")


def symbolic_width():
    model = one_relu()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "width"
    return model


def unknown_operator():
    model = one_relu()
    model.graph.node[0].op_type, model.graph.node[0].domain = "Mystery", "example"
    model.opset_import.append(onnx.helper.make_opsetid("example", 1))
    return model


@pytest.mark.parametrize(
    ("content", "recipe", "message"),
    [
        (None, "tvm-relax", "cannot read"),
        (b"not a model", "tvm-relax", "not a valid ONNX model"),
        (b"", "tvm-relax", "not a valid ONNX model"),
        (one_relu(opset=10).SerializeToString(), "tvm-relax", "has opset 10"),
        (symbolic_width().SerializeToString(), "tvm-relax", "no fixed size on axis 1"),
        (unknown_operator().SerializeToString(), "tvm-relax", "Mystery"),
        (unknown_operator().SerializeToString(), "tvm-O0", "Mystery"),
        (unknown_operator().SerializeToString(), "glow", "Mystery"),
    ],
    ids=[
        "missing",
        "garbage",
        "empty",
        "old",
        "symbolic",
        "relax-refuses",
        "relay-refuses",
        "glow-refuses",
    ],
)
def test_bad_model_gives_one_line_and_keeps_the_old_program(content, recipe, message, tmp_path):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    model, program = tmp_path / "model.onnx", tmp_path / "program"
    if content is not None:
        model.write_bytes(content)
    program.write_text("old")
    result = run(TOOLS / "compile-model", model, "--with", recipe, "-o", program)
    assert_one_line_error(result, message)
    assert program.read_text() == "old"


@pytest.mark.parametrize(
    ("recipe", "variable", "compiler"),
    [("tvm-O0", "BIN2ONNX_RELAY_PYTHON", "Relay TVM"), ("glow", "BIN2ONNX_GLOW_COMPILER", "Glow")],
)
def test_missing_compiler_gives_one_line(recipe, variable, compiler, tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(one_relu(), model)
    command = (TOOLS / "compile-model", model, "--with", recipe, "-o", tmp_path / "program")
    result = run(*command, **{variable: str(tmp_path / "absent")})
    assert_one_line_error(result, f"no {compiler}: {variable}")


@pytest.mark.parametrize(
    ("destination", "message"),
    [("model.onnx", "the model itself"), (".", "not a regular file"), ("a/b", "no folder")],
)
def test_bad_destination_is_refused(destination, message, tmp_path):
    onnx.save(one_relu(), tmp_path / "model.onnx")
    with pytest.raises(CompileError, match=message):
        compile_model(tmp_path / "model.onnx", "tvm-relax", tmp_path / destination)


def test_make_model_writes_the_seeded_model_and_input(tmp_path):
    path, raw = tmp_path / "model.onnx", tmp_path / "in.raw"
    options = ("--seed", 3, "--sparsity", 0.9, "--dormant", "-o", path, "--input", raw)
    assert run(TOOLS / "make-model", "residual", *options).returncode == 0
    model = onnx.load(path)
    assert model == residual(3, sparsity=0.9, dormant=True)
    assert raw.read_bytes() == raw_bytes(random_inputs(model, 3).values())
    tensors = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
    weights = np.concatenate([tensor.ravel() for tensor in tensors if tensor.ndim > 1])
    assert np.mean(weights == 0) == pytest.approx(0.9, abs=0.005)


def test_make_model_appends_a_softmax(tmp_path):
    path = tmp_path / "model.onnx"
    assert run(TOOLS / "make-model", "vit", "--softmax", "-o", path).returncode == 0
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    inputs = random_inputs(model)
    powers = np.exp(reference(named_model("vit"), inputs)[0])
    np.testing.assert_allclose(reference(model, inputs)[0], powers / powers.sum(), rtol=1e-5)


def test_outputs_depend_on_the_input():
    models = [residual(seed, sparsity=share) for seed in range(20) for share in (0, 0.9)]
    for model in (demo(), *models):
        first, second = (reference(model, random_inputs(model, seed))[0] for seed in (0, 1))
        # Ten times the tolerance within which outputs count as equal.
        assert np.abs(first - second).max() > 1e-3 * np.abs(first).max(), model.graph.name


@pytest.mark.parametrize("sparsity", [0, 0.9])
@pytest.mark.parametrize("seed", range(5))
def test_dormant_branch_wakes_only_on_large_inputs(seed, sparsity):
    model = residual(seed, sparsity=sparsity, dormant=True)
    trigger = [node for node in model.graph.node if node.op_type == "Relu"][1].output[0]
    model.graph.output.append(onnx.ValueInfoProto(name=trigger))
    x = random_inputs(model)["input"]
    assert not reference(model, {"input": x})[1].any()
    assert reference(model, {"input": 100 * x})[1].any()
