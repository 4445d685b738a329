"""Ways in which engines compute one layer unevenly, or with more care than its definition has."""

import json

import numpy as np
import pytest

from helpers import PRODUCT, assert_equals_executable, assert_verified, decompile, op_counts, run
from models import GraphBuilder
from small_programs import c_program, normal


def recovered(program, *options):
    result = decompile(program.exe, program.input, "out.raw", options=options)
    assert_verified(result)
    assert_equals_executable(result.model, program.exe, 2)
    return result


def verdict_on(program):
    source = program.exe.with_name("source.onnx")
    done = run(PRODUCT, "verify", source, "--json", "--", program.exe, program.input, "out.raw")
    return json.loads(done.stdout)["verdict"]


def test_a_lone_layer_that_a_pool_of_threads_shares_is_one_node(compiled):
    g = GraphBuilder()
    program = compiled(g.model(g.sigmoid(g.conv(g.input((1, 3, 7, 7)), 8, 3))), "onnxruntime")
    assert op_counts(recovered(program).model) == {"Conv": 1, "Sigmoid": 1}


def test_taps_that_are_switched_off_at_the_edge_and_a_clamp_in_a_scalar_tail(compiled):
    g = GraphBuilder()
    x = g.conv(g.input((1, 8, 14, 14)), 8, 3, pad=1, groups=8)
    x = g.conv(g.node("Clip", x, g.constant(0.0), g.constant(6.0)), 6, 1)
    assert op_counts(recovered(compiled(g.model(x), "opencv")).model) == {"Conv": 2, "Clip": 1}


@pytest.mark.parametrize("filters", [64, 65])
def test_a_last_filter_that_is_computed_twice_in_blocks_of_channels(compiled, filters):
    g = GraphBuilder()
    x = g.batch_norm(g.conv(g.relu(g.conv(g.input((1, 4, 14, 14)), 128, 1)), filters, 3, pad=1))
    result = recovered(compiled(g.model(x), "opencv"), "--dump", "remedies")
    assert op_counts(result.model) == {"Conv": 2, "Relu": 1}
    assert "since" not in result.stdout


def test_a_softmax_of_which_only_a_part_is_used(compiled):
    g = GraphBuilder()
    x = g.softmax(g.conv(g.input((1, 3, 6, 8)), 12, 3))
    ends = (g.constant(np.array([number])) for number in (0, 7, 1))
    recovered(compiled(g.model(g.node("Slice", x, *ends)), "onnxruntime"))


PIECES = """
    READ; dense(h, x, w1, b1, HIDDEN, INPUTS);
    float top = h[0];
    for (int i = 1; i < SEEN; i++)
        top = at_least(h[i], top);
    for (int i = 0; i < OUTPUTS; i++)
        y[i] = shifted_exp(h[2 * i] - top);
    WRITE;
"""


@pytest.mark.parametrize(("seen", "status"), [(19, 0), (18, 1)])
def test_an_exp_is_safe_only_if_its_operand_has_gone_into_the_maximum(tmp_path, seen, status):
    flags = f"-DSEEN={seen}", "-include", "bit_functions.h"
    result = c_program(tmp_path, PIECES, *flags, compiler="clang").decompile()
    assert result.status == status, str(result)


def test_zeros_for_ids_outside_the_table_are_the_same_as_a_gather(compiled):
    g = GraphBuilder()
    rows = g.node("Gather", g.constant(normal(23, 16)), g.input((1, 8), dtype=np.int64))
    program = compiled(g.model(g.node("MatMul", rows, g.constant(normal(16, 9)))), "openvino")
    np.arange(8).tofile(program.input)
    assert verdict_on(program) == "same"


@pytest.mark.parametrize(
    ("layer", "operators"),
    [
        (lambda g, x: g.max_pool(x, 3, stride=2, pad=1), {"MaxPool"}),
        (lambda g, x: g.node("Sqrt", g.add(g.mul(x, x), g.constant(0.5))), {"Mul", "Add", "Sqrt"}),
        (
            lambda g, x: g.node("Log", g.add(g.sigmoid(x), g.constant(0.5))),
            {"Sigmoid", "Add", "Log"},
        ),
    ],
    ids=["pool", "root", "log"],
)
def test_the_kernels_of_xnnpack(compiled, layer, operators):
    g = GraphBuilder()
    program = compiled(g.model(layer(g, g.conv(g.input((1, 3, 16, 16)), 16, 3))), "litert")
    assert set(op_counts(recovered(program).model)) == {"Conv", *operators}


EMPTY_ROWS = """
    static float t[4][6][8], out[6][8];
    load(argv[1], t, sizeof t);
    for (int i = 0; i < 6; i++) {
        volatile float score[6] = {0}, kept[6];
        float top = -INFINITY, sum = 0;
        for (int j = 0; j < 6; j++) {
            for (int k = 0; k < 8; k++)
                score[j] += t[0][i][k] * t[1][j][k];
            top = fmaxf(top, score[j]);
        }
        for (int j = 0; j < 6; j++) {
            sum += score[j] = expf(score[j] - top);
            kept[j] = top < BOUND ? 0 : score[j];
        }
        sum = top < BOUND ? 0 : sum;
        volatile float total = sum, inverse = total == 0 ? 1 : 1 / total;
        for (int k = 0; k < 8; k++) {
            for (int j = 0; j < 6; j++)
                out[i][k] += kept[j] * t[2][j][k];
            out[i][k] *= inverse;
        }
    }
    store(argv[2], out, sizeof out);
"""


@pytest.mark.parametrize(("bound", "softmaxes"), [("-3.40282347e38f", 1), ("-1e4f", 0)])
def test_attention_that_gives_zeros_for_an_empty_row(tmp_path, bound, softmaxes):
    program = c_program(tmp_path, EMPTY_ROWS, f"-DBOUND={bound}")
    result = program.decompile(normal(4, 6, 8))
    assert_verified(result)
    counts = op_counts(result.model)
    assert counts["Softmax"] == softmaxes, counts
    assert counts["Where"] > 0
    assert_equals_executable(result.model, program.exe, 3)


def test_a_detectors_head(compiled):
    g = GraphBuilder()
    x = g.conv(g.input((1, 3, 32, 32)), 16, 3, stride=2, pad=1)
    rows = []
    for side in (8, 4):
        x = g.conv(g.mul(x, g.sigmoid(x)), 16, 3, stride=2, pad=1)
        cells = g.reshape(g.conv(x, 3 * 9, 1), (1, 3, 9, side, side))
        cells = g.sigmoid(g.node("Transpose", cells, perm=(0, 1, 3, 4, 2)))

        def part(begin, end, cells=cells):
            return g.node("Slice", cells, *(g.constant(np.array([n])) for n in (begin, end, 4)))

        grid = np.stack(np.meshgrid(*[np.arange(side, dtype="f4")] * 2), -1) - np.float32(0.5)
        centres = g.add(g.mul(part(0, 2), g.constant(2.0)), g.constant(grid))
        sizes = g.node("Pow", g.mul(part(2, 4), g.constant(2.0)), g.constant(2.0))
        anchors = g.constant(np.abs(normal(1, 3, 1, 1, 2, seed=side)) * 10)
        boxes = g.mul(centres, g.constant(32.0 / side)), g.mul(sizes, anchors), part(4, 9)
        rows.append(g.reshape(g.node("Concat", *boxes, axis=4), (1, 3 * side * side, 9)))
    program = compiled(g.model(g.node("Concat", *rows, axis=1)), "onnxruntime")
    assert op_counts(recovered(program).model)["Conv"] == 5
    assert verdict_on(program) == "same"
