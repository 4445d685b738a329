"""The AOTInductor recipe. The program has the objects of PyTorch's model library, and no Python."""

from pathlib import Path

import onnx

from compile_model.commands import run_step
from compile_model.engines.installed import folder_of
from compile_model.link import HOST, Parts, tensor_macros
from compile_model.opset import lower_opset
from compile_model.source import fix_output_shapes, fold_shapes

_NEWEST_OPSET = 17
"""onnx2torch lacks most later versions of operators."""
_LIBRARIES = ("libtorch_cpu.so", "libc10.so", "libsleef.so", "libomp.so", "libstdc++.so.6")


def build(model: onnx.ModelProto, work: Path, _scramble: bool) -> Parts:
    fold_shapes(model)
    fix_output_shapes(model)
    lower_opset(model, _NEWEST_OPSET)
    onnx.save(model, work / "model.onnx")
    prefix = folder_of("aotinductor")
    worker = Path(__file__).with_name("aotinductor_worker.py")
    run_step("PyTorch cannot compile the model", work, prefix / "bin" / "python", "-I", worker)
    return Parts(
        host="aotinductor.c",
        objects=[HOST / "buffers.c", *sorted(work.glob("*.o"))],
        libraries=[prefix / "lib" / name for name in _LIBRARIES],
        macros=tensor_macros(model),
    )
