"""The ncnn recipe. ncnn comes only as a Python module, so the host embeds an interpreter."""

import math
import re
import sys
import sysconfig
from pathlib import Path

import onnx

from compile_model.commands import run_step
from compile_model.engines.installed import folder_of
from compile_model.errors import CompileError
from compile_model.link import HOST, Parts, tensor_macros
from compile_model.opset import spell_out_splits
from compile_model.source import fix_output_shapes, fold_shapes, shape_of


def _split_batch(shape: list[int], name: str, example: str) -> tuple[int, list[int]]:
    """ncnn keeps the batch axis apart. Only pnnx's example script tells which one that is."""
    found = re.search(rf"\b{name}\.numpy\(\), batch_index=(\d+)", example)
    axis = int(found[1]) if found else len(shape)
    batch = shape[axis] if axis < len(shape) else 1
    if batch > 1 and math.prod(shape[:axis]) > 1:
        raise CompileError("pnnx takes an inner axis of an input for the batch")
    return batch, shape[:axis] + shape[axis + 1 :] or [1]


def build(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    graph, packages = model.graph, folder_of("ncnn")
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    if types != {onnx.TensorProto.FLOAT}:
        raise CompileError("the ncnn recipe takes only float32 inputs and outputs")
    fold_shapes(model)
    fix_output_shapes(model)
    # Otherwise pnnx writes a layer that crashes ncnn.
    spell_out_splits(model)
    onnx.save(model, work / "model.onnx")
    run_step("pnnx cannot convert the model", work, packages / "pnnx/pnnx", "model.onnx", "fp16=0")
    if not (work / "model_ncnn.py").exists():
        raise CompileError("pnnx cannot convert the model")
    example = (work / "model_ncnn.py").read_text()
    inputs = [_split_batch(shape_of(x), f"in{i}", example) for i, x in enumerate(graph.input)]
    (module,) = packages.glob("ncnn/ncnn.*.so")
    script = (
        # The extension module alone and by its path, which a confined program may load.
        "import sys, _frozen_importlib as imports, _frozen_importlib_external as files",
        f"spec = files.spec_from_file_location('ncnn', {str(module)!r})",
        "sys.modules['ncnn'] = imports.module_from_spec(spec)",
        "spec.loader.exec_module(sys.modules['ncnn'])",
        (HOST / "ncnn_script.py").read_text(),
        f"model = Model({inputs})",
    )
    (work / "script.py").write_text("\n".join(script))
    return Parts(
        host="ncnn.c",
        objects=[HOST / "buffers.c"],
        libraries=[],
        system_libraries=[f"python{sysconfig.get_python_version()}"],
        include_folders=[Path(sysconfig.get_path("include"))],
        macros=tensor_macros(model) | {"PYTHON_HOME": f'L"{sys.base_prefix}"'},
        embedded={
            "model_script": work / "script.py",
            "model_layers": work / "model.ncnn.param",
            "model_weights": work / "model.ncnn.bin",
        },
    )
