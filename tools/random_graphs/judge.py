"""Hold a recovered model against its program, on inputs of many scales, without our evaluator."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from models import random_inputs, raw_bytes

SCALES = (1.0, 1.0, 1e-3, 0.1, 30.0, 1e3, 1e5)
_TOLERANCE = 1e-4
_Feed = dict[str, NDArray[Any]]


def _joined(outputs: Any) -> NDArray[np.float64]:
    return np.concatenate([np.ravel(output) for output in outputs]).astype(np.float64)


def _session(model: onnx.ModelProto) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def _feed(model: onnx.ModelProto, tensors: list[NDArray[Any]]) -> _Feed:
    """The same bytes, however the model divides and shapes them."""
    raw, feed = raw_bytes(tensors), {}
    for name, sample in random_inputs(model).items():
        feed[name] = np.frombuffer(raw, sample.dtype, sample.size).reshape(sample.shape)
        raw = raw[sample.nbytes :]
    return feed


def _native(program: Path, tensors: list[NDArray[Any]]) -> NDArray[np.float64]:
    with tempfile.TemporaryDirectory() as work:
        source, sink = Path(work, "in"), Path(work, "out")
        source.write_bytes(raw_bytes(tensors))
        subprocess.run(
            [program, source, sink], env={"TVM_NUM_THREADS": "1"}, check=True, capture_output=True
        )
        return np.fromfile(sink, np.float32).astype(np.float64)


class MaxPool(OpRun):
    """In place of the reference's own, which mixes up uneven pads at stride 1."""

    op_domain = ""

    def _run(self, x: NDArray[Any], **_attributes: Any) -> tuple[NDArray[Any]]:
        node = self.onnx_node
        ends = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, None)]
            for name in (node.input[0], node.output[0])
        ]
        graph = helper.make_graph([node], "pool", ends[0], ends[1])
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        return (_session(model).run(None, {node.input[0]: x.astype(np.float64)})[0],)


def _in_double(model: onnx.ModelProto, feed: _Feed) -> NDArray[np.float64]:
    def widened(array: NDArray[Any]) -> NDArray[Any]:
        return array.astype(np.float64) if array.dtype == np.float32 else array

    wide = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in wide.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(widened(numpy_helper.to_array(tensor)), tensor.name)
        )
    for node in wide.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == onnx.TensorProto.FLOAT:
            node.attribute[0].i = onnx.TensorProto.DOUBLE
    wide_feed = {name: widened(array) for name, array in feed.items()}
    with np.errstate(all="ignore"):
        return _joined(ReferenceEvaluator(wide, new_ops=[MaxPool]).run(None, wide_feed))


def _noise(model: onnx.ModelProto, session: Any, tensors: list[NDArray[Any]]) -> float:
    """The model's own rounding: float32 against float64."""
    feed = _feed(model, tensors)
    return float(np.abs(_joined(session.run(None, feed)) - _in_double(model, feed)).max())


def find_difference(source: onnx.ModelProto, program: Path, model: onnx.ModelProto) -> str | None:
    """How `model` differs from the program, if it does. Inputs that overflow prove nothing."""
    onnx.checker.check_model(model, full_check=True)
    session, source_session = _session(model), _session(source)
    agreements = 0
    for seed, scale in enumerate(SCALES, 1000):
        tensors = [
            tensor * np.float32(scale) if tensor.dtype == np.float32 else tensor
            for tensor in random_inputs(source, seed).values()
        ]
        expected = _native(program, tensors)
        actual = _joined(session.run(None, _feed(model, tensors)))
        if actual.shape != expected.shape:
            return f"it has {actual.size} outputs, and the program {expected.size}"
        of_source = _joined(source_session.run(None, _feed(source, tensors)))
        if not np.isfinite(expected).all() or not np.isfinite(of_source).all():
            continue
        error, largest = np.abs(actual - expected).max(), np.abs(expected).max()
        if error <= _TOLERANCE * largest:
            agreements += 1
        elif not error <= 10 * max(
            _noise(model, session, tensors), _noise(source, source_session, tensors)
        ):
            return f"at scale {scale:g} it is off by {error:.3g} in {largest:.3g}"
        else:
            agreements += error <= 100 * _TOLERANCE * largest
    return None if agreements else "rounding or overflow drowns the comparison on every input"
