"""`bin2onnx verify` on real compilers' programs, with their true sources and with changed ones."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, version_converter

from compile_model import KERNEL_RECIPES, glow, why_unavailable
from compile_model.opset import lower_opset
from helpers import PRODUCT, ROOT, SANITIZED_PRODUCT, compile_c, constants_of, decompile, run
from models import GraphBuilder, named_model

UNFOLDED = ("tvm-relax-default", "tvm-O0")
"""The recipes that leave every constant as it is."""
FOLDED = ("tvm-relax", "tvm-O3", "glow")
STATUSES = {"same": 0, "different": 1, "inconclusive": 4}


@dataclass(frozen=True)
class Changes:
    stride: int | tuple[int, int] = 2
    pad: int | tuple[int, int, int, int] = 1
    ceil_mode: bool = True
    slope: float = 0.1
    epsilon: float = 1e-5
    activation: str = "Relu"
    has_branch: bool = True
    swaps_parts: bool = False
    has_softmax: bool = True
    has_trigger: bool = False
    size: int = 16


def network(**changes) -> onnx.ModelProto:
    """The names and the weights are the same whatever is changed."""
    how = Changes(**changes)
    g = GraphBuilder(seed=5)
    x = g.input((1, 3, how.size, how.size))
    x = g.batch_norm(
        g.conv(x, 8, 3, stride=how.stride, pad=how.pad, bias=False), epsilon=how.epsilon
    )
    x = g.relu(x)
    x = g.max_pool(x, 3, stride=2, ceil_mode=how.ceil_mode)
    # Ordinary inputs never get past this bias.
    asleep = g.conv(g.relu(g.conv(x, 4, 1, bias=np.full(4, -1000.0))), 8, 3)
    y = g.node("LeakyRelu", g.conv(x, 8, 3), alpha=how.slope)
    joined = g.add(y, asleep)
    y = joined if how.has_branch else y
    left = g.node("PRelu", g.conv(y, 6, 1), g.constant(g.rng.uniform(0.1, 0.3, (6, 1, 1)), "slope"))
    right = g.conv(y, 6, 3, groups=2)
    bounds = [g.constant(0.0), g.constant(20000.0)] if how.activation == "Clip" else []
    right = g.node(how.activation, right, *bounds)
    y = g.concat(*((right, left) if how.swaps_parts else (left, right)))
    y = g.gemm(g.flatten(g.global_average_pool(y)), 10)
    if how.has_trigger:
        y = g.node("Where", g.node("Equal", y, g.constant(0.123456)), g.node("Neg", y), y)
    return without_unused(g.model(g.softmax(y) if how.has_softmax else y))


def without_unused(model: onnx.ModelProto) -> onnx.ModelProto:
    ends = ([value.name for value in values] for values in (model.graph.input, model.graph.output))
    return onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(*ends)


def changed(model: onnx.ModelProto, name: str, change, index: int = 3) -> onnx.ModelProto:
    """A copy with one number of an initializer changed."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    tensor = next(tensor for tensor in copy.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[index] = change(array.flat[index])
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return copy


def last_bit(number):
    return np.nextafter(number, np.float32(np.inf))


@pytest.fixture
def verify(tmp_path):
    def check(model, program, *, product=PRODUCT):
        """The JSON verdict. `model` is a path or a model, and `program` a Compiled or words."""
        path = tmp_path / "claimed.onnx" if isinstance(model, onnx.ModelProto) else model
        if path is not model:
            onnx.save(model, path)
        words = program if isinstance(program, list) else ["--", program.exe, program.input, "out"]
        done = run(product, "verify", path, "--json", *words)
        assert done.returncode in STATUSES.values(), done.stderr
        result = json.loads(done.stdout)
        assert STATUSES[result["verdict"]] == done.returncode
        assert (result["difference"] is not None) == (result["verdict"] == "different")
        return result

    return check


def assert_same(result):
    assert result["verdict"] == "same", result
    assert result["doubts"] == []


