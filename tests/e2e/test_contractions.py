"""Conv, ConvTranspose, Gemm and MatMul with awkward shapes, through real compilers."""

import tempfile

import numpy as np
import pytest

from compile_model import KERNEL_RECIPES
from helpers import (
    assert_equals_executable,
    assert_verified,
    attributes_of,
    constants_of,
    decompile,
    op_counts,
)
from models import GraphBuilder

WINDOWED = ("Conv", "ConvTranspose")


def layer(g, op, x, channels, kernel, *, groups=1, bias=True, **attributes):
    inputs = g.shape(x)[1]
    shape = (channels, inputs // groups) if op == "Conv" else (inputs, channels // groups)
    operands = [g.constant(g.random_weights((*shape, *kernel)), "weights")]
    if bias:
        operands.append(g.constant(g.rng.normal(0, 0.1, channels), "bias"))
    return g.node(op, x, *operands, kernel_shape=list(kernel), group=groups, **attributes)


def conv(g, x, channels, kernel, **how):
    return layer(g, "Conv", x, channels, kernel, **how)


def deconv(g, x, channels, kernel, **how):
    return layer(g, "ConvTranspose", x, channels, kernel, **how)


def conv_attributes(g):
    x = g.relu(conv(g, g.input((1, 3, 29, 38)), 6, (3, 3), pads=[1, 1, 1, 1]))
    x = g.relu(conv(g, x, 10, (2, 5), strides=[2, 1], pads=[0, 1, 1, 3]))
    x = g.relu(conv(g, x, 15, (3, 3), groups=5, pads=[1, 1, 1, 1], bias=False))
    x = g.relu(conv(g, x, 7, (3, 3), dilations=[2, 2], pads=[2, 2, 2, 2]))
    return conv(g, x, 5, (4, 4), strides=[4, 4])


def depthwise(g):
    x = g.relu(conv(g, g.input((1, 2, 17, 13)), 7, (3, 3)))
    x = g.relu(conv(g, x, 7, (5, 5), groups=7, pads=[2, 2, 2, 2]))
    x = g.relu(conv(g, x, 14, (3, 3), groups=7, strides=[2, 2], pads=[1, 1, 1, 1]))
    return conv(g, x, 3, (1, 1))


def batched(g):
    x = g.relu(conv(g, g.input((3, 2, 11, 9)), 5, (3, 3), pads=[1, 1, 1, 1]))
    x = g.relu(conv(g, x, 4, (1, 1)))
    x = g.relu(conv(g, x, 6, (3, 2), strides=[2, 2]))
    return g.gemm(g.relu(g.gemm(g.flatten(x), 13, bias=False)), 7)


def conv_1d(g):
    x = g.relu(conv(g, g.input((1, 3, 53)), 8, (5,), pads=[2, 2]))
    x = g.relu(conv(g, x, 5, (3,), strides=[2], pads=[1, 0]))
    return conv(g, x, 4, (3,), dilations=[3])


def transposed(g):
    x = g.relu(conv(g, g.input((1, 2, 6, 7)), 5, (3, 3), pads=[1, 1, 1, 1]))
    x = g.relu(deconv(g, x, 4, (4, 4), strides=[2, 2], pads=[1, 1, 1, 1]))
    x = g.relu(deconv(g, x, 3, (2, 2), strides=[2, 2], bias=False))
    return conv(g, x, 2, (3, 3))


def transposed_first(g):
    x = g.input((2, 3, 5, 4))
    x = g.relu(deconv(g, x, 5, (3, 3), strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1]))
    return deconv(g, x, 2, (5, 2), strides=[3, 1], pads=[2, 0, 2, 0])


def transposed_1d(g):
    x = g.relu(conv(g, g.input((1, 3, 19)), 6, (3,), pads=[1, 1]))
    return deconv(g, x, 5, (4,), strides=[2], pads=[1, 1])


def matrix_products(g):
    x = g.input((5, 11))
    x = g.relu(g.node("MatMul", x, g.constant(g.random_weights((11, 7)))))
    x = g.relu(g.gemm(x, 9, bias=False))
    return g.gemm(x, 3)


def large_dense(g):
    return g.gemm(g.relu(g.gemm(g.input((1, 1531)), 1001)), 6)


LAYERS = [
    conv_attributes,
    depthwise,
    batched,
    conv_1d,
    transposed,
    transposed_first,
    transposed_1d,
    matrix_products,
    large_dense,
]


def build(make):
    g = GraphBuilder(seed=3)
    return g.model(make(g))


def recover(compiled, model, recipe):
    program = compiled(model, recipe)
    with tempfile.NamedTemporaryFile() as output:
        result = decompile(program.exe, program.input, output.name)
    assert_verified(result)
    assert_equals_executable(result.model, program.exe, inputs=3)
    assert "Gather" not in op_counts(result.model)
    return result.model


