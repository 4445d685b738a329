"""Inputs for a model, and the raw form in which compiled programs read them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray


def random_inputs(model: onnx.ModelProto, seed: int = 0) -> dict[str, NDArray[Any]]:
    """Standard normal values for each input, in the model's order. Symbolic sizes become 1."""
    rng = np.random.default_rng(seed)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = {}
    for value in model.graph.input:
        if value.name not in constants:
            tensor = value.type.tensor_type
            shape = [max(dim.dim_value, 1) for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            inputs[value.name] = rng.standard_normal(shape).astype(dtype)
    return inputs


def raw_bytes(tensors: Iterable[NDArray[Any]]) -> bytes:
    """The tensors' elements in row-major order, one tensor after the other."""
    return b"".join(tensor.tobytes() for tensor in tensors)