def difference_of(result, kind, layer):
    found = result["difference"]
    assert found, result
    assert (found["kind"], found["layer"]) == (kind, layer), result
    return found


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_the_true_source_is_the_same(recipe, compiled, verify):
    result = verify(network(), compiled(network(), recipe), product=SANITIZED_PRODUCT)
    assert_same(result)
    folded = int(recipe not in UNFOLDED)
    assert result["layers"] == {"total": 7, "identical": 7 - folded, "folded": folded, "derived": 0}
    assert result["outputs"]["passed"]


@pytest.mark.parametrize("recipe", UNFOLDED)
@pytest.mark.parametrize(
    ("tensor", "layer"),
    [
        ("weights_1", "conv_1"),
        ("scale_1", "batchnormalization_1"),
        ("mean_1", "batchnormalization_1"),
        ("weights_2", "conv_2"),
        ("bias_1", "conv_2"),
        ("weights_3", "conv_3"),
        ("slope_1", "prelu_1"),
        ("weights_7", "gemm_1"),
        ("bias_6", "gemm_1"),
    ],
)
def test_the_last_bit_of_an_unfolded_weight(recipe, tensor, layer, compiled, verify):
    original = constants_of(network())[tensor]
    result = verify(changed(network(), tensor, last_bit), compiled(network(), recipe))
    assert difference_of(result, "weights", layer)["tensor"] == {
        "name": tensor,
        "different": 1,
        "size": original.size,
        "largest_difference": pytest.approx(last_bit(original.flat[3]) - original.flat[3]),
        "folded": False,
    }


@pytest.mark.parametrize("recipe", FOLDED)
def test_unfolded_layers_beside_folded_ones(recipe, compiled, verify):
    result = verify(changed(network(), "weights_3", last_bit), compiled(network(), recipe))
    assert difference_of(result, "weights", "conv_3")["tensor"]["name"] == "weights_3"


@pytest.mark.parametrize("recipe", FOLDED)
@pytest.mark.parametrize(
    ("tensor", "layer", "named"),
    [
        ("weights_1", "conv_1", "weights_1"),
        ("variance_1", "batchnormalization_1", "scale_1"),
        ("shift_1", "batchnormalization_1", "shift_1"),
    ],
)
def test_folded_weights_have_a_bound(recipe, tensor, layer, named, compiled, verify):
    program = compiled(network(), recipe)
    assert_same(verify(changed(network(), tensor, last_bit), program))
    result = verify(changed(network(), tensor, lambda number: number * 1.0001), program)
    found = difference_of(result, "weights", layer)["tensor"]
    assert (found["name"], found["different"], found["folded"]) == (named, 1, True)


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O0", "tvm-O3", "glow"])
@pytest.mark.parametrize(
    ("changes", "layer", "attribute"),
    [
        ({"stride": (2, 1)}, "conv_1", {"name": "strides", "model": [2, 1], "binary": [2, 2]}),
        ({"pad": (0, 0, 1, 1)}, "conv_1", {"name": "pads", "model": [0, 0, 1, 1]}),
        ({"ceil_mode": False}, "maxpool_1", {"name": "ceil_mode", "model": 0, "binary": 1}),
        ({"slope": 0.101}, "leakyrelu_1", {"name": "alpha", "binary": pytest.approx(0.1)}),
    ],
)
def test_attributes(recipe, changes, layer, attribute, compiled, verify):
    result = verify(network(**changes), compiled(network(), recipe), product=SANITIZED_PRODUCT)
    found = difference_of(result, "attribute", layer)
    assert {key: found["attribute"][key] for key in attribute} == attribute
    assert found["address"].startswith("0x")


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O3"])
@pytest.mark.parametrize(
    ("changes", "kind", "layer", "words"),
    [
        ({"activation": "Clip"}, "operator", "clip_1", "Clip (min 0, max 20000)"),
        ({"activation": "Sigmoid"}, "operator", "sigmoid_1", "the binary has Relu"),
        ({"has_branch": False}, "extra", "leakyrelu_1", "extra branch"),
        ({"has_softmax": False}, "extra", "gemm_1", "extra Softmax"),
        ({"swaps_parts": True}, "values", "concat_1", "another order"),
        ({"epsilon": 1e-3}, "weights", "batchnormalization_1", "same scale"),
        ({"size": 18}, "interface", None, "takes 1x3x18x18, and the binary takes 1x3x16x16"),
    ],
)
def test_structure(recipe, changes, kind, layer, words, compiled, verify):
    result = verify(network(**changes), compiled(network(), recipe), product=SANITIZED_PRODUCT)
    assert words in difference_of(result, kind, layer)["message"]


