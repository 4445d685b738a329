"""Transformers come back with the source's products, normalisations and softmaxes."""

import numpy as np
import onnx
import pytest

from helpers import LONG, assert_equal_on, assert_verified, decompile, op_counts
from models import GraphBuilder, named_model, random_inputs, transformers

RECIPES = ["tvm-relax", "tvm-relax-default", "iree", "c-gcc", "c-clang"]
# "A man is eating food." and "The quick brown fox jumps over the lazy dog.", by BERT's vocabulary.
SENTENCES = [
    [101, 1037, 2158, 2003, 5983, 2833, 1012, 102],
    [101, 1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899, 1012, 102],
]


def census(model):
    counts = op_counts(model)
    names = ("Conv", "LayerNormalization", "Softmax", "Erf", "Tanh", "Sigmoid", "Where")
    return {"products": counts["MatMul"] + counts["Gemm"], **{name: counts[name] for name in names}}


@pytest.mark.parametrize("name", ["vit", "gpt", pytest.param("gated-decoder", marks=LONG)])
@pytest.mark.parametrize("recipe", RECIPES)
def test_small_transformer(name, recipe, compiled):
    program = compiled(named_model(name), recipe)
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    expected = census(program.source)
    if (name, recipe) == ("vit", "c-clang"):
        # Query, key and value are inlined side by side, and so are one product in each block.
        expected["products"] -= 2 * op_counts(result.model)["Split"]
    assert census(result.model) == expected
    assert len(result.model.graph.node) <= 1.3 * len(program.source.graph.node)
    for seed in range(1000, 1005):
        feed = list(random_inputs(program.source, seed).values())
        assert_equal_on(feed, result.model, program.exe)


def rotary_attention():
    tokens, heads, size = 20, 4, 8
    g = GraphBuilder(seed=3)
    x = g.input((1, tokens, heads * size))
    angles = np.tile(np.outer(np.arange(tokens), 1e-4 ** (np.arange(0, size, 2) / size)), 2)

    def turned_heads():
        y = g.reshape(transformers.linear(g, x, heads * size), (1, tokens, heads, size))
        y = g.node("Transpose", y, perm=[0, 2, 1, 3])
        low, high = g.split(y, 2, axis=3)
        swapped = g.node("Concat", g.node("Neg", high), low, axis=3)
        return g.add(
            g.mul(y, g.constant(np.cos(angles))), g.mul(swapped, g.constant(np.sin(angles)))
        )

    keys = g.node("Transpose", turned_heads(), perm=[0, 1, 3, 2])
    return g.model(g.softmax(g.node("MatMul", turned_heads(), keys)))


@pytest.mark.parametrize("recipe", ["tvm-relax", "iree"])
def test_a_rotary_embedding_is_elementwise(recipe, compiled):
    program = compiled(rotary_attention(), recipe)
    result = decompile(program.exe, program.input, "out", options=["--input-shape", "1x20x32"])
    assert_verified(result)
    assert census(result.model) == census(program.source)
    assert not op_counts(result.model).keys() & {"ReduceSum", "Gather"}
    assert_equal_on(list(random_inputs(program.source, 7).values()), result.model, program.exe)


@pytest.mark.parametrize("recipe", ["tvm-relax", pytest.param("c-gcc", marks=LONG)])
def test_minilm_embeds_padded_sentences(recipe, compiled):
    try:
        source = transformers.minilm(tokens=16)
    except OSError as error:
        pytest.skip(str(error))
    program = compiled(source, recipe)
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    counts = op_counts(result.model)
    assert counts["MatMul"] + counts["Gemm"] == op_counts(source)["MatMul"] == 48
    assert (counts["LayerNormalization"], counts["Softmax"], counts["Conv"]) == (13, 6, 0)
    for tokens in SENTENCES:
        ids = np.array([tokens + [0] * (16 - len(tokens))])
        assert_equal_on([ids, np.sign(ids), 0 * ids], result.model, program.exe)


def shifted_windows():
    """Attention within the four 3x3 windows of a map that has been rolled by one."""
    g = GraphBuilder(seed=2)
    x = transformers.layer_norm(g, g.input((1, 6, 6, 16)))
    for axis in (1, 2):
        first, rest = g.node_with_outputs("Split", 2, x, g.constant([1, 5]), axis=axis)
        x = g.concat(rest, first, axis=axis)
    x = g.node("Transpose", g.reshape(x, (2, 3, 2, 3, 16)), perm=[0, 2, 1, 3, 4])
    return g.model(transformers.attention(g, g.reshape(x, (4, 9, 16)), 2))