def windowed_layers(model):
    """Each layer's weights and attributes, with the defaults spelled out."""
    constants = constants_of(model)
    layers = []
    for node in model.graph.node:
        if node.op_type in WINDOWED:
            weights = constants[node.input[1]]
            rank = weights.ndim - 2
            defaults = {
                "strides": [1] * rank,
                "dilations": [1] * rank,
                "pads": [0] * 2 * rank,
                "output_padding": [0] * rank,
                "group": 1,
            }
            layers.append((node.op_type, defaults | attributes_of(node), weights))
    return layers


def matrices(model):
    constants = constants_of(model)
    return [
        constants[node.input[1]]
        if attributes_of(node).get("transB")
        else constants[node.input[1]].T
        for node in model.graph.node
        if node.op_type in ("Gemm", "MatMul")
    ]


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("make", LAYERS)
def test_layers_come_back_with_their_attributes_and_weights(compiled, make, recipe):
    if (make, recipe) == (transposed_1d, "glow"):
        pytest.skip("Glow has no 1-D ConvTranspose")
    source = build(make)
    model = recover(compiled, source, recipe)
    ours, theirs = windowed_layers(model), windowed_layers(source)
    assert [each[:2] for each in ours] == [each[:2] for each in theirs]
    for (*_, recovered), (*_, original) in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(recovered, original)
    for recovered, original in zip(matrices(model), matrices(source), strict=True):
        np.testing.assert_array_equal(recovered, original)
    assert len(model.graph.node) <= len(source.graph.node)


def attention(g):
    x = g.input((3, 5, 7))
    query, key, value = (
        g.node("MatMul", x, g.constant(g.random_weights((7, n)))) for n in (6, 6, 4)
    )
    scores = g.node("MatMul", g.relu(query), g.node("Transpose", g.relu(key), perm=[0, 2, 1]))
    return g.node("MatMul", g.relu(scores), g.relu(value))


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_products_of_two_tensors_are_matrix_products(compiled, recipe):
    counts = op_counts(recover(compiled, build(attention), recipe))
    # Glow makes a product of each matrix in the batch.
    assert counts["MatMul"] + counts["Gemm"] == 3 + 2 * (3 if recipe == "glow" else 1), counts
    assert "ReduceSum" not in counts


def squeeze_and_excite(g):
    x = g.relu(conv(g, g.input((1, 3, 9, 9)), 12, (3, 3)))
    gate = g.relu(conv(g, g.global_average_pool(x), 4, (1, 1)))
    gate = g.node("Sigmoid", conv(g, gate, 12, (1, 1)))
    return g.batch_norm(conv(g, g.node("Mul", x, gate), 10, (1, 1), bias=False))


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_a_gate_stays_out_of_the_next_layers_weights(compiled, recipe):
    model = recover(compiled, build(squeeze_and_excite), recipe)
    shapes = [weights.shape for *_, weights in windowed_layers(model)]
    assert shapes == [(12, 3, 3, 3), (4, 12, 1, 1), (12, 4, 1, 1), (10, 12, 1, 1)]


def upsampled(g, x):
    scales = g.constant([1.0, 1.0, 2.0, 2.0])
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return g.node("Resize", x, g.constant(np.zeros(0)), scales, mode="nearest", **how)


def reflected(g, x):
    return g.node("Pad", x, g.constant([0, 0, 1, 1, 0, 0, 1, 1]), mode="reflect")


def stacked(g, x):
    return g.concat(x, g.node("Sqrt", x), axis=2)


def pixel_shuffled(g, x):
    _, channels, height, width = g.shape(x)
    x = g.reshape(x, (1, channels // 4, 2, 2, height, width))
    x = g.node("Transpose", x, perm=[0, 1, 4, 2, 5, 3])
    return g.reshape(x, (1, channels // 4, 2 * height, 2 * width))


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("rearrange", [upsampled, reflected, stacked, pixel_shuffled])
def test_a_window_slides_over_a_rearranged_map(compiled, rearrange, recipe):
    if (rearrange, recipe) == (reflected, "glow"):
        pytest.skip("Glow pads only with constants")
    if (rearrange, recipe) == (stacked, "glow"):
        pytest.skip("a known limit: the two halves are stored by different calls")

    def make(g):
        x = g.relu(conv(g, g.input((1, 3, 7, 9)), 8, (3, 3), pads=[1, 1, 1, 1]))
        x = g.relu(conv(g, rearrange(g, x), 4, (3, 3), pads=[1, 1, 1, 1]))
        return g.max_pool(rearrange(g, x), 3, stride=2)

    source = build(make)
    model = recover(compiled, source, recipe)
    assert [each[:2] for each in windowed_layers(model)] == [
        each[:2] for each in windowed_layers(source)
    ]
    assert op_counts(model)["MaxPool"] == 1
