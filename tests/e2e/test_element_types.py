"""Networks from real compilers that take integers or compute in float64."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from benchmark.pytorch import evaluate_in_torch
from compile_model import RECIPES, export_model
from helpers import (
    PRODUCT,
    TOLERANCE,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    decompile_files,
    run,
    shape_of,
)
from models import GraphBuilder, random_inputs, raw_bytes

SCALES = {"uint8": 1 / 255, "int32": 3e-10, "float64": 0.7}
# Glow computes in float32 only.
CASES = [(k, recipe) for k in SCALES for recipe in RECIPES if (k, recipe) != ("float64", "glow")]
UNFOLDED = ("tvm-O0", "tvm-relax-default", "c-gcc")
# EXE IN OUT: two dense layers in doubles, with the arrays W1, W2 and B.
HANDWRITTEN = r"""
#include <math.h>
#include <stdio.h>
static double w1[16][20] = {W1}, w2[4][16] = {W2}, b[16] = {B};
int main(int argc, char **argv) {
    double x[20], hidden[16], y[4] = {0};
    if (argc < 3 || !fread(x, sizeof x, 1, fopen(argv[1], "rb")))
        return 1;
    for (int o = 0; o < 16; o++) {
        double sum = b[o];
        for (int i = 0; i < 20; i++)
            sum += w1[o][i] * x[i];
        hidden[o] = 1 / (1 + exp(-sum));
    }
    for (int o = 0; o < 4; o++)
        for (int i = 0; i < 16; i++)
            y[o] += w2[o][i] * hidden[i];
    return !fwrite(y, sizeof y, 1, fopen(argv[2], "wb"));
}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(kind, recipe="") -> onnx.ModelProto:
    g = GraphBuilder(seed=7)
    x = g.input((1, 3, 12, 12), dtype=kind)
    if kind == "float64":
        g.floats = np.float64
    else:
        x = g.node("Cast", x, to=onnx.TensorProto.FLOAT)
    x = g.mul(x, g.constant(SCALES[kind], "scale"))
    x = g.conv(g.max_pool(g.relu(g.conv(x, 8, 3)), 2), 6, 3, stride=2)
    # IREE's runtime has no exp or tanh for float64.
    if (kind, recipe) == ("float64", "iree"):
        return g.model(g.gemm(g.flatten(g.relu(x)), 5))
    return g.model(g.softmax(g.gemm(g.flatten(g.node("Tanh", x)), 5)))


def dtype_of(port):
    return onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)


def assert_close(actual, expected):
    share = 1e-12 if expected.dtype == np.float64 else TOLERANCE
    assert actual.dtype == expected.dtype
    assert np.abs(actual.ravel() - expected.ravel()).max() <= share * np.abs(expected).max()


def assert_same_ends(result, source):
    assert_verified(result)
    onnx.checker.check_model(result.model, full_check=True)
    for ours, theirs in zip(
        (*result.model.graph.input, *result.model.graph.output),
        (*source.graph.input, *source.graph.output),
        strict=True,
    ):
        assert (dtype_of(ours), shape_of(ours)) == (dtype_of(theirs), shape_of(theirs))
    for key, ports in (("inputs", source.graph.input), ("outputs", source.graph.output)):
        assert result.report[key][0]["type"] == dtype_of(ports[0]).name


def in_onnxruntime(model, x):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {model.graph.input[0].name: x})[0]


def assert_equals_program(model, exe, torch_folder):
    for seed in (1000, 1001):
        (x,) = random_inputs(model, seed).values()
        x.tofile("fresh.raw")
        assert run(exe, "fresh.raw", "out.raw").returncode == 0
        expected = np.fromfile("out.raw", dtype_of(model.graph.output[0]))
        assert_close(in_onnxruntime(model, x), expected)
        assert_close(evaluate_in_torch(torch_folder, [x]).outputs[0], expected)


def assert_has_weights(model, weights):
    """Bit for bit, in any layout."""
    found = {np.sort(array, None).tobytes() for array in constants_of(model).values()}
    assert all(np.sort(array, None).tobytes() in found for array in weights)


