"""The ONNX importer against onnxruntime, ONNX's own test cases, and bad files."""

import importlib
import itertools
import random
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, version_converter
from onnx.backend.test.case import node as node_cases

from helpers import OPERATORS
from importing import (
    Case,
    assert_results,
    describe,
    import_all,
    normal,
    parsed,
    run_tool,
    runtime_results,
    single,
)
from models import named_model, random_inputs

LARGEST, SMALLEST = 2**63 - 1, -(2**63)


def floats(*numbers):
    return np.array(numbers, np.float32)


def compare_with_runtime(folder, cases):
    results = import_all(folder, cases)
    for number, (case, imported) in enumerate(zip(cases, results, strict=True)):
        label = f"{folder}/{number}: {imported.refusal}"
        assert_results(imported, runtime_results(case), label)
    return results


# ONNX's own cases

BACKEND_MODULES = {
    "elementwise": """abs add and_ ceil div equal erf exp floor greater greater_or_equal less
        less_or_equal log max mean min mod mul neg not_ or_ pow reciprocal round sign sqrt sub sum
        where xor identity dropout sin cos asin acos atan isnan isinf tan sinh cosh
        asinh acosh atanh""",
    "activations": """celu clip elu gelu hardsigmoid hardswish leakyrelu logsoftmax mish prelu relu
        selu sigmoid softmax softplus softsign swish tanh thresholdedrelu""",
    "layouts": """concat constant constantofshape depthtospace expand flatten gather pad rangeop
        reshape shape size slice spacetodepth split squeeze tile transpose trilu unsqueeze""",
    "reductions": """reduce_log_sum reduce_log_sum_exp reducel1 reducel2 reducemax reducemean
        reducemin reduceprod reducesum reducesumsquare argmax argmin""",
    "layers": """batch_normalization conv convtranspose gemm globalaveragepool globalmaxpool
        groupnormalization gru instance_normalization layernormalization lpnormalization lrn lstm
        matmul rnn resize upsample averagepool maxpool lppool""",
    "transformers": "attention rotaryembedding rmsnormalization einsum",
    "indexing": """gatherelements gathernd scatterelements scatternd onehot hardmax cumsum cumprod
        eyelike center_crop_pad shrink meanvariancenormalization swiglu geglu""",
}
# The first input that must be a constant.
FIRST_PARAMETER = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Dropout", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split"), 1),
    **dict.fromkeys(("Squeeze", "Tile", "Trilu", "Unsqueeze", "Upsample", "LSTM", "Reduce"), 1),
    **dict.fromkeys(("ScatterElements", "ScatterND", "OneHot", "CumSum", "CumProd"), 1),
    "CenterCropPad": 1,
}
UNSUPPORTED_CASES = (
    "training|antialias|tf_crop_and_resize|with_argmax|constant_pad_negative_pads|range_.*_expanded"
    "|expanded_ver29|gemm_linear_empty|scatter.*_mean"
)
# Here onnxruntime, which we follow, differs from what ONNX expects.
DISPUTED_CASES = (
    "downsample_scales_.*_align_corners|averagepool_2d_ceil_last_window"
    "|count_include_pad_is_1_ceil_mode_is_True"
)
GRAPH_TYPES = [*map(np.dtype, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"])]


def backend_cases(modules):
    for name in modules.split():
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module(f"{node_cases.__name__}.{name}")
    yield from node_cases._NodeTestCases
    node_cases._NodeTestCases.clear()


def with_constants(model, arrays, first):
    """Inputs from number `first` on become initializers, as do those that a graph cannot take."""
    copy, feed = onnx.ModelProto(), {}
    copy.CopyFrom(model)
    for number, (value, array) in enumerate(zip(model.graph.input, arrays, strict=True)):
        if number < first and array.size and array.dtype in GRAPH_TYPES:
            feed[value.name] = array
        else:
            copy.graph.initializer.append(numpy_helper.from_array(array, value.name))
    return Case(copy, feed)


@pytest.mark.parametrize("family", BACKEND_MODULES)
def test_backend_cases(tmp_path, family):
    cases, expectations = [], []
    for test in backend_cases(BACKEND_MODULES[family]):
        inputs, outputs = test.data_sets[0]
        if not all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs)):
            continue
        inputs, outputs = [*map(np.asarray, inputs)], [*map(np.asarray, outputs)]
        if not all(y.size and y.dtype in GRAPH_TYPES for y in outputs):
            continue
        if any(x.dtype.kind in "OU" for x in inputs) or re.search(DISPUTED_CASES, test.name):
            continue
        op = re.sub("^Reduce.*", "Reduce", test.model.graph.node[0].op_type)
        first = 1 if "expanded" in test.name else FIRST_PARAMETER.get(op, len(inputs))
        for variant in {first, 0}:
            cases.append(with_constants(test.model, inputs, variant))
            expectations.append((f"{test.name}/{variant}", outputs))
    assert len(cases) > 100
    for imported, (name, outputs) in zip(import_all(tmp_path, cases), expectations, strict=True):
        if not (imported.refusal and re.search(UNSUPPORTED_CASES, name)):
            assert_results(imported, outputs, f"{name}: {imported.refusal}")


