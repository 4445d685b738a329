"""The Relax recipes, with the apache-tvm that is installed beside this tool."""

import contextlib
import io
import shutil
from pathlib import Path
from typing import Any

import onnx
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax import transform
from tvm.relax.frontend.onnx import from_onnx

from compile_model.errors import CompileError, last_line
from compile_model.link import Parts
from compile_model.relax_schedule import schedule_kernels
from compile_model.relax_scramble import scramble_module

_PROCESSORS = {1: "x86-64", 8: "core-avx2", 16: "skylake-avx512"}
"""By the lanes for which kernels are scheduled. With one, nothing is optimised."""


def _compile(
    model: onnx.ModelProto, file: Path, lanes: int, scramble: bool, link: Any = None
) -> None:
    """With `link`, it makes a system library and hands over its objects."""
    optimise = lanes > 1
    target = tvm.target.Target({"kind": "llvm", "mcpu": _PROCESSORS[lanes]})
    try:
        # The importer prints its complaints as well as raising them.
        with contextlib.redirect_stdout(io.StringIO()):
            module = from_onnx(model)
        with target:
            module = tvm.transform.Sequential(_passes(optimise))(module)
        if optimise:
            schedule_kernels(module, lanes)
        if scramble:
            module = scramble_module(module)
        built = relax.build(module, target, system_lib=link is not None)
        built.export_library(str(file), fcompile=link)
    except Exception as error:  # TVM refuses models with errors of every built-in type.
        raise CompileError(f"TVM cannot compile the model: {last_line(str(error))}") from error


def export(model: onnx.ModelProto, file: Path, *, optimise: bool) -> None:
    _compile(model, file, 8 if optimise else 1, scramble=False)


def build(model: onnx.ModelProto, work: Path, scramble: bool, *, lanes: int) -> Parts:
    def keep_objects(_library: str, objects: list[str], **_options: Any) -> None:
        for path in objects:
            shutil.copy(path, work)

    _compile(model, work / "unused.so", lanes, scramble, keep_objects)
    ffi = tvm_ffi.libinfo
    return Parts(
        host="relax.c",
        objects=sorted(work.glob("*.o")),
        libraries=[
            Path(library).resolve()
            for library in (tvm.libinfo.find_libtvm_runtime(), ffi.find_libtvm_ffi())
        ],
        include_folders=[Path(ffi.find_include_path()), Path(ffi.find_dlpack_include_path())],
        macros={"MODEL_INPUT_TYPES": ",".join(map(str, _input_types(model)))},
    )


def _input_types(model: onnx.ModelProto) -> list[int]:
    """The table from which host/relax.c allocates the inputs."""
    table = []
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = tvm_ffi.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)
        shape = [dim.dim_value for dim in tensor.shape.dim]
        table += [int(dtype.type_code), dtype.bits, len(shape), *shape]
    return table


def _passes(optimise: bool) -> list[Any]:
    lower = [
        transform.DecomposeOpsForInference(),
        # Batch norm leaves a tuple behind, which would stop fusion.
        transform.CanonicalizeBindings(),
        transform.DeadCodeElimination(),
        relax.backend.DispatchSortScan(),
        transform.LegalizeOps(),
    ]
    if not optimise:
        return lower
    return [
        transform.FoldBatchnormToConv2D(),
        *lower,
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        transform.FuseOps(),
        transform.FuseTIR(),
        transform.DeadCodeElimination(),
    ]
