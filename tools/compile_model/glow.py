"""The Glow recipe: a bundle from an installed model-compiler."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import onnx

from compile_model.errors import CompileError, last_line
from compile_model.glow_source import adapt_for_glow
from compile_model.link import Parts
from compile_model.source import type_table

COMPILER_VARIABLE = "BIN2ONNX_GLOW_COMPILER"
# By default the code depends on the machine that compiles it.
_OPTIONS = ("-backend=CPU", "-target=x86_64-pc-linux-gnu")
_CPU = "core-avx2"
# The static interface also writes the weights as C text, at six bytes for each.
_DYNAMIC = ("-bundle-api=dynamic", "-relocation-model=pic")
_CAUSE = re.compile(r"(?:Error message: |^F\d+ [^\]]*\] )(.+)", re.MULTILINE)


def find_compiler() -> str | None:
    found = shutil.which(os.environ.get(COMPILER_VARIABLE) or "model-compiler")
    return found and os.path.abspath(found)


def why_missing() -> str:
    if chosen := os.environ.get(COMPILER_VARIABLE):
        return f"no Glow: {COMPILER_VARIABLE} is '{chosen}', which is not a program"
    return f"no Glow: put model-compiler on PATH, or name it in {COMPILER_VARIABLE}"


def _compile(
    model: onnx.ModelProto, work: Path, bundle: Path, *options: str, cpu: str = _CPU
) -> str:
    compiler = find_compiler()
    if compiler is None:
        raise CompileError(why_missing())
    adapt_for_glow(model)
    onnx.save(model, work / "model.onnx")
    names = ("-model=model.onnx", f"-emit-bundle={bundle.parent}", f"-network-name={bundle.stem}")
    return _run(
        "Glow cannot compile the model", work, compiler, *names, *_OPTIONS, f"-mcpu={cpu}", *options
    )


def export(model: onnx.ModelProto, work: Path, bundle: Path, *, is_dynamic: bool) -> None:
    _compile(model, work, bundle, *(_DYNAMIC if is_dynamic else ()))


def listing(model: onnx.ModelProto, work: Path) -> str:
    """The LLVM code of what `build` makes, before and after LLVM has optimised it."""
    return _compile(model, work, work / "bundle.o", *_DYNAMIC, "-dump-llvm-ir")


def build(model: onnx.ModelProto, work: Path, scramble: bool, *, cpu: str = _CPU) -> Parts:
    _compile(model, work, work / "bundle.o", *_DYNAMIC, cpu=cpu)
    if scramble:
        # Only the local symbols of the kernels name operators.
        _run("cannot remove the kernels' names", work, "objcopy", "--discard-all", "bundle.o")
    return Parts(
        host="glow.c",
        objects=[work / "bundle.o"],
        libraries=[],
        macros={"MODEL_TENSOR_TYPES": type_table([*model.graph.input, *model.graph.output])},
        embedded={"model_weights": work / "bundle.weights.bin"},
    )


def _run(failure: str, folder: Path, *command: str) -> str:
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        # Glow aborts, and prints a stack trace after the cause.
        causes = _CAUSE.findall(result.stdout)
        raise CompileError(f"{failure}: {causes[-1] if causes else last_line(result.stdout)}")
    return result.stdout