def verdict(model, exe, sample):
    onnx.save(model, "claimed.onnx")
    done = run(PRODUCT, "verify", "claimed.onnx", "--json", "--", exe, sample, "out.raw")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["verdict"]


def changed(model, name, change):
    """A copy with the first number of an initializer changed."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    tensor = next(tensor for tensor in copy.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[0] = change(array.flat[0])
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return copy


def last_bit(number):
    return np.nextafter(number, type(number)(np.inf))


@pytest.mark.parametrize(("kind", "recipe"), CASES)
def test_decompile(kind, recipe, compiled, tmp_path):
    program = compiled(network(kind, recipe), recipe)
    extras = ("--torch", tmp_path / "torch", "--html", "page.html")
    result = decompile(program.exe, program.input, "out.raw", options=extras)
    assert_same_ends(result, program.source)
    assert_equals_program(result.model, program.exe, tmp_path / "torch")
    assert kind in (tmp_path / "page.html").read_text()
    layers = re.findall(r"^[a-z]+\d+ +([A-Z]\w+)", result.stdout, re.MULTILINE)
    assert layers.count("Conv") == 2
    if recipe in UNFOLDED:
        assert layers == [node.op_type for node in program.source.graph.node]
        assert_has_weights(result.model, constants_of(program.source).values())
    assert verdict(result.model, program.exe, program.input) == "same"


@pytest.mark.parametrize(("kind", "recipe"), CASES)
def test_verify(kind, recipe, compiled):
    program = compiled(source := network(kind, recipe), recipe)
    assert verdict(source, program.exe, program.input) == "same"
    for other in (
        changed(source, "weights_2", last_bit),
        changed(source, "scale_1", last_bit if recipe in UNFOLDED else lambda x: x * 1.001),
    ):
        assert verdict(other, program.exe, program.input) == "different"


@pytest.mark.parametrize(("kind", "claimed"), [("uint8", "int8"), ("int32", "uint32")])
def test_input_of_another_sign_differs(kind, claimed, compiled):
    program, other = compiled(network(kind), "c-gcc"), network(kind)
    other.graph.input[0].type.tensor_type.elem_type = getattr(onnx.TensorProto, claimed.upper())
    assert verdict(other, program.exe, program.input) == "different"


@pytest.mark.parametrize("kind", SCALES)
def test_library(kind, tmp_path):
    onnx.save(source := network(kind), "source.onnx")
    library = export_model(tmp_path / "source.onnx", "tvm-relax", "embedded", tmp_path)
    result = decompile_files(library)
    assert_same_ends(result, source)
    feed = random_inputs(source)
    (expected,) = ReferenceEvaluator(source).run(None, feed)
    assert_close(in_onnxruntime(result.model, *feed.values()), expected)


@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["-O3", "-mavx2", "-mfma"]], ids="".join)
def test_handwritten_float64(flags, tmp_path):
    g = GraphBuilder(seed=2)
    g.floats = np.float64
    x = g.gemm(g.input((1, 20), dtype=np.float64), 16)
    source = g.model(g.gemm(g.sigmoid(x), 4, bias=False))
    names = {"W1": "weights_1", "W2": "weights_2", "B": "bias_1"}
    code = HANDWRITTEN
    for macro, name in names.items():
        numbers = ",".join(map(float.hex, constants_of(source)[name].ravel()))
        code = code.replace(f"{{{macro}}}", f"{{{numbers}}}")
    (tmp_path / "net.c").write_text(code)
    exe = compile_c(tmp_path / "net.c", tmp_path / "net", *flags, "-Wno-missing-braces")
    (tmp_path / "in.raw").write_bytes(raw_bytes(random_inputs(source).values()))
    result = decompile(exe, "in.raw", "out.raw", options=("--torch", tmp_path / "torch"))
    assert_same_ends(result, source)
    assert_equals_program(result.model, exe, tmp_path / "torch")
    assert_has_weights(result.model, constants_of(source).values())
    assert verdict(source, exe, "in.raw") == "same"
    assert verdict(changed(source, "weights_1", last_bit), exe, "in.raw") == "different"
