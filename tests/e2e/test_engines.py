"""Programs that link an inference engine, and the habits of such programs."""

import json
import os

import numpy as np
import pytest

from compile_model import ENGINE_RECIPES
from helpers import (
    PRODUCT,
    assert_equals_executable,
    assert_verified,
    compile_c,
    decompile,
    op_counts,
    run,
)
from models import GraphBuilder
from small_programs import c_program, normal


def classifier():
    g = GraphBuilder(seed=3)
    x = g.max_pool(g.relu(g.conv(g.input((1, 3, 12, 12)), 16, 3, pad=1)), 2, stride=2)
    x = g.relu(g.conv(x, 16, 3, pad=1))
    x = g.gemm(g.flatten(g.node("GlobalAveragePool", x)), 16)
    return g.model(g.node("Softmax", x))


@pytest.mark.parametrize("recipe", ENGINE_RECIPES)
def test_a_classifier_comes_back(compiled, recipe):
    program = compiled(classifier(), recipe)
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert_equals_executable(result.model, program.exe, 2)
    assert_equals_executable(result.model, program.exe, 2, scale=100)
    counts = op_counts(result.model)
    assert [counts[op] for op in ("Conv", "Relu", "MaxPool", "Softmax")] == [2, 2, 1, 1], counts


@pytest.mark.parametrize("recipe", ["onnxruntime", "openvino", "ncnn"])
def test_its_source_is_the_same(compiled, recipe):
    program = compiled(classifier(), recipe)
    source = program.exe.with_name("source.onnx")
    done = run(PRODUCT, "verify", source, "--json", "--", program.exe, program.input, "out.raw")
    assert json.loads(done.stdout)["verdict"] == "same", done.stdout


@pytest.mark.parametrize("recipe", ["onnxruntime", "openvino"])
def test_threads_leave_no_trace(compiled, recipe):
    program = compiled(classifier(), recipe)
    results = [decompile(program.exe, program.input, "out.raw") for _ in range(3)]
    assert [result.status for result in results] == [0, 0, 0]
    assert len({result.model.SerializeToString() for result in results}) == 1


def test_a_filter_that_fills_a_batch_with_copies_needs_no_remedy(compiled):
    g = GraphBuilder()
    x = g.conv(g.relu(g.conv(g.input((1, 3, 16, 16)), 16, 3, pad=1)), 16, 3, pad=1)
    program = compiled(g.model(x), "opencv")
    result = decompile(program.exe, program.input, "out.raw", options=["--dump", "remedies"])
    assert_verified(result)
    assert "a new pass" not in result.stdout + result.stderr


@pytest.mark.parametrize("function", ["Erf", "Sigmoid", "Tanh"])
def test_a_function_keeps_its_name(compiled, function):
    g = GraphBuilder()
    program = compiled(g.model(g.node(function, g.gemm(g.input((1, 12)), 21))), "onnxruntime")
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 1, function: 1}
    assert_equals_executable(result.model, program.exe, 2, scale=10)


def test_a_leaky_relu_of_slope_zero_is_a_relu(tmp_path):
    flag = "-DACTIVATION=(v > 0 ? v : v * slope[0])"
    body = "READ; slope[0] = argc < 2; network(); WRITE;"
    result = c_program(tmp_path, body, flag, slope=np.ones(1)).decompile()
    assert_verified(result)
    assert op_counts(result.model) == {"Gemm": 2, "Relu": 1}


ON_SEVERAL_PROCESSORS = """
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    READ; network();
    if (CPU_COUNT(&set) > 1)
        y[0] = 0;
    WRITE;
"""


