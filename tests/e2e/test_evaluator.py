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
RUNNABLE_MODELS = [
    "ceil_mode",
    "convolutions",
    "elementwise",
    "identities",
    "integers",
    "moves",
    "normalisations",
    "pools",
    "products",
    "reductions",
    "resizes",
    "transposed_convolutions",
]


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
    assert described == {name for node in model.graph.node for name in node.output}


@pytest.mark.parametrize("name", RUNNABLE_MODELS)
@pytest.mark.parametrize(("suffix", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_evaluator_equals_onnxruntime(folder: Path, name: str, suffix: str, dtype: type) -> None:
    path = folder / f"{name}.onnx"
    graph = onnx.load(path).graph
    ours = read_tensors(path.with_suffix(f".{suffix}"), dtype, [*map(declared_shape, graph.output)])
    runtime = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    theirs = runtime.run(None, read_feed(path))

    producers = {name: node.name for node in graph.node for name in node.output}
    for output, actual, expected in zip(graph.output, ours, theirs, strict=True):
        node = producers[output.name]
        assert actual.shape == expected.shape, node
        tolerance = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=node)


def test_pytorch_equals_onnxruntime(folder: Path) -> None:
    paths = [folder / f"{name}.onnx" for name in RUNNABLE_MODELS]
    results = run_in_torch({path.with_suffix(""): read_feed(path).values() for path in paths})
    for path, result in zip(paths, results, strict=True):
        theirs = onnxruntime.InferenceSession(path).run(None, read_feed(path))
        for number, (actual, expected) in enumerate(zip(result.outputs, theirs, strict=True)):
            where = f"output {number + 1} of {path.stem}"
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
            tolerance = 1e-5 * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=where)
        assert result.gradients or path.stem == "integers"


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