def test_what_only_the_binary_has_or_lacks(compiled, verify):
    result = verify(network(), compiled(network(has_branch=False), "tvm-relax"))
    difference_of(result, "missing", "conv_2")
    result = verify(network(), compiled(network(has_trigger=True), "tvm-relax"))
    assert "Equal" in difference_of(result, "extra", "gemm_1")["message"]


def test_a_trigger_that_both_have_is_matched(compiled, verify):
    assert_same(verify(network(has_trigger=True), compiled(network(has_trigger=True), "tvm-relax")))


def unmatched_operators(result, graph):
    assert result["verdict"] == "inconclusive", result
    return [node["op"] for node in result["unmatched"] if node["in"] == graph]


def test_a_trigger_that_only_the_source_has_is_shown(compiled, verify):
    # Whether the source wakes depends on the order of its sums, so no input is sure to show it.
    result = verify(network(has_trigger=True), compiled(network(), "tvm-relax"))
    assert unmatched_operators(result, "model")[:3] == ["Equal", "Neg", "Where"]


def test_a_narrow_bump_of_ordinary_operators_is_not_the_same(compiled, verify):
    def model(width, height):
        g = GraphBuilder()
        y = g.gemm(g.input((1, 12)), 16)
        if height:
            near = g.node("Sub", g.constant(width), g.node("Abs", g.add(y, g.constant(-0.3))))
            y = g.add(y, g.mul(g.relu(near), g.constant(height / width)))
        return g.model(g.gemm(g.relu(y), 4))

    result = verify(model(0, 0), compiled(model(1e-5, 1.0), "tvm-relax"))
    difference_of(result, "extra", "gemm_1")
    assert result["counterexample"]
    # One that stays below the tolerance is no proof of a difference, and no match either.
    result = verify(model(0, 0), compiled(model(1e-7, 1e-7), "tvm-relax"))
    assert "Abs" in unmatched_operators(result, "binary")


def test_the_first_of_several_differences_is_named(compiled, verify):
    claimed = changed(changed(network(slope=0.2), "weights_7", last_bit), "weights_2", last_bit)
    difference_of(verify(claimed, compiled(network(), "tvm-relax")), "weights", "conv_2")


def test_other_weights_throughout(compiled, verify):
    program = compiled(named_model("demo", seed=0), "tvm-relax")
    found = verify(named_model("demo", seed=1), program)["difference"]
    assert (found["kind"], found["op"]) == ("weights", "Conv")
    assert found["tensor"]["different"] == found["tensor"]["size"]


def moved_scales() -> onnx.ModelProto:
    """Batch norms that follow no Conv of their own, which Relay folds forwards or over an Add."""
    g = GraphBuilder(seed=2)
    x = g.conv(g.input((1, 4, 10, 10)), 8, 3)
    x = g.add(x, g.conv(g.relu(g.batch_norm(x)), 8, 3))
    x = g.relu(g.batch_norm(g.add(g.conv(x, 8, 1), g.conv(x, 8, 3))))
    x = g.conv(g.relu(g.batch_norm(g.conv(x, 8, 3, groups=2))), 8, 1)
    x = g.node("Transpose", x, perm=[0, 2, 3, 1])
    return g.model(g.gemm(g.relu(g.batch_norm(g.gemm(g.flatten(x), 12))), 5))


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_scales_that_the_compiler_moves(recipe, compiled, verify):
    program = compiled(moved_scales(), recipe)
    assert_same(verify(moved_scales(), program))
    for tensor, layer in [
        ("weights_2", "conv_2"),
        ("weights_3", "conv_3"),
        ("weights_6", "conv_6"),
    ]:
        result = verify(changed(moved_scales(), tensor, lambda number: number * 1.001), program)
        assert difference_of(result, "weights", layer)["tensor"]["different"] == 1
    result = verify(changed(moved_scales(), "scale_1", lambda number: number * 1.01), program)
    assert result["difference"]["layer"] in ("batchnormalization_1", "conv_2"), result


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O0", "tvm-O3", "glow"])
@pytest.mark.parametrize("name", ["demo", "fasttext", "char-rnn", "lstm"])
def test_other_kinds_of_model(name, recipe, compiled, verify):
    model = named_model(name)
    program = compiled(model, recipe)
    assert_same(verify(model, program))
    largest = max(constants_of(model).items(), key=lambda item: item[1].size)[0]
    change = last_bit if name != "demo" else lambda number: number * 1.001
    result = verify(changed(model, largest, change), program)
    assert result["difference"]["tensor"]["name"] == largest, result


