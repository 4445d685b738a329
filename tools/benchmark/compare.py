"""Judge a recovered model against the program that it came from, and against the source."""

import io
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from benchmark.measure import run_timed
from models import random_inputs, raw_bytes

# Sample inputs have small seeds.
_FRESH_SEEDS = (1000, 1001, 1002)


@dataclass(frozen=True)
class Census:
    convolutions: int
    dense_layers: int
    nodes: int
    constants: int
    """Elements of every type, so that a table of indices counts."""


def take_census(model: onnx.ModelProto) -> Census:
    operators = [node.op_type for node in model.graph.node if node.op_type != "Constant"]
    tensors = [
        *model.graph.initializer,
        *(item.t for node in model.graph.node for item in node.attribute if item.HasField("t")),
    ]
    return Census(
        convolutions=operators.count("Conv") + operators.count("ConvTranspose"),
        dense_layers=operators.count("Gemm") + operators.count("MatMul"),
        nodes=len(operators),
        constants=sum(math.prod(tensor.dims) for tensor in tensors),
    )


def difference(model: onnx.ModelProto, exe: Path) -> float:
    """The worst difference on fresh inputs, as a share of the program's largest output.

    It is infinite if onnxruntime cannot run the model, or if the two cannot be compared.
    """
    feeds = [random_inputs(model, seed) for seed in _FRESH_SEEDS]
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
        results = [session.run(None, feed) for feed in feeds]
    except Exception:  # onnxruntime's errors have no common base.
        return math.inf
    return max(
        _difference(outputs, _native_output(exe, raw_bytes(feed.values())))
        for feed, outputs in zip(feeds, results, strict=True)
    )


def difference_of_programs(model: onnx.ModelProto, rebuilt: Path, exe: Path) -> float:
    """The same for a program that was compiled from the model, whose outputs must be floats."""
    inputs = [raw_bytes(random_inputs(model, seed).values()) for seed in _FRESH_SEEDS]
    return max(
        _difference(
            [np.frombuffer(_native_output(rebuilt, raw), np.float32)], _native_output(exe, raw)
        )
        for raw in inputs
    )


def _difference(outputs: Sequence[NDArray[Any]], native: bytes) -> float:
    if not native or len(native) != sum(output.nbytes for output in outputs):
        return math.inf
    stream = io.BytesIO(native)
    actual = np.concatenate([output.ravel() for output in outputs], dtype=np.float64)
    expected = np.concatenate(
        [np.frombuffer(stream.read(output.nbytes), output.dtype) for output in outputs],
        dtype=np.float64,
    )
    largest, error = np.abs(expected).max(), np.abs(actual - expected).max()
    return float(error / largest) if 0 < largest < math.inf and error < math.inf else math.inf


def _native_output(exe: Path, raw_input: bytes) -> bytes:
    """Empty if the program refuses the input, as it does when the model's has another size."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        source, sink = Path(folder, "in.raw"), Path(folder, "out.raw")
        source.write_bytes(raw_input)
        _, status = run_timed([exe.absolute(), source, sink])
        return sink.read_bytes() if status == 0 else b""
