"""Inputs for a model, and the raw form in which compiled programs read them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray


def random_inputs(model: onnx.ModelProto, seed: int = 0) -> dict[str, NDArray[Any]]:
    """Values for each input, in the model's order. Symbolic sizes become 1.

    They are standard normal, except that token ids are uniform over the model's vocabulary, and
    other integers over the range of their type.
    """
    rng = np.random.default_rng(seed)
    constants = {tensor.name for tensor in model.graph.initializer}
    vocabulary = _vocabulary(model)
    inputs = {}
    for value in model.graph.input:
        if value.name not in constants:
            tensor = value.type.tensor_type
            shape = [max(dim.dim_value, 1) for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if vocabulary and dtype in (np.int32, np.int64):
                inputs[value.name] = rng.integers(vocabulary, size=shape).astype(dtype)
            elif dtype.kind in "iu":
                limits = np.iinfo(dtype)
                inputs[value.name] = rng.integers(limits.min, limits.max, shape, dtype, True)
            else:
                inputs[value.name] = rng.standard_normal(shape).astype(dtype)
    return inputs


def _vocabulary(model: onnx.ModelProto) -> int:
    """The rows of the smallest constant table that a Gather reads, or 0 without one."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    rows = [
        shapes[node.input[0]][next((item.i for item in node.attribute if item.name == "axis"), 0)]
        for node in model.graph.node
        if node.op_type == "Gather" and node.input[0] in shapes
    ]
    return int(min(rows, default=0))


def raw_bytes(tensors: Iterable[NDArray[Any]]) -> bytes:
    """The tensors' elements in row-major order, one tensor after the other."""
    return b"".join(tensor.tobytes() for tensor in tensors)