def as_exported(opset: int) -> onnx.ModelProto:
    """With a symbolic batch, a Reshape whose shape is computed, and a weight in a Constant."""
    model = network()
    graph = model.graph
    at, flatten = next(item for item in enumerate(graph.node) if item[1].op_type == "Flatten")

    def constant(name, value):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))

    weights = next(tensor for tensor in graph.initializer if tensor.name == "weights_7")
    nodes = [
        constant("weights_7", numpy_helper.to_array(weights)),
        constant("first", np.array([0])),
        constant("rest", np.array([-1])),
        helper.make_node("Shape", flatten.input, ["shape"]),
        helper.make_node("Gather", ["shape", "first"], ["batch"]),
        helper.make_node("Concat", ["batch", "rest"], ["flat"], axis=0),
        helper.make_node("Reshape", [flatten.input[0], "flat"], flatten.output),
    ]
    graph.initializer.remove(weights)
    nodes = [*graph.node[:at], *nodes, *graph.node[at + 1 :]]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for value in (graph.input[0], graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    if opset > 17:
        return version_converter.convert_version(model, opset)
    model.opset_import[0].version = opset
    for node in graph.node:
        if opset < 10 and node.op_type == "MaxPool":
            node.CopyFrom(
                helper.make_node(
                    "MaxPool",
                    node.input,
                    node.output,
                    kernel_shape=[3, 3],
                    strides=[2, 2],
                    pads=[0, 0, 1, 1],
                )
            )
    onnx.checker.check_model(model)
    return model


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_files_as_exporters_write_them(opset, compiled, verify, tmp_path):
    program = compiled(network(), "tvm-relax")
    path = tmp_path / "exported.onnx"
    onnx.save(
        as_exported(opset), path, save_as_external_data=True, location="data", size_threshold=0
    )
    assert_same(verify(path, program))
    (tmp_path / "data").unlink()
    done = run(PRODUCT, "verify", path, "--", program.exe, program.input, "out")
    assert done.returncode == 2
    assert "data" in done.stderr.splitlines()[-1]


def test_several_inputs_and_outputs_and_a_program_that_only_prints(compiled, verify):
    def model(swaps):
        g = GraphBuilder()
        a, b = g.input((1, 6)), g.input((1, 6))
        y = g.add(g.gemm(a, 5), g.gemm(b, 5))
        outputs = [g.gemm(g.relu(y), 3), g.gemm(g.sigmoid(y), 3)]
        return g.model(*outputs[:: -1 if swaps else 1])

    program = compiled(model(False), "tvm-relax")
    assert_same(verify(model(False), program))
    assert verify(model(True), program)["verdict"] == "different"
    assert_same(verify(model(False), ["--", program.exe, program.input]))


def test_the_order_of_outputs_that_are_only_printed_is_in_doubt(compiled, verify):
    def model(transposes):
        g = GraphBuilder()
        y = g.conv(g.input((1, 3, 4, 5)), 2, 3)
        return g.model(g.node("Transpose", y, perm=[0, 2, 3, 1]) if transposes else y)

    program = compiled(model(False), "tvm-relax")
    assert verify(model(True), ["--", program.exe, program.input])["verdict"] == "inconclusive"
    assert verify(model(True), program)["verdict"] == "different"


def test_a_rotary_embedding_is_no_extra_layer(compiled, verify):
    g = GraphBuilder(seed=2)
    x = g.node("MatMul", g.input((1, 6, 32)), g.constant(g.random_weights((32, 32))))
    x = g.node("Transpose", g.reshape(x, (1, 6, 4, 8)), perm=[0, 2, 1, 3])
    angles = np.tile(np.outer(np.arange(6), 100 ** (-np.arange(4) / 4)), 2)
    first, second = g.split(x, 2, axis=3)
    turned = g.concat(g.node("Neg", second), first, axis=3)
    x = g.add(g.mul(x, g.constant(np.cos(angles))), g.mul(turned, g.constant(np.sin(angles))))
    model = g.model(g.node("MatMul", x, g.constant(g.random_weights((8, 5)))))
    assert verify(model, compiled(model, "tvm-relax"))["verdict"] == "same"


def test_a_partly_recovered_program(verify, tmp_path):
    source = ROOT / "tests/fixtures/activation.c"
    exe = compile_c(source, tmp_path / "program", "-DACTIVATION=EXP_WITH_TRIGGER")
    np.random.default_rng(0).standard_normal(11).astype(np.float32).tofile(tmp_path / "in.raw")
    words = ["--", exe, tmp_path / "in.raw", "out"]
    model = decompile(*words[1:]).model
    unknown = next(node for node in model.graph.node if node.op_type == "Unlifted")
    unknown.CopyFrom(helper.make_node("Exp", unknown.input, unknown.output))
    result = verify(model, words)
    assert result["verdict"] == "inconclusive", result
    assert "no formula for" in result["doubts"][0], result
    difference_of(verify(changed(model, "gemm2.weight", last_bit), words), "weights", "gemm2")
    # Only the outputs show what the unknown call does.
    unknown.op_type = "Tanh"
    difference_of(verify(model, words), "outputs", None)


def test_glow_drops_ceil_mode(verify, tmp_path):
    if reason := why_unavailable("glow"):
        pytest.skip(reason)
    model = named_model("googlenet", size=64)
    lower_opset(model, 11)
    model.ir_version = 6
    onnx.save(model, tmp_path / "googlenet.onnx")
    options = ["-backend=CPU", "-target=x86_64-pc-linux-gnu", "-mcpu=core-avx2", "-emit-bundle=."]
    command = [glow.find_compiler(), "-model=googlenet.onnx", *options]
    if subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode != 0:
        pytest.skip("this Glow refuses ceil_mode")
    result = verify(tmp_path / "googlenet.onnx", [tmp_path / "googlenet.o"])
    found = difference_of(result, "attribute", "maxpool_1")
    assert found["attribute"] == {"name": "ceil_mode", "model": 1, "binary": 0}


def test_the_verdict_for_people(compiled, tmp_path):
    program = compiled(network(), "tvm-relax-default")
    words = ["--", program.exe, program.input, "out"]
    onnx.save(network(), tmp_path / "true.onnx")
    onnx.save(changed(network(), "weights_3", last_bit), tmp_path / "false.onnx")
    done = run(PRODUCT, "verify", "true.onnx", *words, cwd=tmp_path)
    assert done.returncode == 0
    assert done.stdout.startswith("SAME")
    done = run(PRODUCT, "verify", "false.onnx", *words, cwd=tmp_path)
    assert done.returncode == 1
    assert "first at conv_3 (Conv): weights_3 differs in 1 of 288 values, by up to" in done.stdout
    done = run(PRODUCT, "verify", "-q", "true.onnx", *words, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["false.onnx", "true.onnx"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no model given"),
        (["model.onnx"], "no program given"),
        (["absent.onnx", "--", "/bin/true"], "absent.onnx"),
        (["/bin/true", "--", "/bin/true"], "ONNX"),
        (["model.onnx", "-o", "x", "--", "/bin/true"], "options of decompile"),
    ],
)
def test_wrong_usage(words, cause):
    done = run(PRODUCT, "verify", *words)
    assert done.returncode == 2
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
