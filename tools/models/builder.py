"""Build ONNX graphs layer by layer, with seeded random weights."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Pair = int | tuple[int, int]
"""One value for both axes of a map, or (height, width)."""
Pads = Pair | tuple[int, int, int, int]
"""A Pair, or (top, left, bottom, right)."""


def _pair(value: Pair) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)


def _pads(value: Pads) -> list[int]:
    return [value] * 4 if isinstance(value, int) else list(value) * (4 // len(value))


class GraphBuilder:
    """A graph under construction. Tensors are named by strings, and their shapes are known.

    `sparsity` is the share of random Conv and Gemm weights that are exactly zero.
    """

    def __init__(
        self, name: str = "model", *, seed: int = 0, sparsity: float = 0.0, opset: int = 17
    ) -> None:
        if not 0 <= sparsity < 1:
            raise ValueError(f"sparsity must be at least 0 and less than 1, not {sparsity}")
        self.rng = np.random.default_rng(seed)
        self.floats: DTypeLike = np.float32
        self._name = name
        self._sparsity = sparsity
        self._opset = opset
        self._inputs: list[str] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._types: dict[str, onnx.TypeProto] = {}
        self._name_counts: Counter[str] = Counter()

    def shape(self, tensor: str) -> tuple[int, ...]:
        return tuple(dim.dim_value for dim in self._types[tensor].tensor_type.shape.dim)

    def input(
        self, shape: Sequence[int], name: str | None = None, *, dtype: DTypeLike = np.float32
    ) -> str:
        name = name or self._fresh_name("input")
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._types[name] = helper.make_tensor_type_proto(element_type, shape)
        self._inputs.append(name)
        return name

    def constant(self, value: ArrayLike, stem: str = "constant") -> str:
        """Add an initializer. Floating-point values become the builder's `floats`."""
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(self.floats)
        tensor = numpy_helper.from_array(array, self._fresh_name(stem))
        self._constants[tensor.name] = tensor
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, array.shape)
        return tensor.name

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add any operator with one output. An empty name skips an optional input."""
        return self.node_with_outputs(op_type, 1, *inputs, **attributes)[0]

    def node_with_outputs(
        self, op_type: str, count: int, *inputs: str, **attributes: Any
    ) -> list[str]:
        """Add any operator with `count` outputs."""
        outputs = [self._fresh_name(op_type.lower()) for _ in range(count)]
        node = helper.make_node(op_type, inputs, outputs, name=outputs[0], **attributes)
        self._types |= onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op_type, self._opset),
            node,
            {name: self._types[name] for name in inputs if name},
            # Only small constants can be shapes or axes, and weights are slow to pass.
            {
                name: self._constants[name]
                for name in inputs
                if name in self._constants and len(self.shape(name)) < 2
            },
        )
        self._nodes.append(node)
        return outputs

    def random_weights(self, shape: Sequence[int], gain: float = 1.0) -> NDArray[np.float64]:
        """Weights, output axis first, that multiply a signal's mean square by gain squared."""
        rows, size = shape[0], math.prod(shape)
        kept = max(rows, round(size * (1 - self._sparsity)))
        weights = self.rng.normal(0, gain * math.sqrt(rows / kept), size)
        order = self.rng.permutation(size)
        if kept < size:
            # Each output keeps one positive weight, or narrow layers would cut the input off.
            row_size = size // rows
            anchors = np.arange(rows) * row_size + self.rng.integers(row_size, size=rows)
            weights[anchors] = gain * math.sqrt(rows / kept) * self.rng.uniform(0.5, 1.3, rows)
            weights[order[~np.isin(order, anchors)][kept - rows :]] = 0
        return weights.reshape(shape)

    def conv(
        self,
        x: str,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        pad: Pads | None = None,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool | ArrayLike = True,
        weights: ArrayLike | None = None,
    ) -> str:
        """Add a Conv. The default padding keeps the map's size for odd kernels at stride 1."""
        height, width = _pair(kernel)
        dilations = _pair(dilation)
        if pad is None:
            pad = (height // 2 * dilations[0], width // 2 * dilations[1])
        if weights is None:
            weights = self.random_weights((channels, self.shape(x)[1] // groups, height, width))
        return self.node(
            "Conv",
            x,
            self.constant(weights, "weights"),
            *self._bias(bias, channels),
            kernel_shape=[height, width],
            strides=_pair(stride),
            pads=_pads(pad),
            dilations=dilations,
            group=groups,
        )

    def gemm(
        self,
        x: str,
        features: int,
        *,
        bias: bool | ArrayLike = True,
        weights: ArrayLike | None = None,
    ) -> str:
        """Add a Gemm with weights of shape (features, inputs)."""
        if weights is None:
            weights = self.random_weights((features, self.shape(x)[1]))
        operands = [self.constant(weights, "weights"), *self._bias(bias, features)]
        return self.node("Gemm", x, *operands, transB=1)

    def batch_norm(
        self, x: str, parameters: Sequence[ArrayLike] | None = None, *, epsilon: float = 1e-5
    ) -> str:
        """Add a BatchNormalization; `parameters` are scale, shift, mean and variance."""
        if parameters is None:
            channels = self.shape(x)[1]
            parameters = [
                self.rng.uniform(0.7, 1.5, channels),
                self.rng.normal(0, 0.1, channels),
                self.rng.normal(0, 0.1, channels),
                self.rng.uniform(0.5, 1.5, channels),
            ]
        stems = ("scale", "shift", "mean", "variance")
        names = [self.constant(value, stem) for value, stem in zip(parameters, stems, strict=True)]
        return self.node("BatchNormalization", x, *names, epsilon=epsilon)

    def max_pool(
        self,
        x: str,
        kernel: Pair,
        *,
        stride: Pair | None = None,
        pad: Pads = 0,
        ceil_mode: bool = False,
    ) -> str:
        more = {"ceil_mode": 1} if ceil_mode else {}
        return self._pool("MaxPool", x, kernel, stride, pad, **more)

    def average_pool(
        self,
        x: str,
        kernel: Pair,
        *,
        stride: Pair | None = None,
        pad: Pads = 0,
        count_include_pad: bool = False,
    ) -> str:
        return self._pool(
            "AveragePool", x, kernel, stride, pad, count_include_pad=int(count_include_pad)
        )

    def global_average_pool(self, x: str) -> str:
        return self.node("GlobalAveragePool", x)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def add(self, a: str, b: str) -> str:
        return self.node("Add", a, b)

    def mul(self, a: str, b: str) -> str:
        return self.node("Mul", a, b)

    def sigmoid(self, x: str) -> str:
        return self.node("Sigmoid", x)

    def concat(self, *parts: str, axis: int = 1) -> str:
        return self.node("Concat", *parts, axis=axis)

    def split(self, x: str, count: int, *, axis: int = 1) -> list[str]:
        """Cut `x` into `count` equal parts."""
        more = {"num_outputs": count} if self._opset >= 18 else {}
        return self.node_with_outputs("Split", count, x, axis=axis, **more)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", x, self.constant(shape, "shape"))

    def flatten(self, x: str) -> str:
        return self.node("Flatten", x, axis=1)

    def softmax(self, x: str, axis: int = -1) -> str:
        return self.node("Softmax", x, axis=axis)

    def model(self, *outputs: str) -> onnx.ModelProto:
        """Return the checked model that computes `outputs`."""
        graph = helper.make_graph(
            self._nodes,
            self._name,
            [helper.make_value_info(name, self._types[name]) for name in self._inputs],
            [helper.make_value_info(name, self._types[name]) for name in outputs],
            list(self._constants.values()),
        )
        model = helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", self._opset)]
        )
        onnx.checker.check_model(model)
        return model

    def _fresh_name(self, stem: str) -> str:
        self._name_counts[stem] += 1
        return f"{stem}_{self._name_counts[stem]}"

    def _bias(self, bias: bool | ArrayLike, size: int) -> list[str]:
        if bias is False:
            return []
        return [self.constant(self.rng.normal(0, 0.1, size) if bias is True else bias, "bias")]

    def _pool(
        self, op_type: str, x: str, kernel: Pair, stride: Pair | None, pad: Pads, **more: int
    ) -> str:
        strides = _pair(kernel if stride is None else stride)
        return self.node(
            op_type, x, kernel_shape=_pair(kernel), strides=strides, pads=_pads(pad), **more
        )