# Whole models


@pytest.mark.parametrize("name", ["demo", "residual", "char-rnn", "lstm", "shufflenet-v2"])
def test_named_model(tmp_path, name):
    model = named_model(name, size=32 if name == "shufflenet-v2" else None)
    (imported,) = compare_with_runtime(tmp_path, [Case(model, random_inputs(model))])
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    kept = [(key, array) for key, array in imported.constants if key in weights]
    assert kept
    for key, array in kept:
        assert np.isin(array, weights[key]).all(), key


def test_every_opset(tmp_path):
    old = parsed(
        """a = Pad<pads=[0,0,1,2,0,0,2,1], value=0.5>(x)
        b = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(a, w)
        c = BatchNormalization(b, v, v, v, v)
        d = Clip<min=-1.0, max=2.0>(c)
        e = Slice<starts=[1], ends=[100], axes=[3]>(d)
        f, g = Split<axis=1, split=[1,3]>(e)
        h = ReduceSum<axes=[1]>(g)
        i = ReduceMean<axes=[1]>(g)
        j = Sum(f, h, i)
        k = Squeeze<axes=[1]>(j)
        l = Unsqueeze<axes=[3]>(k)
        m = Dropout<ratio=0.3>(l)
        z = Softmax<axis=1>(m)""",
        9,
        x=normal(2, 3, 7, 8),
        w=normal(4, 3, 2, 3),
        v=floats(1, 2, 3, 4),
    )
    old.model.graph.output.append(describe("z", normal(2, 5, 5, 1)))
    models = [version_converter.convert_version(old.model, opset) for opset in range(9, 23)]
    compare_with_runtime(tmp_path, [Case(model, old.feed) for model in models])


# What ONNX's cases leave out


def pool_cases():
    x = normal(1, 2, 4, 7)
    for kernel, stride, pad, dilation in itertools.product((1, 2, 3), (1, 2, 3), (0, 1), (1, 2)):
        if pad >= kernel or (kernel - 1) * dilation + 1 >= 4 + 2 * pad + stride:
            continue
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        window |= {"dilations": [dilation] * 2, "ceil_mode": 1, "opset": 22}
        yield single("MaxPool", x, **window)
        yield single("AveragePool", x, **window)
        yield single("AveragePool", x, count_include_pad=1, **window)


def convolution_cases():
    x, weights = normal(1, 4, 5, 6), normal(4, 2, 3, 4)
    for auto_pad, stride in itertools.product(("VALID", "SAME_UPPER", "SAME_LOWER"), (1, 2, 3)):
        window = {"auto_pad": auto_pad, "strides": [stride, 2]}
        yield single("Conv", x, weights, normal(4), group=2, **window)
        yield single("ConvTranspose", x, weights, None, group=2, **window)
        yield single("AveragePool", x, kernel_shape=[3, 2], **window)
    yield single("ConvTranspose", x, weights, strides=[2, 2], output_shape=[10, 11])
    yield single("ConvTranspose", x, normal(4, 1, 1, 1), strides=[2, 2], auto_pad="SAME_UPPER")


