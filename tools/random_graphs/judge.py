"""Hold a recovered model against its program, on inputs of many scales, without our evaluator."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from benchmark.pytorch import evaluate_in_torch
from models import random_inputs, raw_bytes

SCALES = (1.0, 1.0, 1e-3, 0.1, 30.0, 1e3, 1e5)
TOLERANCE = 1e-4
_SATURATING = ("Tanh", "Sigmoid", "Erf")
_LEVELS = onnxruntime.GraphOptimizationLevel
Feed = dict[str, NDArray[Any]]
_Runtime = Callable[[Feed], Any]


def joined(outputs: Any) -> NDArray[np.float64]:
    return np.concatenate([np.ravel(output) for output in outputs]).astype(np.float64)


def open_session(model: onnx.ModelProto, level: Any = _LEVELS.ORT_DISABLE_ALL) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    settings.graph_optimization_level = level
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def feed_of(model: onnx.ModelProto, tensors: list[NDArray[Any]]) -> Feed:
    """The same bytes, however the model divides and shapes them."""
    raw, feed = raw_bytes(tensors), {}
    for name, sample in random_inputs(model).items():
        feed[name] = np.frombuffer(raw, sample.dtype, sample.size).reshape(sample.shape)
        raw = raw[sample.nbytes :]
    return feed


def run_program(program: Path, tensors: list[NDArray[Any]]) -> NDArray[np.float64]:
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
        return (open_session(model).run(None, {node.input[0]: x.astype(np.float64)})[0],)


def _in_double(model: onnx.ModelProto, feed: Feed) -> NDArray[np.float64]:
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
        return joined(ReferenceEvaluator(wide, new_ops=[MaxPool]).run(None, wide_feed))


def _nudged(model: onnx.ModelProto, step: float) -> onnx.ModelProto:
    """With `step` added to the result of each saturating function."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:]
    copy.graph.initializer.append(numpy_helper.from_array(np.array(step, np.float32), "judge.step"))
    for node in model.graph.node:
        copy.graph.node.append(node)
        if node.op_type in _SATURATING:
            exact = copy.graph.node[-1].output[0] = f"judge.{node.output[0]}"
            copy.graph.node.append(helper.make_node("Add", [exact, "judge.step"], node.output))
    return copy


def rounding_noise(model: onnx.ModelProto, tensors: list[NDArray[Any]]) -> float:
    """Float32 against float64, or what one rounding of a function does, if that is more.

    A program's tanh may end at -0.9999999, and a large number may then multiply what is left.
    """
    feed = feed_of(model, tensors)
    exact = _in_double(model, feed)
    noise = float(np.abs(joined(open_session(model).run(None, feed)) - exact).max())
    if any(node.op_type in _SATURATING for node in model.graph.node):
        for step in (2.0**-23, -(2.0**-23)):
            movement = np.abs(_in_double(_nudged(model, step), feed) - exact)
            noise = max(noise, float(movement[np.isfinite(movement)].max(initial=0)))
    return noise


def _runtimes(model: onnx.ModelProto, torch_folder: Path | None) -> dict[str, _Runtime]:
    plain, optimising = open_session(model), open_session(model, _LEVELS.ORT_ENABLE_ALL)
    runtimes: dict[str, _Runtime] = {
        "onnxruntime": lambda feed: plain.run(None, feed),
        "onnxruntime with its optimisations": lambda feed: optimising.run(None, feed),
    }
    if torch_folder:
        runtimes["PyTorch"] = lambda feed: evaluate_in_torch(torch_folder, feed.values()).outputs
    return runtimes


def find_difference(
    source: onnx.ModelProto,
    program: Path,
    model: onnx.ModelProto,
    torch_folder: Path | None = None,
) -> str | None:
    """How `model`, or what `--torch` wrote with it, differs from the program, if it does.

    Inputs that overflow prove nothing.
    """
    onnx.checker.check_model(model, full_check=True)
    runtimes, source_session = _runtimes(model, torch_folder), open_session(source)
    agreements = dict.fromkeys(runtimes, 0)
    for seed, scale in enumerate(SCALES, 1000):
        tensors = [
            tensor * np.float32(scale) if tensor.dtype == np.float32 else tensor
            for tensor in random_inputs(source, seed).values()
        ]
        expected, noise = run_program(program, tensors), None
        of_source = joined(source_session.run(None, feed_of(source, tensors)))
        for name, runtime in runtimes.items():
            actual = joined(runtime(feed_of(model, tensors)))
            if actual.shape != expected.shape:
                return f"in {name} it has {actual.size} outputs, and the program {expected.size}"
            if not np.isfinite(expected).all() or not np.isfinite(of_source).all():
                continue
            error, largest = np.abs(actual - expected).max(), np.abs(expected).max()
            if not error <= TOLERANCE * largest:
                noise = noise or max(
                    rounding_noise(model, tensors), rounding_noise(source, tensors)
                )
                if not error <= 10 * noise:
                    return f"in {name} at scale {scale:g} it is off by {error:.3g} in {largest:.3g}"
            agreements[name] += error <= 100 * TOLERANCE * largest
    if not all(agreements.values()):
        return "rounding or overflow drowns the comparison on every input"
    return None
