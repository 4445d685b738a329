"""What we write is what we checked: random models, in our evaluator, onnxruntime and PyTorch."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node as node

from benchmark.pytorch import evaluate_in_torch
from helpers import OPERATORS, TEST_BUILD, assert_verified, decompile, run
from random_graphs.judge import find_difference, rounding_noise
from small_programs import FIRST, LAST, model_of, normal
from test_evaluator import read_feed

# For a longer search: BIN2ONNX_CHAINS=FIRST_SEED,COUNT
FIRST_SEED, COUNT = map(int, os.environ.get("BIN2ONNX_CHAINS", "0,800").split(","))
LEVELS = onnxruntime.GraphOptimizationLevel


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    done = run(TEST_BUILD / "tests/unit/test_random_models", folder, FIRST_SEED, COUNT)
    assert done.returncode == 0, done.stderr
    return [folder / f"{seed}.onnx" for seed in range(FIRST_SEED, FIRST_SEED + COUNT)]


def in_onnxruntime(path, level=LEVELS.ORT_ENABLE_ALL):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    settings.graph_optimization_level = level
    return onnxruntime.InferenceSession(path, settings).run(None, read_feed(path))[0]


def in_plain_onnxruntime(path):
    onnx.checker.check_model(path, full_check=True)
    return in_onnxruntime(path, LEVELS.ORT_DISABLE_ALL)


def in_pytorch(path):
    return evaluate_in_torch(path.with_suffix(""), read_feed(path).values()).outputs[0]


def operators_of(model):
    return [each.op_type for each in model.graph.node]


def find_fault(path, runtime):
    """Only the results that our evaluator finds finite count. After an overflow, both must."""
    try:
        theirs = runtime(path)
    except Exception as error:  # The runtimes refuse a model with errors of many types.
        return str(error).strip().splitlines()[-1][-200:]
    declared = onnx.load(path).graph.output[0].type.tensor_type
    shape = tuple(dim.dim_value for dim in declared.shape.dim)
    if (theirs.shape, theirs.dtype) != (
        shape,
        onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type),
    ):
        return f"the result is {theirs.shape} of {theirs.dtype}"
    narrow, wide = (np.fromfile(path.with_suffix(f".f{8 * n}"), f"f{n}") for n in (4, 8))
    counts = np.isfinite(narrow) & np.isfinite(wide)
    if path.with_suffix(".overflows").exists():
        counts &= np.isfinite(theirs.ravel())
    narrow, wide, theirs = narrow[counts], wide[counts], theirs.ravel()[counts]
    error, noise = (np.abs(wide - other).max(initial=0) for other in (theirs, narrow))
    largest = np.abs(wide).max(initial=0)
    if not error <= max(1e-4 * largest, 10 * noise):
        return f"off by {error:.3g} in {largest:.3g}"
    return None


@pytest.mark.parametrize("runtime", [in_plain_onnxruntime, in_onnxruntime, in_pytorch])
def test_random_chains_are_read_as_our_evaluator_does(models, runtime):
    faults = [
        f"{path.stem} {' '.join(operators_of(onnx.load(path)))}: {fault}"
        for path in models
        if (fault := find_fault(path, runtime))
    ]
    assert not faults, "\n".join([str(models[0].parent), *faults])


def test_the_chains_hold_every_operator(models):
    seen = {name for path in models for name in operators_of(onnx.load(path))}
    assert set(OPERATORS) - seen == {"SumPool"}


def upsampling(side, new_side):
    modes = {
        "mode": "nearest",
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        node("Resize", ["c", "", "", "sizes"], ["r"], **modes),
        node("Conv", ["r", "v"], ["y"], pads=[1] * 4),
    ]
    weights = {"w": normal(4, 3, 3, 3), "v": normal(2, 4, 3, 3, seed=1)}
    return model_of(nodes, (1, 3, side, side), sizes=[1, 4, new_side, new_side], **weights)


def written(program, folder):
    """The ONNX model, once it and the PyTorch one have equalled the program."""
    result = decompile(program.exe, program.input, "out", options=["--torch", folder])
    assert_verified(result)
    assert find_difference(program.source, program.exe, result.model, folder) is None
    return result.model


@pytest.mark.parametrize(
    ("side", "new_side", "onnx_resizes", "torch_resizes"),
    [(14, 16, False, True), (4, 164, True, False), (6, 9, True, True)],
)
def test_resize_stays_only_where_ties_fall_right(
    side, new_side, onnx_resizes, torch_resizes, compiled, tmp_path
):
    model = written(compiled(upsampling(side, new_side), "tvm-relax"), tmp_path)
    middle = ["Resize"] if onnx_resizes else ["Gather", "Gather"]
    assert operators_of(model) == ["Conv", *middle, "Conv"]
    assert ("F.interpolate" in (tmp_path / "model.py").read_text()) == torch_resizes


def test_the_judge_runs_the_pytorch_model(compiled, tmp_path):
    program = compiled(upsampling(6, 9), "tvm-relax")
    model, code = written(program, tmp_path), tmp_path / "model.py"
    code.write_text(code.read_text().replace('"nearest"', '"nearest-exact"'))
    assert "in PyTorch" in find_difference(program.source, program.exe, model, tmp_path)


@pytest.mark.parametrize(("function", "noise"), [("Tanh", 1e5 * 2**-23), ("Floor", 0)])
def test_the_judge_allows_for_a_tanh_that_ends_one_rounding_short(function, noise):
    nodes = [
        node(function, ["x"], ["t"]),
        node("Clip", ["t", "low"], ["c"]),
        node("Sub", ["c", "low"], ["s"]),
        node("Mul", ["x", "s"], ["y"]),
    ]
    model = model_of(nodes, (1, 2), low=-1.0)
    assert rounding_noise(model, [np.full((1, 2), -1e5, "f4")]) == pytest.approx(noise)


def test_roots_that_cannot_be_nan_leave_the_next_relu_alone(compiled, tmp_path):
    nodes = [
        node("Mul", ["h", "h"], ["squares"]),
        node("ReduceMean", ["squares"], ["power"], axes=[1]),
        node("ReduceMean", ["h"], ["mean"], axes=[1]),
        node("Mul", ["mean", "mean"], ["shift"]),
        node("Sub", ["power", "shift"], ["variance"]),
        node("Add", ["variance", "eps"], ["positive"]),
        node("Sqrt", ["positive"], ["deviation"]),
        node("Sigmoid", ["h"], ["gate"]),
        node("Div", ["gate", "deviation"], ["scaled"]),
        node("Sub", ["scaled", "b1"], ["shifted"]),
        node("Relu", ["shifted"], ["a"]),
    ]
    model = written(compiled(model_of([FIRST, *nodes, LAST], eps=1e-5), "tvm-relax"), tmp_path)
    assert {"Sigmoid", "Relu"} <= set(operators_of(model))