def resize_cases():
    x = normal(1, 2, 4, 6)
    grids = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    for mode, scales in itertools.product(
        ("nearest", "linear", "cubic"), (floats(1, 1, 2, 1.5), floats(1, 1, 0.3, 1.7))
    ):
        for grid in grids:
            yield single("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=grid)
        if mode != "cubic":
            yield single("Resize", x, scales, mode=mode, opset=10)
    for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
        for grid in [*grids, "tf_half_pixel_for_nn"]:
            modes = {"nearest_mode": rounding, "coordinate_transformation_mode": grid}
            yield single("Resize", x, floats(), floats(), [1, 2, 8, 3], opset=11, **modes)
    yield single("Resize", x, floats(1, 1, 0.75, 0.5), opset=10)
    yield single("Upsample", x, floats(1, 1, 2, 2.5), mode="linear", opset=9)
    yield single("Upsample", x, scales=[1.0, 1.0, 3.0, 1.4], opset=7)


def move_cases():
    x = normal(3, 4, 5)
    for mode in ("constant", "edge", "reflect"):
        yield single("Pad", x, [2, -1, -1, 1], None, [-1, 1], mode=mode, opset=18)
    yield single("Slice", x, [LARGEST, -2], [SMALLEST, LARGEST], [-1, 0], [-2, LARGEST])
    yield single("Split", normal(2, 39), axis=-1, num_outputs=20, outputs=20, opset=18)
    yield single("Reshape", x, [0, -1, 2])
    yield single("Squeeze", normal(1, 3, 1))
    yield single("Tile", x, [2, 1, 3])
    for axis, op in itertools.product((0, 1, -1), ("Softmax", "LogSoftmax")):
        yield single(op, x, axis=axis, opset=11)
    yield single("Softmax", normal(2, 5, 1, 1), opset=9)
    yield single("GroupNormalization", x, normal(4), normal(4), num_groups=2, opset=21)


def recurrent_cases():
    x = normal(3, 2, 4)
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
            weights = [normal(count, gates * 5, 4), normal(count, gates * 5, 5)]
            states = [normal(count, 2, 5) for _ in range(1 + (op == "LSTM"))]
            rest = [normal(count, gates * 10), np.int32([3, 3]), *states]
            layer = {"direction": direction, "hidden_size": 5, "outputs": 1 + len(states)}
            yield single(op, x, *weights, **layer)
            yield single(op, x, *weights, *rest, clip=0.8, **layer)
        if op == "GRU":
            yield single(op, x, *weights, *rest, linear_before_reset=1, **layer)
            yield single(op, x, *weights, rest[0], linear_before_reset=1, **layer)
    yield single("LSTM", x, *weights, *rest, normal(2, 15), input_forget=1, **layer)
    layer |= {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4, 0.6]}
    yield single("LSTM", x, *weights, activations=["HardSigmoid", "Tanh", "Relu"] * 2, **layer)


