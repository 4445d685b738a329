"""The operators that the importer spells with others, against onnxruntime."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmark.pytorch import TORCH_PYTHON
from helpers import run
from importing import Case, import_all, normal, parsed, run_tool, single
from test_import import compare_with_runtime, damaged


def einsum_cases():
    sizes = {"b": 2, "h": 3, "i": 4, "j": 5, "k": 6, "a": 2}
    equations = """bi,ij->bj  bij,kj->bik  bhik,bhjk->bhij  bihk,hkj->jbi  i,j->ij  i,i->
        bij,bij->bj  ij->j  bii->bi  ij,jk,kb->bi  ja,ij  ij,k->ik  hij,bi->b"""
    for equation in equations.split():
        terms = equation.split("->")[0].split(",")
        yield single(
            "Einsum", *(normal(*map(sizes.get, term)) for term in terms), equation=equation
        )
    yield single("Einsum", normal(2, 1, 3, 4), normal(1, 5, 4, 2), equation="...ij, ...jk -> ...ik")
    yield single("Einsum", normal(3, 2, 4), normal(4), equation="i...j,j")
    yield parsed(
        'y = Einsum<equation="bik,bjk->bij">(x, x1)', x=normal(2, 3, 4), x1=normal(2, 5, 4)
    )


def attention_cases():
    q, k, v = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
    mask = np.arange(15).reshape(3, 5) % 4 > 0
    yield single("Attention", q, k, v, opset=23)
    yield single("Attention", q, k, v, mask, scale=0.2, softcap=2.0, opset=23)
    yield parsed(
        "y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=1>(x, x1, x1)",
        23,
        x=normal(1, 4, 8),
        x1=normal(1, 4, 4),
    )
    tables, places = (normal(9, 2), normal(9, 2)), np.array([[0, 8, 2], [3, 3, 1]])
    for interleaved in (0, 1):
        turns = {"interleaved": interleaved, "rotary_embedding_dim": 4, "opset": 23}
        yield single("RotaryEmbedding", q, *tables, places, **turns)
        yield single("RotaryEmbedding", normal(2, 3, 12), *tables, places, num_heads=2, **turns)
    yield single("RMSNormalization", q, normal(3, 8), axis=2, epsilon=0.1, opset=23)


def indexing_cases():
    x, ids = normal(3, 4, 5), np.array([[[0, -1], [2, 1]]] * 2)
    for axis in range(3):
        yield parsed(f"y = GatherElements<axis={axis}>(x, x1)", x=x, x1=ids)
        yield single("ScatterElements", x, ids, normal(2, 2, 2), axis=axis, reduction="add")
        yield single("CumSum", x, axis, exclusive=axis % 2, reverse=axis // 2)
        yield single("Hardmax", x, axis=axis, opset=11)
    yield parsed("y = GatherND(x, x1)", x=x, x1=ids)
    yield parsed("y = GatherND<batch_dims=1>(x, x1)", x=x[:2], x1=ids)
    yield single("ScatterND", x, [[2, -1], [0, 1]], normal(2, 5))
    yield single("OneHot", np.array([[1, -2, 7]]), 4, np.float32([0.5, 2]), axis=1)
    yield single("TopK", x, [1], axis=1, largest=0, outputs=2)
    yield single("TopK", x, [2], axis=1, largest=0, outputs=2)
    yield single("TopK", x, [2], outputs=2)
    yield single("CumSum", ids, -1)
    for fmod in (0, 1):
        yield single("Mod", ids * 7, [3, -3], fmod=fmod)


def type_cases():
    ids = np.array([-300, -1, 0, 127, 128, 700])
    for narrow in (onnx.TensorProto.UINT8, onnx.TensorProto.INT8):
        text = f"a = Cast<to={narrow}>(x)  y0 = Cast<to=1>(a)  b = CastLike(c, a)  y1 = Equal(a, b)"
        yield parsed(text, 19, x=ids, c=127)
    yield single("BitwiseAnd", ids, 63, opset=18)
    yield parsed(
        "w = DequantizeLinear<axis=0>(q, scale, zero)  y = Mul(x, w)",
        **{"x": normal(3), "q": ids.astype("i1").reshape(2, 3), "scale": normal(2)},
        zero=np.int8([3, -5]),
    )
    yield parsed(
        """a = Cast<to=11>(x)  b = MatMul(a, w)  c = Clip(b, low)  d = Less(c, b)
        e = Where(d, b, c)  f = ReduceMean<axes=[1]>(e)  y0 = Cast<to=1>(f)
        g = Cast<to=2>(d)  y1 = Cast<to=7>(g)  h = Cast<to=11>(x1)
        i = Sqrt(h)  y2 = Cast<to=1>(i)""",
        **{"x": normal(2, 3), "x1": [4, 7], "w": normal(3, 4).astype("f8"), "low": np.float64(0.1)},
    )


def control_cases():
    yield parsed(
        """s = SplitToSequence<axis=1>(x, two)  a = SequenceAt(s, two)
        b = SequenceInsert(s, w, zero)
        y0 = ConcatFromSequence<axis=1>(b)  y1 = Neg(a)  y2 = SequenceLength(b)
        rows = SplitToSequence<keepdims=0>(w)
        y3 = ConcatFromSequence<axis=-1, new_axis=1>(rows)""",
        **{"x": normal(2, 5), "w": normal(2, 3), "two": 2, "zero": 0},
    )
    yield parsed(
        """y0, y1 = Loop(turns, yes, x) <body = b (int64 i, bool c, float[2,3] h) =>
            (bool more, float[2,3] next, float[2,3] seen) {
            k = Constant<value=float[1]{0.5}>()  m = MatMul(h, w)  n = Cast<to=1>(i)
            next = Sum(m, k, n)  seen = Tanh(next)  more = Less(i, two) }>""",
        **{"x": normal(2, 3), "w": normal(3, 3), "turns": 9, "yes": True, "two": 2},
    )
    yield parsed(
        """y0, y1 = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1],
            scan_input_directions=[1], scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[2] h, float[2] e) => (float[2] next, float[2] seen) {
            a = Add(h, e)  next = Tanh(a)  seen = Neg(next) }>""",
        x=normal(2, 4),
        start=normal(2),
    )
    header = '<domain: "local", overload: "{}", opset_import: ["": 17]> F (p) => (q)'
    first, second = header.format("one") + "{ q = Neg(p) }", header.format("two") + "{ q = Exp(p) }"
    case = parsed(
        "a = local.F:one(x)  y = local.F:two(a)",
        functions=first + second,
        x=normal(3),
    )
    case.model.ir_version = 10
    yield case


FAMILIES = [einsum_cases, attention_cases, indexing_cases, type_cases, control_cases]


@pytest.mark.parametrize("family", FAMILIES)
def test_equals_onnxruntime(tmp_path, family):
    compare_with_runtime(tmp_path, [*family()])


def test_what_pytorch_exports(tmp_path):
    done = run(TORCH_PYTHON, Path(__file__).with_name("torch_exports.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    cases = []
    for path in sorted(tmp_path.glob("*.onnx")):
        name, _, shape = path.stem.split(".")
        x = np.fromfile(tmp_path / f"{name}.raw", "i8" if name == "decoder" else "f4")
        cases.append(Case(onnx.load(path), {"x": x.reshape([*map(int, shape.split("x"))])}))
    assert len(cases) == 14
    compare_with_runtime(tmp_path, cases)


def test_what_cannot_be_spelt_is_refused(tmp_path):
    x = normal(2, 3)
    endless = """y = Loop("", yes, x) <body = b (i, c, h) => (more, next) {
        more = Identity(c)  next = Identity(h) }>"""
    cases = {
        "does not suit its input's rank": single("Einsum", x, equation="ijk->i"),
        "differ in length": single("Einsum", x, x, equation="ij,jk->ik"),
        "is in no term": single("Einsum", x, equation="ij->k"),
        "index 3 is out of range": single("GatherElements", x, [[3]], axis=1),
        "depends on the model's input": parsed("y = ScatterND(x, x1, x)", x=x, x1=[[0], [1]]),
        "type 8 is not supported": single("Cast", x, to=onnx.TensorProto.STRING),
        "input 1 is a sequence": parsed("s = SequenceConstruct(x)  y = Relu(s)", x=x),
        "too many operations": parsed(endless, x=x, yes=True),
    }
    for words, imported in zip(cases, import_all(tmp_path, [*cases.values()]), strict=True):
        assert words in (imported.refusal or "")


def test_damaged_files_never_crash(tmp_path):
    rng = random.Random(0)
    families = [[*family()] for family in FAMILIES]
    cases = [Case(damaged(rng.choice(rng.choice(families)).model, rng)) for _ in range(1000)]
    for folder in run_tool(tmp_path, cases):
        assert b"\nfailure\t" not in b"\n" + (folder / "result").read_bytes(), folder
