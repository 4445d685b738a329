"""The engines that read ONNX themselves. Nothing is compiled, so there are no names to scramble."""

import importlib.metadata
from pathlib import Path

import numpy as np
import onnx

from compile_model.commands import run_step
from compile_model.engines.installed import folder_of
from compile_model.link import HOST, Parts, tensor_macros
from compile_model.source import fix_output_shapes, fold_shapes


def _embed(model: onnx.ModelProto, work: Path) -> dict[str, Path]:
    fix_output_shapes(model)
    onnx.save(model, work / "model.onnx")
    return {"model_file": work / "model.onnx"}


def build_onnxruntime(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    package = importlib.metadata.distribution("onnxruntime")
    name = f"onnxruntime/capi/libonnxruntime.so.{package.version}"
    # The loader looks for the name that the library gives itself, which the wheel lacks.
    library = folder_of("onnxruntime") / "libonnxruntime.so.1"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        link = library.with_name(work.name)
        link.symlink_to(str(package.locate_file(name)))
        link.replace(library)
    embedded = _embed(model, work)
    return Parts(
        host="onnxruntime.c",
        objects=[HOST / "buffers.c"],
        libraries=[library],
        macros=tensor_macros(model),
        embedded=embedded,
    )


def build_openvino(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    package = folder_of("openvino") / "openvino"
    embedded = _embed(model, work)
    return Parts(
        host="openvino.c",
        objects=[HOST / "buffers.c"],
        libraries=list(package.glob("libs/libopenvino_c.so*")),
        include_folders=[package / "include"],
        macros=tensor_macros(model),
        embedded=embedded,
    )


def _bounds_as_attributes(graph: onnx.GraphProto) -> None:
    """OpenCV 4.6 knows only the Clip of opset 6."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Clip" and {*node.input[1:]} <= {"", *constants}:
            bounds = {"min": -np.inf, "max": np.inf} | {
                bound: onnx.numpy_helper.to_array(constants[name]).item()
                for bound, name in zip(("min", "max"), node.input[1:], strict=False)
                if name
            }
            node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in bounds.items())
            del node.input[1:]


def build_opencv(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    fold_shapes(model)
    fix_output_shapes(model)
    _bounds_as_attributes(model.graph)
    embedded = _embed(model, work)
    macros = tensor_macros(model)
    defines = (
        f"-DMODEL_INPUTS={len(model.graph.input)}",
        f"-DMODEL_OUTPUTS={len(model.graph.output)}",
        f"-DMODEL_TENSOR_NAMES={macros['MODEL_TENSOR_NAMES']}",
    )
    flags = ("-O2", "-fPIE", "-isystem/usr/include/opencv4", "-D_Noreturn=[[noreturn]]", "-c")
    run_step("cannot compile OpenCV's host", work, "c++", *flags, *defines, HOST / "opencv.cpp")
    return Parts(
        host="buffers.c",
        objects=[work / "opencv.o"],
        libraries=[],
        system_libraries=["opencv_dnn", "opencv_core", "stdc++"],
        macros=macros,
        embedded=embedded,
    )