def folding_cases():
    yield parsed(
        """s = Shape(x)  n = Gather(s, zero)  u = Unsqueeze(n, zeros)
        none = Slice(s, ones, ones)  t = Concat<axis=0>(u, none, minus)  y0 = Reshape(x, t)
        r = Range(zero, n, one)  f = Cast<to=1>(r)  h = Div(f, two)  g = Floor(h)
        y1 = Cast<to=7>(g)  y2 = ReduceProd(s)  y3 = Size(none)  y4 = ReduceProd(none)
        k = Shape(t)  o = ConstantOfShape<value=int64[1]{1}>(k)  e = Equal(t, minus)
        w = Where(e, o, t)  y5 = Expand(two, w)
        cut = Slice(x, ones, ones)  y6 = Concat<axis=0>(cut, x)""",
        x=normal(3, 4, 2),
        **{"zero": 0, "one": 1, "zeros": [0], "ones": [1], "minus": [-1], "two": np.float32(2)},
    )
    yield parsed(
        """y0 = Sub(big, b)  y1 = Div(big, b)  y2 = Mod(big, b)  y3 = Equal(big, near)
        y4 = Max(big, near)  y5 = Pad(big, pads, most)  y6 = Clip(big, most)""",
        **{"big": [LARGEST - 9, 2**53 + 1], "near": [LARGEST - 8, 2**53], "b": [7, -3]},
        **{"pads": [1, 1], "most": 2**60 + 1},
    )
    yield parsed(
        """a = Constant<value_float=1.5>()  b = Constant<value_floats=[1.0, 2.0]>()
        c = Constant<value_int=2>()  d = Constant<value_ints=[2, 1]>()
        e = Constant<value=float[2]{3.0, 4.0}>()
        f = Sum(x, a, b, e)  y0 = Reshape(f, d)  y1 = Mul(c, d)""",
        x=normal(2),
    )
    numbers = floats(0, -1e-7, 3e-5, 0.1, 2049, 2051, -65519)
    for to in (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE, TensorProto.BOOL):
        text = f"a = Cast<to={to}>(c)  b = Cast<to=1>(a)  d = Div(b, e)  y = Log(d)"
        yield parsed(text, c=numbers, e=numbers + np.float32(1e-12))
    yield parsed("a = Mul(c, d)  b = Floor(a)  y = Cast<to=7>(b)", c=[10.0], d=[0.8999999999])
    yield parsed(
        "a = Gather(table, x)  y = Cast<to=1>(a)", x=[2, 0], table=normal(3, 4).astype(np.float16)
    )
    for dtype in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"):
        array = np.array([0, 1, -100, 77]).astype(dtype)
        raw, typed = (parsed("y = CastLike(c, x)", x=normal(1), c=array) for _ in range(2))
        tensor = typed.model.graph.initializer[0]
        tensor.CopyFrom(helper.make_tensor("c", tensor.data_type, [4], array))
        yield from (raw, typed)


def nesting_cases():
    for length in (2, 3):
        yield parsed(
            """n = Size(x)  test = Equal(n, two)  r = Relu(x)
            y = If(test) <
                then_branch = t () => (float[N] a) { a = Mul(r, w) },
                else_branch = e () => (float[N] b) <float[1] k = {2.0}> { b = Sub(x, k) }>""",
            x=normal(length),
            w=normal(1),
            two=2,
        )
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    yield parsed(
        "a = local.Outer<slope=0.3>(x, w)  y0 = local.Outer<slope=0.1>(a, w)  y1 = local.Leak(x)",
        functions=f"""
        {header} Leak <slope: float = 0.7> (p) => (q) {{ q = LeakyRelu<alpha: float = @slope>(p) }}
        {header} Outer <slope> (p, w) => (q) {{
            k = Constant<value=float[1]{{2.0}}>()  m = MatMul(p, w)  s = Sub(m, k)
            q = local.Leak<slope: float = @slope>(s) }}""",
        x=normal(4, 3),
        w=normal(3, 3),
    )


FAMILIES = [
    pool_cases,
    convolution_cases,
    resize_cases,
    move_cases,
    recurrent_cases,
    folding_cases,
    nesting_cases,
]


@pytest.mark.parametrize("family", FAMILIES)
def test_equals_onnxruntime(tmp_path, family):
    compare_with_runtime(tmp_path, [*family()])


def test_sparse_constants(tmp_path):
    values = numpy_helper.from_array(floats(5, 7), "c")
    flat, rows = (numpy_helper.from_array(np.array(x)) for x in ([1, 5], [[0, 1], [1, 2]]))
    case = parsed("y = Sum(x, c, d)", x=np.zeros((2, 3), np.float32))
    graph = case.model.graph
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, flat, [2, 3]))
    sparse = helper.make_sparse_tensor(values, rows, [2, 3])
    graph.node.insert(0, helper.make_node("Constant", [], ["d"], sparse_value=sparse))
    assert_results(*import_all(tmp_path, [case]), [floats([0, 10, 0], [0, 0, 14])])


