"""The command line of bench."""

import argparse
import os
import sys
from pathlib import Path

import onnx

from benchmark.measure import MAX_NATIVE_RUNS, MAX_PEAK_BYTES, BenchError, measure
from compile_model import RECIPES, CompileError, compile_model, why_unavailable
from models import demo, random_inputs, raw_bytes, resnet18

_BUILD = Path(__file__).resolve().parents[2] / "build"
_MODELS = {"resnet18": resnet18, "demo": demo}
_ROW = "{:<28} {:>9} {:>9} {:>12} {:>9}  {}"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench",
        description="Compare the time of a decompilation with that of one native run.",
        epilog=f"The exit status is 1 if a case is not verified, or takes more than "
        f"{MAX_NATIVE_RUNS} native runs or {MAX_PEAK_BYTES / 1e9:g} GB. The peak is that of the "
        "largest single process. $BIN2ONNX replaces build/bin2onnx.",
    )
    parser.add_argument("--model", choices=_MODELS, default="resnet18")
    parser.add_argument(
        "--executables",
        type=Path,
        metavar="DIR",
        help="measure each program DIR/MODEL.RECIPE on DIR/MODEL.in; by default every "
        "available recipe is compiled once into build/bench",
    )
    parser.add_argument(
        "--repeats", type=int, default=7, metavar="N", help="native runs for the median (7)"
    )
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def _compile_missing(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source, sample = folder / f"{name}.onnx", folder / f"{name}.in"
    if not (source.exists() and sample.exists()):
        model = _MODELS[name]()
        onnx.save(model, source)
        sample.write_bytes(raw_bytes(random_inputs(model).values()))
    for recipe in RECIPES:
        exe = folder / f"{name}.{recipe}"
        if exe.exists():
            continue
        if reason := why_unavailable(recipe):
            print(f"Skipping {recipe}: {reason}", file=sys.stderr)
        else:
            print(f"Compiling {exe}", file=sys.stderr)
            compile_model(source, recipe, exe)


def _bench(name: str, folder: Path, repeats: int) -> bool:
    product = Path(os.environ.get("BIN2ONNX", _BUILD / "bin2onnx")).absolute()
    if not product.is_file():
        raise BenchError(f"there is no {product}; run make")
    programs = [path for recipe in RECIPES if (path := folder / f"{name}.{recipe}").is_file()]
    if not programs:
        raise BenchError(f"there is no program {name}.RECIPE in {folder}")

    print(_ROW.format("program", "native", "bin2onnx", "native runs", "peak", "result"), flush=True)
    all_pass = True
    for exe in programs:
        result = measure(product, exe, folder / f"{name}.in", repeats)
        figures = (
            f"{result.native_seconds:.3f} s",
            f"{result.seconds:.2f} s",
            f"{result.native_runs:.1f}",
            f"{result.peak_bytes / 1e6:.0f} MB",
        )
        faults = result.faults()
        print(_ROW.format(exe.name, *figures, "; ".join(faults) or "verified"), flush=True)
        all_pass &= not faults
    return all_pass


def main() -> int:
    arguments = _parse_arguments()
    folder = arguments.executables or _BUILD / "bench"
    try:
        if not arguments.executables:
            _compile_missing(arguments.model, folder)
        return 0 if _bench(arguments.model, folder, arguments.repeats) else 1
    except (BenchError, CompileError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