def test_shifted_windows_take_few_nodes(compiled):
    program = compiled(shifted_windows(), "tvm-relax")
    result = decompile(program.exe, program.input, "out", options=["--input-shape", "1x6x6x16"])
    assert_verified(result)
    assert census(result.model) == census(program.source)
    assert len(result.model.graph.node) <= 1.3 * len(program.source.graph.node)
    assert_equal_on(list(random_inputs(program.source, 7).values()), result.model, program.exe)


def test_tokens_from_convolutions_go_through_matrix_products(compiled):
    g = GraphBuilder(seed=2)
    x = g.node("Conv", g.input((1, 10, 20)), g.constant(g.random_weights((32, 10, 3))))
    x = transformers.layer_norm(g, g.node("Transpose", g.relu(x), perm=[0, 2, 1]))
    program = compiled(g.model(transformers.attention(g, x, 2)), "c-gcc")
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    assert census(result.model) == census(program.source)


def weighted_by_mask(*, is_narrowed=False):
    g = GraphBuilder(seed=1)
    mask = g.input((1, 24), "mask", dtype=np.int64)
    if is_narrowed:
        mask = g.node("Cast", mask, to=onnx.TensorProto.INT32)
    return g.model(g.gemm(g.node("Cast", mask, to=onnx.TensorProto.FLOAT), 5))


@pytest.mark.parametrize("recipe", ["tvm-relax-avx512", "c-clang-avx512"])
def test_a_vector_of_integers_becomes_floats(recipe, compiled):
    program = compiled(weighted_by_mask(), recipe)
    (np.arange(24) < 17).astype(np.int64).tofile(program.input)
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    assert_equal_on([np.arange(-12, 12).reshape(1, 24) << 31], result.model, program.exe)


def test_the_upper_halves_that_a_program_drops_are_dropped(compiled):
    program = compiled(weighted_by_mask(is_narrowed=True), "c-gcc")
    result = decompile(program.exe, program.input, "out", options=["--input-shape", "1x24"])
    assert_verified(result)
    assert_equal_on([np.arange(24).reshape(1, 24) + 2**32], result.model, program.exe)


@pytest.mark.parametrize("name", ["Exp", "Tanh", "Erf", "Sigmoid"])
def test_an_inlined_polynomial_is_its_function(name, compiled):
    g = GraphBuilder(seed=1)
    x = g.node(name, transformers.linear(g, g.input((1, 6, 16)), 20))
    program = compiled(g.model(transformers.linear(g, x, 5)), "iree")
    result = decompile(program.exe, program.input, "out")
    assert_verified(result)
    operators = [one for call in result.report["calls"] for one in call["operators"]]
    assert [one["op"] for one in operators] == ["Gemm", name, "Gemm"]
    assert 0 < operators[1]["approximated_within"] <= 2e-5


@pytest.mark.parametrize(
    ("element_type", "name"),
    [(onnx.TensorProto.FLOAT16, "float16"), (onnx.TensorProto.INT8, "int8")],
)
def test_other_element_types_are_named(element_type, name, compiled):
    g = GraphBuilder(seed=1)
    x = g.node("Cast", g.mul(g.gemm(g.input((1, 32)), 24), g.constant(20.0)), to=element_type)
    x = g.node("Cast", g.node("Transpose", g.reshape(x, (4, 6))), to=onnx.TensorProto.FLOAT)
    program = compiled(
        g.model(g.gemm(x, 5)), "tvm-relax-default" if name == "int8" else "tvm-relax"
    )
    result = decompile(program.exe, program.input, "out")
    assert result.status == 1
    assert f"it works on {name} " in result.stdout
    assert op_counts(result.model)["Gemm"] >= 1


def test_half_precision_in_software_gives_a_partial_result(compiled):
    g = GraphBuilder(seed=1)
    x = g.node("Cast", g.input((1, 3, 10, 10)), to=onnx.TensorProto.FLOAT16)
    weights = g.node(
        "Cast", g.constant(g.random_weights((8, 3, 3, 3))), to=onnx.TensorProto.FLOAT16
    )
    x = g.node("Relu", g.node("Conv", x, weights))
    program = compiled(g.model(g.node("Cast", x, to=onnx.TensorProto.FLOAT)), "c-gcc")
    result = decompile(program.exe, program.input, "out")
    assert result.status == 1
    assert "it works on float16 " in result.stdout