def test_every_operator_of_the_graph_is_known(tmp_path):
    results = import_all(tmp_path, [single(op, normal(1, 2, 3)) for op in OPERATORS])
    unknown = {
        op
        for op, imported in zip(OPERATORS, results, strict=True)
        if "this operator" in (imported.refusal or "")
    }
    assert unknown == {"SumPool"}


# What the graph keeps of the file


def test_weights_keep_their_bits_and_names(tmp_path):
    name = "encoder.layer." * 10 + "weight"
    a, b, bias, c = normal(3, 4), normal(20), normal(1, 5), normal(5, 2)
    case = parsed(
        """p = MatMul(x, a)  q = Flatten<axis=2>(p)
        i = Identity(b)  r = Reshape(i, dims)  t = Transpose(r)  k = Cast<to=1>(t)
        g = Gemm<beta=0.3>(q, k, bias)  y0 = Gemm<alpha=0.7>(g, c, two)
        product = Mul(two, two)  y1 = Add(y0, product)  y2 = MatMul(x, a)""",
        **{"x": normal(2, 6, 3), "a": a, "b": b, "bias": bias, "c": c},
        **{"dims": [5, 4], "two": floats(2, 3)},
    )
    graph = case.model.graph
    graph.initializer[0].name = graph.node[0].input[1] = graph.node[-1].input[1] = name
    (imported,) = compare_with_runtime(tmp_path, [case])
    expected = {name: a.T, "b": b.reshape(5, 4), "bias": bias[0], "c": c.T}
    expected |= {"two": floats(2, 3), "product": floats(4, 9)}
    assert len(imported.constants) == len(expected)
    for key, array in imported.constants:
        np.testing.assert_array_equal(array, expected[key], strict=True)
    assert [" ".join(node[:4]).strip() for node in imported.facts["node"]] == [
        *("Reshape 0 1", "Gemm 0 2", "p Reshape 0 1", "q Flatten 1 1"),
        *("Mul 6 2", "g Gemm 6 3", "Gemm 7 2", "Mul 7 2", "y0 Add 7 2", "y1 Add 9 2"),
        *("Reshape 10 1", "Gemm 10 2", "y2 Reshape 10 1"),
    ]


def test_recurrent_weights_stay_apart(tmp_path):
    weights, recurrence, bias = normal(1, 8, 3), normal(1, 8, 2), normal(1, 16)
    case = single("LSTM", normal(3, 1, 3), weights, recurrence, bias, hidden_size=2)
    (imported,) = compare_with_runtime(tmp_path, [case])
    assert {(key, array.tobytes()) for key, array in imported.constants if key != "y0"} == {
        ("c0", weights.tobytes()),
        ("c1", recurrence.tobytes()),
        ("c2", bias[0, :8].tobytes()),
        ("c2", bias[0, 8:].tobytes()),
    }


def test_layers_stay_single_nodes(tmp_path):
    case = parsed(
        """a = BatchNormalization(x, v, v, v, v)
        b = AveragePool<kernel_shape=[2,2], ceil_mode=1, count_include_pad=1>(a)
        y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(b, , s)""",
        **{"x": normal(1, 2, 4, 4), "v": floats(1, 2), "s": floats(1, 1, 2, 2)},
    )
    (imported,) = compare_with_runtime(tmp_path, [case])
    assert imported.ops == ["BatchNormalization", "AveragePool", "Resize"]
    assert imported.facts["node"][1][-2:] == ["1", "1"]


