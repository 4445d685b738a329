"""The recipes, and the steps that they share."""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import onnx

from compile_model import generated_c, glow, iree, relay
from compile_model.engines import aotinductor, installed, litert, ncnn, onnx_readers
from compile_model.engines.agreement import check_agreement
from compile_model.errors import CompileError
from compile_model.link import MAIN, Parts, link
from compile_model.source import load_source

_Recipe = Callable[[onnx.ModelProto, Path, bool], Parts]
"""Takes the model, a scratch folder and whether to scramble names."""

NNFUSION_VARIABLE = "BIN2ONNX_NNFUSION_COMMAND"
"""NNFusion has no recipe. This names a command that takes MODEL.onnx and EXE, and leaves
EXE.symbols."""


def import_relax() -> ModuleType:
    # Importing TVM takes seconds, and the Python in use may have the Relay TVM instead.
    try:
        from compile_model import relax
    except ImportError as error:
        raise CompileError(f"the apache-tvm of requirements.txt is needed: {error}") from error
    return relax


def _relax(model: onnx.ModelProto, work: Path, scramble: bool, *, lanes: int) -> Parts:
    parts: Parts = import_relax().build(model, work, scramble, lanes=lanes)
    return parts


RELAY_SETTINGS = {
    "tvm-O0": (0, "llvm"),
    "tvm-O3": (3, "llvm"),
    "tvm-O3-avx2": (3, "llvm -mcpu=core-avx2"),
}
_RELAY: dict[str, _Recipe] = {
    name: partial(relay.build, opt_level=opt_level, target=target)
    for name, (opt_level, target) in RELAY_SETTINGS.items()
}
_NARROW: dict[str, _Recipe] = _RELAY | {
    "tvm-relax": partial(_relax, lanes=8),
    "tvm-relax-default": partial(_relax, lanes=1),
    "glow": glow.build,
    "iree": iree.build,
    **{
        name: partial(generated_c.build, compiler=compiler)
        for name, compiler in generated_c.COMPILERS.items()
    },
}
_SKYLAKE = "skylake-avx512"
_WIDE: dict[str, _Recipe] = {
    "tvm-O3-avx512": partial(relay.build, opt_level=3, target=f"llvm -mcpu={_SKYLAKE}"),
    "tvm-relax-avx512": partial(_relax, lanes=16),
    "glow-avx512": partial(glow.build, cpu=_SKYLAKE),
    "iree-avx512": partial(iree.build, cpu=_SKYLAKE),
    "c-clang-avx512": partial(
        generated_c.build,
        compiler=("clang", "-O3", f"-march={_SKYLAKE}", "-mprefer-vector-width=512"),
    ),
}
_ENGINES: dict[str, _Recipe] = {
    "onnxruntime": onnx_readers.build_onnxruntime,
    "opencv": onnx_readers.build_opencv,
    "openvino": onnx_readers.build_openvino,
    "litert": litert.build,
    "ncnn": ncnn.build,
    "aotinductor": aotinductor.build,
}
"""Their importers and converters may fail only at run time, or silently, so each is checked."""
_ALL = _NARROW | _WIDE | _ENGINES
ENGINE_RECIPES = tuple(_ENGINES)
RECIPES = tuple(_NARROW)
AVX512_RECIPES = tuple(_WIDE)
ALL_RECIPES = tuple(_ALL)
RELAY_RECIPES = tuple(_RELAY)
KERNEL_RECIPES = tuple(name for name in RECIPES if name.startswith(("tvm", "glow")))
"""Their programs call one function for each layer. The others inline layers or cut them up."""


def why_unavailable(recipe: str) -> str | None:
    """The reason why this machine cannot use a recipe, or None if it can."""
    if recipe in _WIDE and "avx512vl" not in Path("/proc/cpuinfo").read_text():
        return "the processor has no AVX-512"
    if recipe in _ENGINES:
        return installed.why_missing(recipe)
    recipe = recipe.removesuffix("-avx512")
    if recipe in _RELAY and relay.find_installation() is None:
        return relay.why_missing()
    if recipe == "glow" and glow.find_compiler() is None:
        return glow.why_missing()
    if recipe in generated_c.COMPILERS and not shutil.which(generated_c.COMPILERS[recipe][0]):
        return f"{recipe} needs {generated_c.COMPILERS[recipe][0]}, which is not in PATH"
    return None


def compile_model(
    model: Path,
    recipe: str,
    executable: Path,
    *,
    keep_symbols: bool = False,
    scramble_names: bool = False,
    main: Path = MAIN,
) -> None:
    """Compile the ONNX file `model`. An existing executable is replaced only by a complete one.

    `main` is the C file that calls the functions of host/model.h.
    """
    if recipe not in _ALL:
        raise CompileError(f"unknown recipe '{recipe}'; choose from {', '.join(_ALL)}")
    if recipe in _ENGINES and (reason := installed.why_missing(recipe)):
        raise CompileError(reason)
    source = load_source(model)
    _check_destination(executable, model)
    with tempfile.TemporaryDirectory(prefix="compile-model-") as folder:
        work = Path(folder)
        parts = _ALL[recipe](source.model, work, scramble_names)
        program = link(parts, source, work, keep_symbols=keep_symbols, main=main)
        if recipe in _ENGINES:
            check_agreement(program, load_source(model).model, work)
        _install(program, executable)


def _check_destination(executable: Path, model: Path) -> None:
    if not executable.parent.is_dir():
        raise CompileError(f"cannot write {executable}: there is no folder {executable.parent}")
    if executable.exists() and not executable.is_file():
        raise CompileError(f"cannot write {executable}: it is not a regular file")
    if executable.exists() and executable.samefile(model):
        raise CompileError(f"cannot write {executable}: it is the model itself")


def _install(program: Path, executable: Path) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=executable.parent, prefix=".") as folder:
            os.replace(shutil.copy(program, folder), executable)
    except OSError as error:
        raise CompileError(f"cannot write {executable}: {error.strerror}") from error
