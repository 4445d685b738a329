"""The LiteRT recipe: onnx2tf writes a .tflite file, which the host runs on XNNPACK."""

import math
import sys
from pathlib import Path

import onnx

from compile_model.commands import run_step
from compile_model.engines.installed import folder_of
from compile_model.link import HOST, Parts, tensor_macros
from compile_model.source import fix_output_shapes, fold_shapes, rename, shape_of


def _flatten_outputs(graph: onnx.GraphProto) -> None:
    """onnx2tf would leave an image with its channels last. A vector has only one layout."""
    for index, value in enumerate(graph.output):
        if len(shape := shape_of(value)) > 2:
            name, flat = f"flat{index}.{value.name}", [1, math.prod(shape)]
            graph.node.append(onnx.helper.make_node("Flatten", [value.name], [name], axis=0))
            element_type = value.type.tensor_type.elem_type
            value.CopyFrom(onnx.helper.make_tensor_value_info(name, element_type, flat))


def build(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    fold_shapes(model)
    fix_output_shapes(model)
    _flatten_outputs(model.graph)
    # The host finds tensors by name, and onnx2tf respells those that are no identifiers.
    rename(model.graph, {value.name: f"output{i}" for i, value in enumerate(model.graph.output)})
    # onnx2tf guesses the shapes that the model does not state.
    onnx.save(onnx.shape_inference.infer_shapes(model), work / "model.onnx")
    packages = folder_of("litert")
    worker = Path(__file__).with_name("litert_worker.py")
    run_step("onnx2tf cannot convert the model", work, sys.executable, "-I", worker, packages)
    return Parts(
        host="litert.c",
        objects=[HOST / "buffers.c"],
        libraries=[packages / "ai_edge_litert" / "libLiteRt.so"],
        macros=tensor_macros(model),
        embedded={"model_file": work / "model_float32.tflite"},
    )
