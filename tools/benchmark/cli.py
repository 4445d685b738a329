"""The command line of bench."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from benchmark import scaling
from benchmark.compare import difference, difference_of_programs, take_census
from benchmark.inspection import bench_inspect
from benchmark.match import match_source
from benchmark.measure import BenchError, measure
from benchmark.programs import NNFUSION, Makers, bare_file, compile_missing, recipes_in, recompile
from benchmark.pytorch import Extras, difference_in_torch
from benchmark.tables import Printer, fallbacks
from benchmark.verdict import Case, Recompiled, Structure
from compile_model import ALL_RECIPES, FORMS, RECIPES, CompileError
from models import IMAGE_MODELS, MODEL_NAMES, named_model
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
        choices=(*ALL_RECIPES, NNFUSION),
        metavar="RECIPE",
        help="a recipe of compile-model; may be repeated (all that are available)",
    )
    parser.add_argument(
        "--paper",
        action="store_true",
        help=f"default to the seven models of the BTD paper, with {', '.join(_PAPER_RECIPES)}",
    )
    parser.add_argument(
        "--scaling",
        action="store_true",
        help="measure a small network, and how the costs grow with ten times its layers, pixels "
        "and weights",
    )
    parser.add_argument(
        "--recompile",
        action="store_true",
        help="also compile each result with its program's recipe, and compare the two programs",
    )
    parser.add_argument(
        "--form",
        dest="forms",
        action="append",
        choices=FORMS,
        help="decompile the compiler's own files, in the first of these forms that a recipe has",
    )
    parser.add_argument(
        "--extras",
        action="store_true",
        help="also use --torch and --html: time them, and compare PyTorch's outputs with the ONNX",
    )
    parser.add_argument("--inspect", action="store_true", help="time `inspect` instead")
    parser.add_argument("--jobs", type=int, metavar="N", help="passed on to bin2onnx")
    parser.add_argument(
        "--size", type=int, metavar="N", help="the side for ImageNet models, then named MODEL-N"
    )
    parser.add_argument(
        "--executables",
        type=Path,
        action="extend",
        nargs="+",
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
    for option, least in (("repeats", 1), ("timeout", 1), ("jobs", 1), ("size", SMALLEST_SIZE)):
        if (value := getattr(arguments, option)) is not None and value < least:
            parser.error(f"--{option} must be at least {least}")
    if arguments.scaling and (arguments.paper or arguments.models or arguments.size):
        parser.error("--scaling has its own models")
    if NNFUSION in (arguments.recipes or ()) and not arguments.executables:
        parser.error(f"--with {NNFUSION} needs --executables")
    return arguments


def _models(arguments: argparse.Namespace) -> Makers:
    if arguments.scaling:
        return scaling.MODELS
    models = {}
    for name in arguments.models or (_PAPER_MODELS if arguments.paper else ["resnet18"]):
        size = arguments.size if name in IMAGE_MODELS else None
        models[f"{name}-{size}" if size else name] = partial(named_model, name, size=size)
    return models


def _programs(arguments: argparse.Namespace) -> dict[Path, str]:
    """With their names in the tables. Each model is listed with each recipe, there or not."""
    models = _models(arguments)
    recipes = arguments.recipes
    if not arguments.executables:
        recipes = recipes or (_PAPER_RECIPES if arguments.paper else None)
        compile_missing(_BUILD / "bench", models, recipes or RECIPES)
    folders = arguments.executables or [_BUILD / "bench"]
    root = os.path.commonpath([folder.resolve() for folder in folders])
    programs = {}
    for folder in folders:
        prefix = f"{os.path.relpath(folder.resolve(), root)}/" if len(folders) > 1 else ""
        present = recipes or recipes_in(
            folder, list(models), _PAPER_RECIPES if arguments.paper else RECIPES
        )
        for name in (f"{model}.{recipe}" for model in models for recipe in present):
            programs[folder / name] = prefix + name
    return programs


def _load(path: Path) -> onnx.ModelProto | None:
    try:
        return onnx.load(path) if path.exists() else None
    except DecodeError as error:
        raise BenchError(f"{path} is not an ONNX model") from error


def _recompile(model: onnx.ModelProto, path: Path, exe: Path) -> Recompiled:
    rebuilt = path.with_name("rebuilt")
    return Recompiled(
        difference_of_programs(model, rebuilt, exe) if recompile(path, exe, rebuilt) else None
    )


def _run_case(product: Path, exe: Path, name: str, arguments: argparse.Namespace) -> Case:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        output, sample = Path(folder, "recovered.onnx"), exe.with_suffix(".in")
        options = ["--jobs", str(arguments.jobs)] if arguments.jobs else []
        torch = Path(folder, "torch")
        if arguments.extras:
            options += ["--torch", str(torch), "--html", str(Path(folder, "page.html"))]
        measurement = measure(
            product,
            exe,
            sample,
            output,
            repeats=arguments.repeats,
            options=options,
            timeout=arguments.timeout,
            bare_file=bare_file(exe, arguments.forms) if arguments.forms else None,
        )
        if (model := _load(output)) is None:
            return Case(exe, name, measurement, None)
        recompiled = _recompile(model, output, exe) if arguments.recompile else None
        extras = None
        if arguments.extras and measurement.status == 0:
            added = measurement.stage_seconds["extras"] / measurement.ours.seconds
            extras = Extras(added, difference_in_torch(model, torch))
    error, structure = difference(model, exe), None
    if (source := _load(exe.with_suffix(".onnx"))) is not None:
        structure = Structure(take_census(model), take_census(source), match_source(model, source))
    return Case(exe, name, measurement, error, structure, recompiled, extras)


def _print_block(lines: Iterable[str]) -> None:
    if text := "\n".join(lines):
        print(text, end="\n\n")


def _bench(arguments: argparse.Namespace) -> bool:
    product = Path(os.environ.get("BIN2ONNX", _BUILD / "bin2onnx")).absolute()
    if not product.is_file():
        raise BenchError(f"there is no {product}; run make")
    programs = _programs(arguments)
    if arguments.inspect:
        return bench_inspect(product, programs, arguments.repeats)
    printer = Printer(max(map(len, programs.values())))
    print(printer.cost_header(), flush=True)
    cases = []
    for exe, name in programs.items():
        if exe.is_file():
            cases.append(_run_case(product, exe, name, arguments))
        print(
            printer.cost_row(cases[-1]) if exe.is_file() else printer.missing_row(name), flush=True
        )
    passed = {case.name for case in cases if not case.faults()}
    if cases:
        _print_block(printer.cost_totals(cases))
        _print_block(printer.models(cases))
        _print_block(printer.extras(cases))
        _print_block(fallbacks(cases))
    if arguments.scaling:
        growths = scaling.find_growths(cases)
        _print_block(printer.growths(growths))
        passed -= {growth.program_name for growth in growths if growth.faults()}
    print(f"{len(passed)} of {len(programs)} pass")
    return len(passed) == len(programs)


def main() -> int:
    arguments = _parse_arguments()
    try:
        return 0 if _bench(arguments) else 1
    except (BenchError, CompileError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
