"""Find the programs to measure, and compile those that are missing."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import onnx

from benchmark.measure import BenchError
from compile_model import NNFUSION_VARIABLE, compile_model, forms_of, main_file, why_unavailable
from models import random_inputs, raw_bytes

Makers = Mapping[str, Callable[[], onnx.ModelProto]]
"""By the name that a model has in its files."""

NNFUSION = "nnfusion"
"""It has no recipe, so its programs must be there already."""

_COMPILE_MODEL = Path(__file__).resolve().parents[1] / "compile-model"


def compile_missing(folder: Path, models: Makers, recipes: Sequence[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in models.items():
        source, sample = folder / f"{name}.onnx", folder / f"{name}.in"
        if not (source.exists() and sample.exists()):
            model = make()
            onnx.save(model, source)
            sample.write_bytes(raw_bytes(random_inputs(model).values()))
        for recipe in recipes:
            exe = folder / f"{name}.{recipe}"
            if exe.exists():
                continue
            if reason := why_unavailable(recipe):
                print(f"Skipping {exe.name}: {reason}", file=sys.stderr)
            else:
                print(f"Compiling {exe}", file=sys.stderr)
                compile_model(source, recipe, exe)


def recipes_in(folder: Path, names: Sequence[str], among: Sequence[str]) -> list[str]:
    """Those for which the folder has a program of any of these models."""
    found = [each for each in among if any((folder / f"{name}.{each}").is_file() for name in names)]
    if not found:
        raise BenchError(f"there is no program {names[0]}.RECIPE in {folder}")
    return found


def bare_file(exe: Path, forms: Sequence[str]) -> Path:
    """The main file of the first of these forms that the program's recipe has."""
    form = next((form for form in forms if form in forms_of(exe.suffix[1:])), None)
    if form is None:
        raise BenchError(f"the recipe of {exe} has no form {' or '.join(forms)}")
    folder = exe.with_name(f"{exe.name}.{form}")
    main = main_file(form, folder)
    if not main.exists() and not recompile(exe.with_suffix(".onnx"), exe, folder, "--form", form):
        raise BenchError(f"cannot compile {folder}")
    return main


def recompile(model: Path, like: Path, exe: Path, *options: str) -> bool:
    """Compile with the recipe of the program `like`, under the settings of its folder's env.sh."""
    script = 'if [ -f "$0" ]; then . "$0"; fi; exec "$@"'
    command = [
        sys.executable,
        str(_COMPILE_MODEL),
        str(model),
        "--with",
        like.suffix[1:],
        "-o",
        str(exe),
        *options,
    ]
    if like.suffix[1:] == NNFUSION:
        command = ["sh", "-c", f'"${NNFUSION_VARIABLE}" "$0" "$1"', str(model), str(exe)]
    settings = like.absolute().with_name("env.sh")
    done = subprocess.run(
        ["sh", "-c", script, settings, *command],
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        check=False,
    )
    return done.returncode == 0