def test_ports_and_nodes_are_as_declared(tmp_path):
    case = parsed("[first] a = Gather(w, x)  y = Relu(a)", x=np.int32([[1, 0]]), w=normal(2, 3))
    graph = case.model.graph
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    graph.input.insert(0, describe("w", normal(2, 3)))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, ["batch", -1, 3]))
    (imported,) = compare_with_runtime(tmp_path, [case])
    assert imported.facts["input"] == [["x", "6", "0x2"]]
    assert imported.facts["output"] == [["y", "1", "0x0x3"]]
    assert imported.facts["source"] == [["first", "Gather"], ["y", "Relu"]]


def test_nodes_inside_functions_keep_their_names_and_types(tmp_path):
    block = """<domain: "local", opset_import: ["": 17]> Block (p) => (q) {
        [scale] s = Reciprocal(p)  q = Relu(s) }"""
    case = parsed("[one] a = local.Block(x)  y = Neg(a)", functions=block, x=normal(3))
    (imported,) = compare_with_runtime(tmp_path, [case])
    assert [imported.facts["source"][int(node[2])] for node in imported.facts["node"]] == [
        ["one/scale", "Reciprocal"],
        ["one/q", "Relu"],
        ["y", "Neg"],
    ]


def test_what_no_output_needs_is_ignored(tmp_path):
    x = normal(1, 1, 4)
    case = parsed(
        """a = NonZero(x)  b = Reshape(x, nowhere)  c = other.Thing(words)  s = DFT(x)  t = Neg(s)
        p, indices = MaxPool<kernel_shape=[1]>(x)
        y = If(no) <then_branch = g () => (float[] u) { u = Cos(t) },
                    else_branch = h () => (float[] v) { v = Identity(p) }>""",
        **{"x": x, "no": False, "words": np.array(["words"])},
    )
    assert_results(*import_all(tmp_path, [case]), [x])


# External data and bad files


def external(files=None, **entries):
    case = parsed("y = Add(x, w)", x=floats(1, 2), w=floats(0, 0))
    tensor = case.model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    case.files = files or {"w.bin": bytes(8)}
    return case


def test_external_data(tmp_path):
    files = {"in..side/w.bin": floats(10, 20, 30, 40).tobytes()}
    cases = [
        external(files, location="in..side/w.bin", **x) for x in ({}, {"offset": 4, "length": 8})
    ]
    whole, part = import_all(tmp_path, cases)
    assert_results(whole, [floats(11, 22)])
    assert_results(part, [floats(21, 32)])


def edited(case, edit):
    edit(case.model)
    return case


def nested_graphs(depth):
    """As bytes, since protobuf's own library refuses to go so deep."""
    content = b""
    for number in (6, 5, 1) * depth + (7,):
        size = bytes(len(content) >> shift & 127 | 128 for shift in (0, 7, 14)) + b"\0"
        content = bytes([number << 3 | 2]) + size + content
    return content


