"""A model's layers, in a form that does not depend on how a compiler spells or folds them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_Vector = NDArray[np.float64]
_LARGEST_SHAPE_CONSTANT = 64


@dataclass
class Layer:
    """Its result is `scale * (weights applied to the input) + shift`, for each output channel."""

    kind: str
    dimensions: dict[str, int]
    weights: NDArray[Any] = field(default_factory=lambda: np.zeros((0, 0)))
    """A row for each output channel."""
    has_shift: bool = False

    def __post_init__(self) -> None:
        self.scale = np.ones(len(self.weights))
        self.shift = np.zeros(len(self.weights))
        self.shift_terms = np.zeros(len(self.weights))
        """The sum of the magnitudes that made the shift, which bounds its rounding error."""

    def multiply(self, factor: _Vector) -> None:
        self.scale, self.shift = self.scale * factor, self.shift * factor
        self.shift_terms = self.shift_terms * np.abs(factor)

    def add(self, term: _Vector) -> None:
        self.shift, self.shift_terms = self.shift + term, self.shift_terms + np.abs(term)
        self.has_shift = True


class _Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes = model.graph.node
        self.tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        self.users: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self.tensors[node.output[0]] = node.attribute[0].t
            for name in node.input:
                self.users[name].append(node)
        self.shapes = _infer_shapes(model)

    def constant(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.tensors[name])

    def is_constant(self, node: onnx.NodeProto, slot: int) -> bool:
        return slot < len(node.input) and node.input[slot] in self.tensors


def _infer_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Inference copies the model, so it gets one whose weights are inputs."""
    graph = model.graph
    small, inputs = [], {value.name: value for value in graph.input}
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_SHAPE_CONSTANT:
            small.append(tensor)
        else:
            inputs[tensor.name] = helper.make_tensor_value_info(
                tensor.name, tensor.data_type, tensor.dims
            )
    light = helper.make_graph(
        graph.node, "light", list(inputs.values()), graph.output, small, value_info=graph.value_info
    )
    light = onnx.shape_inference.infer_shapes(
        helper.make_model(light, opset_imports=model.opset_import)
    ).graph
    shapes = {
        value.name: [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
        for value in (*light.input, *light.value_info, *light.output)
    }
    return defaultdict(list, shapes)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _window(graph: _Graph, node: onnx.NodeProto, kernel: list[int]) -> dict[str, int]:
    """The output's size stands for the padding at the end, which a stride may leave unused."""
    attributes, rank = _attributes(node), len(kernel)
    lists = {
        "kernel": kernel,
        "stride": attributes.get("strides", [1] * rank),
        "dilation": attributes.get("dilations", [1] * rank),
        "pad": attributes.get("pads", [0] * rank)[:rank],
        "size": graph.shapes[node.output[0]][2:],
    }
    return {f"{name}{axis}": size for name in lists for axis, size in enumerate(lists[name])}


def _contraction(graph: _Graph, node: onnx.NodeProto) -> Layer:
    attributes, weights = _attributes(node), graph.constant(node.input[1])
    dimensions = {}
    if node.op_type.startswith("Conv"):
        groups = attributes.get("group", 1)
        dimensions = _window(graph, node, list(weights.shape[2:])) | {"groups": groups}
        if node.op_type == "ConvTranspose":
            weights = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
            weights = weights.reshape(-1, *weights.shape[2:])
    elif not attributes.get("transB"):
        weights = weights.reshape(-1, weights.shape[-1]).T
    dimensions |= {"outputs": weights.shape[0], "inputs": weights.shape[1]}
    layer = Layer("contraction", dimensions, weights.reshape(len(weights), -1))
    layer.multiply(np.array(attributes.get("alpha", 1.0)))
    if graph.is_constant(node, 2):
        layer.add(attributes.get("beta", 1.0) * graph.constant(node.input[2]).astype(float).ravel())
    return layer


def _pool(graph: _Graph, node: onnx.NodeProto) -> Layer | None:
    """One that takes whole axes is the same as a reduction, and one that only copies is none."""
    kind = "maximum" if "Max" in node.op_type else "mean"
    before, after = graph.shapes[node.input[0]], graph.shapes[node.output[0]]
    if kernel := _attributes(node).get("kernel_shape"):
        axes = zip(kernel, before[2:], after[2:], strict=False)
        if any((taps, new) not in ((1, old), (old, 1)) for taps, old, new in axes):
            return Layer(kind, _window(graph, node, kernel) | {"outputs": math.prod(after[:2])})
    outputs, inputs = math.prod(after), math.prod(before)
    return (
        Layer(kind, {"outputs": outputs, "terms": inputs // outputs}) if inputs > outputs else None
    )


def _fold(graph: _Graph, node: onnx.NodeProto, layer: Layer, axis: int) -> bool:
    """Fold `node` into the layer, if it scales or shifts each channel by constants."""
    if node.op_type == "BatchNormalization":
        if axis != 1 or not all(graph.is_constant(node, slot) for slot in range(1, 5)):
            return False
        gamma, beta, mean, variance = (
            graph.constant(name).astype(float) for name in node.input[1:]
        )
        layer.add(-mean)
        layer.multiply(gamma / np.sqrt(variance + _attributes(node).get("epsilon", 1e-5)))
        layer.add(beta)
        return True
    slots = {"Add": (0, 1), "Mul": (0, 1), "Sub": (1,), "Div": (1,)}.get(node.op_type, ())
    names = [node.input[slot] for slot in slots if graph.is_constant(node, slot)]
    if len(names) != 1:
        return False
    dims, rank = list(graph.tensors[names[0]].dims), len(graph.shapes[node.output[0]])
    along_axis = ([1] * (max(rank, 2) - len(dims)) + dims)[axis]
    if math.prod(dims) != along_axis or along_axis not in (1, len(layer.weights)):
        return False
    vector = graph.constant(names[0]).astype(float).ravel()
    if node.op_type in ("Add", "Sub"):
        layer.add(vector if node.op_type == "Add" else -vector)
    else:
        layer.multiply(vector if node.op_type == "Mul" else 1 / vector)
    return True


def _start_layer(graph: _Graph, node: onnx.NodeProto) -> Layer | None:
    if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") and graph.is_constant(node, 1):
        return _contraction(graph, node)
    if node.op_type.endswith("Pool") or node.op_type in ("ReduceMean", "ReduceMax"):
        return _pool(graph, node)
    if node.op_type == "Gather" and graph.is_constant(node, 0):
        table = np.atleast_1d(graph.constant(node.input[0]))
        table = table.reshape(len(table), -1)
        picks = math.prod(graph.shapes[node.input[1]])
        return Layer("lookup", {"rows": len(table), "width": table.shape[1], "ids": picks}, table)
    shape = graph.shapes[node.output[0]]
    if len(shape) < 2 or not any(
        math.prod(graph.tensors[name].dims) > 1 for name in node.input if name in graph.tensors
    ):
        return None
    layer = Layer("scale", {"outputs": shape[1]}, np.ones((shape[1], 1)))
    return layer if _fold(graph, node, layer, 1) else None


def find_layers(model: onnx.ModelProto) -> list[Layer]:
    graph = _Graph(model)
    layers, folded = [], set()
    for node in graph.nodes:
        if node.output[0] in folded or (layer := _start_layer(graph, node)) is None:
            continue
        layers.append(layer)
        axis, result = -1 if node.op_type == "MatMul" else 1, node.output[0]
        while (
            layer.kind in ("contraction", "scale")
            and len(graph.users[result]) == 1
            and _fold(graph, graph.users[result][0], layer, axis)
        ):
            result = graph.users[result][0].output[0]
            folded.add(result)
    return layers
