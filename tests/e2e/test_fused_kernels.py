"""Engines compute a layer norm or attention in one pass, by other steps than the definition's."""

import numpy as np
import pytest

from helpers import assert_equals_executable, assert_verified, decompile, op_counts
from models import GraphBuilder
from small_programs import c_program, normal


def test_the_layer_norm_of_onnxruntime_is_one_node(compiled):
    g = GraphBuilder()
    x = g.node("MatMul", g.input((1, 5, 12)), g.constant(normal(12, 40)))
    x = g.node("LayerNormalization", x, g.constant(normal(40)), g.constant(normal(40)))
    program = compiled(g.model(x), "onnxruntime")
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 1, "LayerNormalization": 1}
    assert_equals_executable(result.model, program.exe, 2)


WELFORD = """
    static float t[3][10];
    load(argv[1], t, sizeof t);
    for (int row = 0; row < 3; row++) {
        float mean = 0, squares = 0;
        for (int i = 0; i < 10; i++) {
            float distance = t[row][i] - mean;
            mean += distance / (float)(COUNT);
            squares += distance * (t[row][i] - mean);
        }
        for (int i = 0; i < 10; i++)
            t[row][i] = (t[row][i] - mean) / sqrtf(squares / 10 + 1e-5f);
    }
    store(argv[2], t, sizeof t);
"""


@pytest.mark.parametrize(("count", "norms"), [("i + 1", 1), ("i + 1 + (i == 7)", 0), ("i + 2", 0)])
def test_only_the_steps_of_welfords_method_are_a_mean(tmp_path, count, norms):
    program = c_program(tmp_path, WELFORD, f"-DCOUNT={count}", "-fno-math-errno")
    result = program.decompile(normal(3, 10))
    assert_verified(result)
    assert op_counts(result.model)["LayerNormalization"] == norms
    assert_equals_executable(result.model, program.exe, 3)


ATTENTION = """
    static float t[3][6][8], out[6][8];
    load(argv[1], t, sizeof t);
    for (int i = 0; i < 6; i++) {
        float score[6] = {0}, top = -INFINITY, sum = 0;
        for (int j = 0; j < 6; j++) {
            for (int k = 0; k < 8; k++)
                score[j] += t[0][i][k] * t[1][j][k];
            top = fmaxf(top, score[j]);
        }
        for (int j = 0; j < 6; j++)
            score[j] = expf(score[j] - top);
        for (int j = 0; j < SUMMED; j++)
            sum += score[j];
        for (int k = 0; k < 8; k++) {
            float total = 0;
            for (int j = 0; j < 6; j++)
                total += score[j] * t[2][j][k];
            out[i][k] = total / sum;
        }
    }
    store(argv[2], out, sizeof out);
"""


@pytest.mark.parametrize(("summed", "softmaxes"), [(6, 1), (5, 0)])
def test_attention_that_divides_last_has_a_softmax(tmp_path, summed, softmaxes):
    program = c_program(tmp_path, ATTENTION, f"-DSUMMED={summed}")
    result = program.decompile(normal(3, 6, 8))
    assert_verified(result)
    counts = op_counts(result.model)
    assert (counts["MatMul"], counts["Softmax"]) == (2, softmaxes), counts
    assert_equals_executable(result.model, program.exe, 3)


def test_a_sum_that_is_added_to_itself_stays_one_layer(tmp_path):
    body = """
        READ;
        for (int i = 0; i < HIDDEN; i++) {
            float sum = 0;
            for (int k = 0; k < INPUTS; k++)
                sum += w1[i * INPUTS + k] * x[k];
            h[i] = sum + sum;
        }
        store(argv[2], h, sizeof h);
    """
    result = c_program(tmp_path, body).decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 1, "Mul": 1}


def test_a_scaled_tensor_in_a_layers_sum_is_a_mul(tmp_path):
    body = """
        READ; dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h);
        for (int i = 0; i < HIDDEN; i++) {
            float sum = 0;
            for (int k = 0; k < INPUTS; k++)
                sum += other[i * INPUTS + k] * x[k];
            g[i] = sum + gain[i] * h[i];
        }
        store(argv[2], g, sizeof g);
    """
    program = c_program(tmp_path, body, other=normal(4096), gain=np.linspace(2, 3, 64))
    result = program.decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, "Relu": 1, "Mul": 1, "Add": 1}


def test_the_fused_attention_of_aotinductor_has_a_softmax(compiled):
    g = GraphBuilder(opset=17)
    x = g.node("LayerNormalization", g.input((1, 17, 32)), g.constant(normal(32)))

    def heads(order):
        rows = g.node("MatMul", x, g.constant(g.random_weights((32, 32))))
        return g.node("Transpose", g.reshape(rows, (1, 17, 2, 16)), perm=order)

    scores = g.node("MatMul", heads((0, 2, 1, 3)), heads((0, 2, 3, 1)))
    weights = g.softmax(g.node("Div", scores, g.constant(4.0)))
    program = compiled(g.model(g.node("MatMul", weights, heads((0, 2, 1, 3)))), "aotinductor")
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    counts = op_counts(result.model)
    assert [counts[op] for op in ("Softmax", "Exp", "Where")] == [1, 0, 0], counts


@pytest.mark.parametrize(
    "activation",
    [
        "v < -3.40282347e38f ? 7 : v",
        "{ volatile float t = isnan(v) ? NAN : x[i % INPUTS]; float u = t; u > -5 ? u : -5; }",
        "{ volatile float t = isnan(sqrtf(x[i % INPUTS] + 1e4f)) ? NAN : v; fmaxf(t, -5); }",
        "{ float z = sqrtf(x[i % INPUTS] + 1e4f); volatile float t = z != z ? z : v;"
        "  fmaxf(t, -5); }",
    ],
)
def test_a_trigger_for_an_overflow_or_a_nan_is_kept(tmp_path, activation):
    flags = f"-DACTIVATION=({activation})", "-fno-math-errno"
    result = c_program(tmp_path, "READ; network(); WRITE;", *flags).decompile()
    assert_verified(result)
    assert op_counts(result.model)["Where"] >= 1
