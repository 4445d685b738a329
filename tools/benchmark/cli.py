"""The command line of bench."""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from benchmark.compare import Census, difference, take_census
from benchmark.measure import BenchError, measure
from benchmark.verdict import HEADER, Case, missing_row
from compile_model import RECIPES, CompileError, compile_model, why_unavailable
from models import IMAGE_MODELS, MODEL_NAMES, named_model, random_inputs, raw_bytes
from models.catalogue import SMALLEST_SIZE

_BUILD = Path(__file__).resolve().parents[2] / "build"
_PAPER_MODELS = (
    "resnet18",
    "vgg16",
    "fasttext",
    "googlenet",
    "shufflenet-v2",
    "mobilenet-v2",
    "efficientnet-b0",
)
_PAPER_RECIPES = ("tvm-O0", "tvm-O3", "glow")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench",
        description="Decompile programs, and judge the models, the time and the memory.",
        epilog="The exit status is 1 if a case fails; docs/compile-model.md has the limits. "
        "$BIN2ONNX replaces build/bin2onnx.",
    )
    parser.add_argument(
        "--model",
        dest="models",
        action="append",
        choices=MODEL_NAMES,
        metavar="NAME",
        help="a model of make-model; may be repeated (resnet18)",
    )
    parser.add_argument(
        "--with",
        dest="recipes",
        action="append",
        choices=RECIPES,
        metavar="RECIPE",
        help="a recipe of compile-model; may be repeated (all that are available)",
    )
    parser.add_argument(
        "--paper",
        action="store_true",
        help=f"default to the seven models of the BTD paper, with {', '.join(_PAPER_RECIPES)}",
    )
    parser.add_argument(
        "--size", type=int, metavar="N", help="the side for ImageNet models, then named MODEL-N"
    )
    parser.add_argument(
        "--executables",
        type=Path,
        metavar="DIR",
        help="measure each program DIR/MODEL.RECIPE on DIR/MODEL.in, and compare with "
        "DIR/MODEL.onnx if it is there; by default programs are compiled once into build/bench",
    )
    parser.add_argument(
        "--repeats", type=int, default=7, metavar="N", help="native runs for the median (7)"
    )
    parser.add_argument(
        "--timeout", type=int, default=600, metavar="SECONDS", help="for one decompilation (600)"
    )
    arguments = parser.parse_args()
    for option, least in (("repeats", 1), ("timeout", 1), ("size", SMALLEST_SIZE)):
        if (value := getattr(arguments, option)) is not None and value < least:
            parser.error(f"--{option} must be at least {least}")
    arguments.models = arguments.models or (_PAPER_MODELS if arguments.paper else ["resnet18"])
    arguments.recipes = arguments.recipes or (_PAPER_RECIPES if arguments.paper else None)
    return arguments


def _compile_missing(name: str, size: int | None, recipes: Sequence[str], stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    source, sample = stem.with_suffix(".onnx"), stem.with_suffix(".in")
    if not (source.exists() and sample.exists()):
        model = named_model(name, size=size)
        onnx.save(model, source)
        sample.write_bytes(raw_bytes(random_inputs(model).values()))
    for recipe in recipes:
        exe = stem.with_suffix(f".{recipe}")
        if exe.exists():
            continue
        if reason := why_unavailable(recipe):
            print(f"Skipping {exe.name}: {reason}", file=sys.stderr)
        else:
            print(f"Compiling {exe}", file=sys.stderr)
            compile_model(source, recipe, exe)


def _programs(arguments: argparse.Namespace) -> list[Path]:
    """Those of a recipe that was asked for are listed even if they do not exist."""
    folder = arguments.executables or _BUILD / "bench"
    recipes = arguments.recipes or RECIPES
    programs = []
    for name in arguments.models:
        size = arguments.size if name in IMAGE_MODELS else None
        stem = folder / (f"{name}-{size}" if size else name)
        if not arguments.executables:
            _compile_missing(name, size, recipes, stem)
        paths = [stem.with_suffix(f".{recipe}") for recipe in recipes]
        paths = [path for path in paths if arguments.recipes or path.is_file()]
        if not paths:
            raise BenchError(f"there is no program {stem.name}.RECIPE in {folder}")
        programs += paths
    return programs


def _load(path: Path) -> onnx.ModelProto | None:
    try:
        return onnx.load(path) if path.exists() else None
    except DecodeError as error:
        raise BenchError(f"{path} is not an ONNX model") from error


def _census(model: onnx.ModelProto | None) -> Census | None:
    return None if model is None else take_census(model)


def _run_case(product: Path, exe: Path, arguments: argparse.Namespace) -> Case:
    source = _census(_load(exe.with_suffix(".onnx")))
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        output, sample = Path(folder, "recovered.onnx"), exe.with_suffix(".in")
        measurement = measure(
            product, exe, sample, output, repeats=arguments.repeats, timeout=arguments.timeout
        )
        model = _load(output)
    error = math.inf if model is None else difference(model, exe)
    return Case(exe.stem, exe.name, measurement, source, _census(model), error)


def _bench(arguments: argparse.Namespace) -> bool:
    product = Path(os.environ.get("BIN2ONNX", _BUILD / "bin2onnx")).absolute()
    if not product.is_file():
        raise BenchError(f"there is no {product}; run make")
    programs = _programs(arguments)
    print(HEADER, flush=True)
    passed = 0
    for exe in programs:
        if exe.is_file():
            case = _run_case(product, exe, arguments)
            passed += not case.faults()
            print(case.row(), flush=True)
        else:
            print(missing_row(exe.name), flush=True)
    print(f"{passed} of {len(programs)} pass")
    return passed == len(programs)


def main() -> int:
    arguments = _parse_arguments()
    try:
        return 0 if _bench(arguments) else 1
    except (BenchError, CompileError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
