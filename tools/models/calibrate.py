"""Fit a random network's normalisation to its activations, as training would have.

Without this, a deep network's activations vanish or explode, and its output forgets the input.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from models.inputs import random_inputs

_Array = NDArray[Any]
_SAMPLE_SEEDS = range(100, 106)


def calibrate(model: onnx.ModelProto) -> onnx.ModelProto:
    """Centre and scale each batch norm, and each Conv and Gemm that has a bias, in place.

    Such a layer ends with the standard deviation that it would have on standard normal values.
    Layers must not share weights.
    """
    graph = model.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    last_reader = {name: index for index, node in enumerate(graph.node) for name in node.input}
    samples = [random_inputs(model, seed) for seed in _SAMPLE_SEEDS]
    for index, node in enumerate(graph.node):
        constants = {
            name: numpy_helper.to_array(tensors[name]) for name in node.input if name in tensors
        }
        fitted: dict[str, _Array] = {}
        if node.op_type == "BatchNormalization":
            fitted = _fit_batch_norm(node, [sample[node.input[0]] for sample in samples])
        elif node.op_type in ("Conv", "Gemm") and len(node.input) == 3:
            fitted = _fit_layer(model, node, constants, samples)
        for name, value in fitted.items():
            constants[name] = value.astype(np.float32)
            tensors[name].raw_data = constants[name].tobytes()
        for sample, outputs in zip(samples, _run(model, node, constants, samples), strict=True):
            sample.update(zip(node.output, outputs, strict=True))
            for name in node.input:
                if last_reader[name] == index:
                    sample.pop(name, None)
    return model


def _fit_batch_norm(node: onnx.NodeProto, inputs: Sequence[_Array]) -> dict[str, _Array]:
    mean, variance = _channel_moments(inputs)
    # A small map gives few values, so one channel's own variance may be far too low.
    variance = np.maximum((variance + variance.mean()) / 2, _least_variance(mean))
    return {node.input[3]: mean, node.input[4]: variance}


def _fit_layer(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    constants: dict[str, _Array],
    samples: Sequence[dict[str, _Array]],
) -> dict[str, _Array]:
    weights, bias = node.input[1:]
    unbiased = constants | {bias: np.zeros_like(constants[bias])}
    mean, variance = _channel_moments([each[0] for each in _run(model, node, unbiased, samples)])
    wanted = np.square(constants[weights]).sum(dtype=np.float64) / len(mean)
    gain = float(np.sqrt(wanted / max(variance.mean(), _least_variance(mean))))
    return {weights: gain * constants[weights], bias: constants[bias] - gain * mean}


def _least_variance(mean: _Array) -> float:
    """An average over a map hardly varies, and scaling that up would scale rounding noise too."""
    return float(np.mean(mean**2)) / 4


def _channel_moments(values: Sequence[_Array]) -> tuple[_Array, _Array]:
    batch = np.concatenate(values)
    axes = (0, *range(2, batch.ndim))
    return batch.mean(axes, dtype=np.float64), batch.var(axes, dtype=np.float64)


def _run(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    constants: dict[str, _Array],
    samples: Sequence[dict[str, _Array]],
) -> list[list[_Array]]:
    """The node's outputs for each sample."""
    feeds = [{name: (sample | constants)[name] for name in node.input} for sample in samples]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds[0].items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    single = helper.make_model(
        helper.make_graph([node], node.name, inputs, outputs),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(single.SerializeToString(), settings)
    return [session.run(None, feed) for feed in feeds]
