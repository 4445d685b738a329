"""Read an ONNX file and give it the fixed interface that a compiled program needs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from compile_model.errors import CompileError

OLDEST_OPSET = 11
STANDARD_DOMAINS = ("", "ai.onnx")


@dataclass(frozen=True)
class Source:
    """A model whose inputs have fixed shapes and are named input0, input1 and so on."""

    model: onnx.ModelProto
    input_sizes: list[int]
    """In bytes."""


def opset_of(model: onnx.ModelProto) -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
    return max(versions, default=0)


def load_source(path: Path, *, keep_names: bool = False) -> Source:
    model = _read(path)
    if opset_of(model) < OLDEST_OPSET:
        raise CompileError(f"{path} has opset {opset_of(model)}; {OLDEST_OPSET} or later is needed")
    graph = model.graph
    # Old exporters list the weights among the inputs too.
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    del graph.input[:]
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)

    if not inputs:
        raise CompileError(f"{path} has no inputs")
    input_sizes = [_fix_shape(value) for value in graph.input]
    if not keep_names:
        # The host finds inputs by these names, and the model's own could give away an operator.
        rename(graph, {value.name: f"input{index}" for index, value in enumerate(graph.input)})
    return Source(model, input_sizes)


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from error
    except (DecodeError, onnx.checker.ValidationError) as error:
        reason = str(error).partition("\n")[0]
        raise CompileError(f"{path} is not a valid ONNX model: {reason}") from error
    return model


def _fix_shape(value: onnx.ValueInfoProto) -> int:
    """Set a symbolic batch size to 1, and return the tensor's size in bytes."""
    if not value.type.HasField("tensor_type"):
        raise CompileError(f"input '{value.name}' is not a tensor")
    tensor = value.type.tensor_type
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.dim_value <= 0:
            if axis > 0:
                raise CompileError(f"input '{value.name}' has no fixed size on axis {axis}")
            dim.dim_value = 1
    item_size: int = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
    return item_size * math.prod(int(dim.dim_value) for dim in tensor.shape.dim)


def shape_of(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def _run_on_zeros(model: onnx.ModelProto) -> list[NDArray[np.generic]]:
    import onnxruntime

    zeros = {
        value.name: np.zeros(
            shape_of(value), onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        )
        for value in model.graph.input
    }
    return list(onnxruntime.InferenceSession(model.SerializeToString()).run(None, zeros))


def fold_shapes(model: onnx.ModelProto) -> None:
    """Replace what is computed from sizes and constants alone by its value."""
    graph = model.graph
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    folded: set[str] = set()
    for node in graph.node:
        others = set(node.input) - constants
        if node.op_type == "Shape" or (others and others <= folded):
            folded |= set(node.output)
    kept = [node for node in graph.node if node.output[0] not in folded]
    needed = sorted(folded.intersection(name for node in kept for name in node.input))
    if not needed:
        return
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in needed)
    graph.initializer.extend(map(onnx.numpy_helper.from_array, _run_on_zeros(probe), needed))
    for field in ("node", "value_info"):
        graph.ClearField(field)
    graph.node.extend(kept)


def fix_output_shapes(model: onnx.ModelProto) -> None:
    """Replace symbolic sizes by those that a run gives."""
    if all(all(shape_of(value)) for value in model.graph.output):
        return
    for value, result in zip(model.graph.output, _run_on_zeros(model), strict=True):
        element_type = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type, result.shape))


def type_table(values: Iterable[onnx.ValueInfoProto]) -> str:
    """For each tensor, DLPack's type code and the bits, as a list in C."""
    codes = {"i": 0, "u": 1, "f": 2, "b": 6}
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    dtypes = (to_dtype(value.type.tensor_type.elem_type) for value in values)
    return ",".join(f"{codes[dtype.kind]},{8 * dtype.itemsize}" for dtype in dtypes)


def rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    """Rename tensors, moving aside any other that already has one of the new names."""
    taken = set(names.values())

    def renamed(name: str) -> str:
        return names.get(name, f"{name}.original" if name in taken else name)

    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = renamed(value.name)
    for tensor in graph.initializer:
        tensor.name = renamed(tensor.name)
    for node in graph.node:
        node.input[:] = map(renamed, list(node.input))
        node.output[:] = map(renamed, list(node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, names)