def bad_cases(folder: Path):
    x, image = normal(2, 3), normal(1, 1, 4, 4)
    good = single("Add", x, x).model.SerializeToString()
    yield "it is empty", Case(b"")
    yield "not an ONNX model", Case(b"\x7fELF\2\1\1" + bytes(100))
    yield "Git LFS pointer", Case(b"version https://git-lfs.github.com/spec/v1\n")
    yield "truncated", Case(good[: len(good) // 2])
    yield "has no graph", Case(good[:2])
    yield "occurs twice", Case(good + good)
    yield "nested too deeply", Case(nested_graphs(5000))
    yield "no outputs", parsed("a = Relu(x)", x=x)
    yield "no version", edited(single("Relu", x), lambda m: m.ClearField("opset_import"))
    yield "input 'x' has the unsupported type 14", single("Relu", np.complex64([1]))
    yield "declared as 2x3, and cannot be 3x2", Case(good, {"x": x.T})
    yield "^DFT node 'wave': this operator", parsed("[wave] a = DFT(x)  y = Relu(a)", x=x)
    yield r"^DFT node 'two\?lines'", single("DFT", x, name="two\nlines")
    yield "operators of 'com.microsoft'", single("Gelu", x, domain="com.microsoft")
    yield "only its first output", single("MaxPool", image, kernel_shape=[2, 2], outputs=2)
    yield "'a' is not an input", parsed("y = Relu(a)  a = Relu(y)")
    yield "defined twice", parsed("a = Relu(x)  a = Neg(x)  y = Relu(a)", x=x)
    yield "attribute 'axis' is not supported", single("Add", x, x, axis=0, opset=6)
    yield "attribute 'axis' has the wrong type", single("Softmax", x, axis=1.0)
    yield "axis 2 is out of range", single("Softmax", x, axis=2)
    yield "input 2 is missing", single("Add", x)
    yield "too many inputs", single("Relu", x, x)
    yield "mix the types", single("Add", x, [1])
    yield "^Conv node 'y0': .*do not suit", single("Conv", image, normal(1, 2, 1, 1))
    yield "index 3 is out of range", single("Gather", x, [3])
    yield "depends on the model's input", parsed("y = Reshape(x, x1)", x=x, x1=[6])
    yield "divided by zero", parsed("y = Div(a, b)", a=1, b=0)
    yield "invalid or too large", single("Expand", x, [LARGEST, 1, 1])
    yield "constants .* too large", parsed("y = ConstantOfShape(s)", s=[2**30])
    yield (
        "amount of data",
        edited(single("Add", x, x), lambda m: m.graph.initializer[0].dims.append(9)),
    )
    again = '<domain: "local", opset_import: ["local": 1]> F (p) => (q) { q = local.F(p) }'
    yield "nested too deeply", parsed("y = local.F(x)", functions=again, x=x)
    yield "gone.bin: No such file", external(location="gone.bin")
    yield "w.bin is too short", external(location="w.bin", offset=1)
    yield "length does not suit", external(location="w.bin", length=4)
    yield "not a count of bytes", external(location="w.bin", offset=-1)
    yield "no location", external()
    yield "not a regular file", external(location=".")
    (folder / "outside.bin").write_bytes(bytes(8))
    for location in (folder / "outside.bin", "../outside.bin", ".//../outside.bin"):
        yield "outside the model's folder", external(location=location)


def test_bad_files_are_refused(tmp_path):
    patterns, cases = zip(*bad_cases(tmp_path), strict=True)
    for pattern, imported in zip(patterns, import_all(tmp_path, cases), strict=True):
        assert re.search(pattern, imported.refusal or ""), (pattern, imported.refusal)


def damaged(model, rng):
    """The model's bytes, with a byte, an attribute, a small constant or an input changed."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    number = rng.choice([0, 1, 2, 3, 9, -1, -2, -9, 2**31 - 1, 2**31, 2**40, LARGEST, SMALLEST])
    node, choice = rng.choice(copy.graph.node), rng.randrange(5)
    tensor = rng.choice(copy.graph.initializer or [TensorProto()])
    if choice == 0 and node.attribute:
        attribute = rng.choice(node.attribute)
        attribute.i = number
        attribute.ints[rng.randrange(4) : rng.randrange(5)] = [number]
    elif choice == 1 and tensor.data_type == TensorProto.INT64:
        array = numpy_helper.to_array(tensor).copy()
        array.flat[rng.randrange(array.size)] = number
        tensor.raw_data = array.tobytes()
    elif choice == 2 and tensor.name:
        shape = [rng.randrange(4) for _ in range(rng.randrange(5))]
        tensor.CopyFrom(numpy_helper.from_array(normal(*shape), tensor.name))
    elif choice == 3 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(["", "x", tensor.name])
    else:
        content = bytearray(copy.SerializeToString())
        content[rng.randrange(len(content))] = rng.randrange(256)
        return bytes(content)
    return copy.SerializeToString()


def test_damaged_files_never_crash(tmp_path):
    rng = random.Random(0)
    families = [[*family()] for family in FAMILIES]
    cases = [Case(damaged(rng.choice(rng.choice(families)).model, rng)) for _ in range(1000)]
    for folder in run_tool(tmp_path, cases):
        assert b"\nfailure\t" not in b"\n" + (folder / "result").read_bytes(), folder
