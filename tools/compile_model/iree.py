"""The IREE recipe. Its runtime comes only as a program, so the host carries that and becomes it."""

import importlib.metadata
import re
from pathlib import Path

import onnx

from compile_model.commands import installed, run_step
from compile_model.link import Parts
from compile_model.source import fix_output_shapes, opset_of, shape_of

_OLDEST_OPSET = 17
_TARGET = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-debug-symbols=false",
    "--iree-input-demote-f64-to-f32=false",
)


def _describe(value: onnx.ValueInfoProto) -> str:
    """As in 1x3x224x224xf32."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    element = (
        "i1" if dtype.kind == "b" else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
    )
    return "x".join([*map(str, shape_of(value)), element])


def _scramble(module: Path) -> None:
    """A kernel's name goes on from its number with the operator and the shape."""
    names = re.compile(rb"(?<=dispatch_\d)[\w$]{8,}")
    module.write_bytes(
        names.sub(lambda name: re.sub(rb"[a-z]", b"x", name[0]), module.read_bytes())
    )


def build(model: onnx.ModelProto, work: Path, scramble: bool, *, cpu: str = "haswell") -> Parts:
    fix_output_shapes(model)
    model.graph.name = "main"
    onnx.save(model, work / "model.onnx")
    opset = f"--opset-version={max(opset_of(model), _OLDEST_OPSET)}"
    translate = (installed("iree-import-onnx"), "model.onnx", opset, "-o", "model.mlir")
    run_step("IREE cannot read the model", work, *translate)
    module = work / "model.vmfb"
    target = (*_TARGET, f"--iree-llvmcpu-target-cpu={cpu}")
    command = (installed("iree-compile"), "model.mlir", *target, "-o", module)
    run_step("IREE cannot compile the model", work, *command)
    if scramble:
        _scramble(module)
    package = importlib.metadata.distribution("iree-base-runtime")
    runtime = Path(str(package.locate_file("iree/_runtime_libs/iree-run-module")))
    forms = ",".join(f'"{_describe(value)}"' for value in model.graph.input)
    return Parts(
        host="iree.c",
        has_main=True,
        objects=[],
        libraries=[],
        macros={"MODEL_INPUT_FORMS": forms},
        embedded={"model_module": module, "model_runtime": runtime},
    )
