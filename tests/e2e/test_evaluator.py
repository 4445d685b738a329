"""Our evaluator, and what we write for ONNX and PyTorch, against onnxruntime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmark.measure import BenchError
from benchmark.pytorch import run_in_torch
from helpers import OPERATORS, assert_passes_ruff

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BIN2ONNX_TEST_BUILD", ROOT / "build-test"))
FLOAT_MODELS = [
    "ceil_mode",
    "convolutions",
    "elementwise",
    "moves",
    "normalisations",
    "pools",
    "products",
    "reductions",
    "resizes",
    "transposed_convolutions",
]
RUNNABLE_MODELS = [
    *FLOAT_MODELS,
    *(f"{name}_float64" for name in FLOAT_MODELS),
    "identities",
    "integers",
    "recurrences",
    "wrapping_integers",
    "unsigned_integers",
]
# onnxruntime has no float64 kernel for these, and we have no other spelling.
ONLY_FLOAT32 = ("erf", "asin", "acos", "atan")


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The models, inputs and outputs that tests/unit/emit/test_onnx.c writes."""
    path = tmp_path_factory.mktemp("evaluator")
    subprocess.run([BUILD / "tests/unit/test_onnx", path], check=True, timeout=120)
    return path


def read_tensors(path: Path, dtype: type, shapes: list[list[int]]) -> list[np.ndarray]:
    numbers: np.ndarray = np.fromfile(path, dtype)
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    parts = np.split(numbers, ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def tolerance_of(expected: np.ndarray, producer: str, is_rounded: bool = False) -> float:
    """Nothing may be lost in float64, but in the functions of ONLY_FLOAT32."""
    if expected.dtype.kind != "f" and not is_rounded:
        return 0
    is_double = (
        expected.dtype == np.float64 and not is_rounded and not producer.startswith(ONLY_FLOAT32)
    )
    return (1e-12 if is_double else 1e-5) * np.abs(expected.astype(float)).max()


def producers_of(path: Path) -> list[str]:
    graph = onnx.load(path).graph
    producers = {name: node.name for node in graph.node for name in node.output}
    return [producers[output.name] for output in graph.output]


def declared_shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def read_feed(path: Path) -> dict[str, np.ndarray]:
    graph = onnx.load(path).graph
    inputs = read_tensors(path.with_suffix(".in"), np.float32, [*map(declared_shape, graph.input)])
    return {
        value.name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value, x in zip(graph.input, inputs, strict=True)
    }


@pytest.mark.parametrize("name", [*RUNNABLE_MODELS, "placeholder"])
def test_model_passes_the_checker(folder: Path, name: str) -> None:
    model = onnx.load(folder / f"{name}.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    described = {value.name for value in [*model.graph.value_info, *model.graph.output]}
    # A TopK must name both its results, though only one is used.
    results = {name for node in model.graph.node for name in node.output if name}
    assert described == {name for name in results if ".unused" not in name}


@pytest.mark.parametrize("name", RUNNABLE_MODELS)
@pytest.mark.parametrize(("suffix", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_evaluator_equals_onnxruntime(folder: Path, name: str, suffix: str, dtype: type) -> None:
    path = folder / f"{name}.onnx"
    graph = onnx.load(path).graph
    ours = read_tensors(path.with_suffix(f".{suffix}"), dtype, [*map(declared_shape, graph.output)])
    runtime = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    theirs = runtime.run(None, read_feed(path))

    for node, actual, expected in zip(producers_of(path), ours, theirs, strict=True):
        assert actual.shape == expected.shape, node
        tolerance = tolerance_of(expected, node, is_rounded=dtype == np.float32)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=node)


def test_pytorch_equals_onnxruntime(folder: Path) -> None:
    # PyTorch has uint16 and uint32 only since 2.3.
    paths = [folder / f"{name}.onnx" for name in RUNNABLE_MODELS if name != "unsigned_integers"]
    results = run_in_torch({path.with_suffix(""): read_feed(path).values() for path in paths})
    for path, result in zip(paths, results, strict=True):
        theirs = onnxruntime.InferenceSession(path).run(None, read_feed(path))
        for node, actual, expected in zip(producers_of(path), result.outputs, theirs, strict=True):
            where = f"{node} of {path.stem}"
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
            tolerance = tolerance_of(expected, node)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=where)
        assert result.gradients or path.stem.endswith("integers")


def test_pytorch_code_passes_ruff(folder: Path) -> None:
    assert_passes_ruff(*(folder / name / "model.py" for name in [*RUNNABLE_MODELS, "placeholder"]))


def test_a_placeholder_tells_pytorch_users_why(folder: Path) -> None:
    with pytest.raises(BenchError, match=r'Error: 0x401000 was not lifted: "\); exit\(9\) #\\\n'):
        run_in_torch({folder / "placeholder": [np.zeros((1, 4), np.float32)]})


def test_every_operator_is_compared(folder: Path) -> None:
    compared = {
        node.op_type
        for name in RUNNABLE_MODELS
        for node in onnx.load(folder / f"{name}.onnx").graph.node
    }
    assert set(OPERATORS) - compared == {"SumPool"}


def test_weights_in_a_second_file_are_the_same(folder: Path) -> None:
    onnx.checker.check_model(folder / "apart.onnx", full_check=True)
    feed = {"input": np.fromfile(folder / "together.in", np.float32).reshape(3, 700)}
    apart, together = (
        onnxruntime.InferenceSession(folder / f"{name}.onnx").run(None, feed)[0]
        for name in ("apart", "together")
    )
    assert np.array_equal(apart, together)