def test_another_result_on_several_processors_is_reported(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one processor")
    program = c_program(tmp_path, ON_SEVERAL_PROCESSORS, "-D_GNU_SOURCE", "-include", "sched.h")
    assert program.decompile().status == 1


@pytest.mark.parametrize(("listed", "status"), [("engine", 0), ("other", 3)])
def test_only_the_folder_of_a_library_may_be_listed(tmp_path, listed, status):
    for name in ("app", "engine", "other"):
        (tmp_path / name).mkdir()
    (source := tmp_path / "engine.c").write_text("int engine(void) { return 0; }\n")
    library = compile_c(source, tmp_path / "engine/libengine.so", "-shared", "-fPIC")
    body = f"""
        if (engine() || !opendir("{tmp_path / listed}"))
            return 1;
        READ; network(); WRITE;
    """
    flags = ("-include", "dirent.h", library, "-Wno-implicit-function-declaration")
    result = c_program(tmp_path / "app", body, *flags).decompile()
    assert result.status == status, str(result)
    assert status == 0 or f"not allowed to list {tmp_path / listed}; see --allow" in result.stderr


def test_problems_with_one_cause_are_shown_once(tmp_path):
    flag = "-DACTIVATION=((float)((int)(v * 1000) * 40503 % 7) + v)"
    layer = "dense(g, h, w3, b1, HIDDEN, HIDDEN); activate(g); memcpy(h, g, sizeof h);"
    body = f"""
        READ; dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h);
        {layer * 5}
        dense(y, h, w2, b2, OUTPUTS, HIDDEN); WRITE;
    """
    result = c_program(tmp_path, body, flag).decompile()
    assert [problem["kind"] for problem in result.report["problems"]] == ["unlifted"] * 6
    assert result.stdout.count("was not lifted") == 1
    assert "5 more with this cause" in result.stdout


def test_an_embedding_whose_ids_the_engine_checks(compiled):
    g = GraphBuilder()
    rows = g.node("Gather", g.constant(normal(50, 32)), g.input((1, 6), dtype=np.int64))
    program = compiled(g.model(g.node("MatMul", rows, g.constant(normal(32, 16)))), "onnxruntime")
    np.array([3, 9, 27, 40, 0, 1]).tofile(program.input)
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert op_counts(result.model) == {"Gather": 1, "MatMul": 1}
    assert "from 0 to 49," in result.stdout


def test_a_large_map_needs_no_remedy(compiled):
    g = GraphBuilder()
    x = g.relu(g.conv(g.relu(g.conv(g.input((1, 64, 56, 56)), 64, 1)), 32, 3, pad=1))
    program = compiled(g.model(g.conv(x, 128, 1, stride=2)), "onnxruntime")
    result = decompile(program.exe, program.input, "out.raw", options=["--dump", "remedies"])
    assert_verified(result)
    assert "since" not in result.stdout


@pytest.mark.parametrize(
    ("test", "status"),
    [
        ("strcmp(text, name) != 0", 0),
        ("strlen(text) != 1", 0),
        ("memcmp(text, name, 2) != 0", 0),
        ("memcmp(text, name, 12) == 0", 1),
    ],
)
def test_a_string_in_the_place_of_a_tensor_is_no_tensor_data(tmp_path, test, status):
    body = f"""
        static char name[64] = "B";
        READ; network();
        char *volatile text = (char *)h;
        text[0] = 'B', text[1] = 0;
        if ({test})
            y[0] = 0;
        WRITE;
    """
    result = c_program(tmp_path, body, "-fno-builtin").decompile()
    assert result.status == status, str(result)


DELEGATE = """
    enum { SIDE = 32, AREA = SIDE * SIDE };
    static float a[32 * AREA], b[32 * AREA];
    __attribute__((noipa)) void layer(float *to, const float *from, const float *w) {
        for (int i = 0; i < 32 * AREA; i++) {
            float sum = 0;
            for (int k = 0; k < 32; k++)
                sum += w[i / AREA * 32 + k] * from[k * AREA + i % AREA];
            to[i] = sum > 0 ? sum : 0;
        }
    }
    __attribute__((noipa)) void delegate(void) {
        for (int i = 2; i < 8; i += 2)
            layer(b, a, w + 1024 * i), layer(a, b, w + 1024 * (i + 1));
    }
    load(argv[1], a, sizeof a);
    layer(b, a, w), layer(a, b, w + 1024), delegate();
    store(argv[2], a, sizeof a);
"""


def test_a_call_that_runs_many_layers_is_cut_within(tmp_path):
    program = c_program(tmp_path, DELEGATE, w=normal(8, 32, 32, scale=0.25))
    result = program.decompile(normal(32, 32, 32), "--lift", "interpret")
    assert_verified(result)
    layers = [
        sum(node["op"] == "Conv" for node in call["operators"]) for call in result.report["calls"]
    ]
    assert [count for count in layers if count] == [1, 1, 3, 1, 1, 1]


BIT_FIELDS = """
    READ; network();
    volatile struct { unsigned char a : 1, b : 1, unset : 2, c : 1; } *fields = (void *)h;
    fields->a = 1, fields->b = 0, fields->c = 1;
    FURTHER;
    dense(g, x, w1, b1, HIDDEN, INPUTS);
    if (TEST)
        y[0] = 0;
    WRITE;
"""


@pytest.mark.parametrize(
    ("further", "test", "status"),
    [
        ("", "!fields->a || fields->b || !fields->c", 0),
        ("", "fields->unset == 2 && x[1] > 50", 1),
        ("if (x[1] > 50) fields->b = 1; else fields->a = 1", "fields->b", 1),
    ],
)
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_bit_fields_in_the_place_of_a_tensor_are_no_tensor_data(
    tmp_path, further, test, status, level
):
    program = c_program(tmp_path, BIT_FIELDS, level, f"-DFURTHER={further}", f"-DTEST={test}")
    result = program.decompile()
    assert result.status == status, str(result)


def test_an_embedding_and_a_mask_on_aotinductor(compiled):
    """It throws an exception for a stray id, and normalises anew for each of the products."""
    g = GraphBuilder()
    ids, mask = g.input((1, 16), dtype=np.int64), g.input((1, 16), dtype=np.int64)
    x = g.node("Gather", g.constant(normal(50, 384)), ids)
    x = g.node("LayerNormalization", x, g.constant(normal(384)), g.constant(normal(384)))
    rows, columns = (g.node("MatMul", x, g.constant(g.random_weights((384, 128)))) for _ in "qk")
    scores = g.node("MatMul", rows, g.node("Transpose", columns, perm=(0, 2, 1)))
    y = g.mul(scores, g.node("Cast", mask, to=1))
    program = compiled(g.model(y), "aotinductor")
    np.concatenate([np.arange(16) * 3, np.arange(16) < 12]).tofile(program.input)
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    assert "from 0 to 49," in result.stdout
