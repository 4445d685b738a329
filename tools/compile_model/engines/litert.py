"""The LiteRT recipe: onnx2tf writes a .tflite file, which the host runs on XNNPACK."""

import sys
from pathlib import Path

import onnx

from compile_model.commands import run_step
from compile_model.engines.installed import folder_of
from compile_model.link import HOST, Parts, tensor_macros
from compile_model.source import fix_output_shapes, fold_shapes, rename


def build(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    fold_shapes(model)
    fix_output_shapes(model)
    # The host finds tensors by name, and onnx2tf respells those that are no identifiers.
    rename(model.graph, {value.name: f"output{i}" for i, value in enumerate(model.graph.output)})
    onnx.save(model, work / "model.onnx")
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
