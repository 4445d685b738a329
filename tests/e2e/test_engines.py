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
from small_programs import c_program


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
