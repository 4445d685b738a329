"""Take one graph through a compiler and bin2onnx."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO

import onnx

from compile_model import CompileError, compile_model
from models import random_inputs, raw_bytes
from random_graphs.judge import find_difference

_LACKS = {
    "tvm-relax": ("lrn",),
    "tvm-O": ("layer_norm",),
    "glow": ("steps", "modes", "layer_norm", "erf", "choice"),
    "iree": ("lrn",),
}
_SECONDS = 300


class Verdict(StrEnum):
    RIGHT = "right"
    SPELLED_OUT = "right, but spelled out"
    UNVERIFIED = "not verified"
    WRONG = "WRONG"
    CRASHED = "CRASHED"
    UNCOMPILED = "not compiled"
    UNJUDGED = "cannot be judged"
    # What `verify` says of a program and its true source.
    SAME = "same"
    MISCOMPILED = "really different"
    INCONCLUSIVE = "inconclusive"
    ACCUSED = "ACCUSED"
    # What it says of a mutant's program and the original, if not INCONCLUSIVE.
    FOUND = "different at the node"
    MISPLACED = "different elsewhere"
    MISSED = "SAME"
    HARMLESS = "no change shown"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""


def lacks_of(recipe: str) -> tuple[str, ...]:
    return next((names for prefix, names in _LACKS.items() if recipe.startswith(prefix)), ())


def compile_into(folder: Path, model: onnx.ModelProto, recipe: str) -> Outcome | None:
    """Leaves compiled.onnx, program and in.raw in the folder, or says why it cannot."""
    onnx.save(model, folder / "compiled.onnx")
    (folder / "in.raw").write_bytes(raw_bytes(random_inputs(model).values()))
    try:
        compile_model(folder / "compiled.onnx", recipe, folder / "program")
        subprocess.run([folder / "program", folder / "in.raw"], capture_output=True, check=True)
    except (CompileError, subprocess.CalledProcessError) as error:
        return Outcome(Verdict.UNCOMPILED, str(error))
    return None


def run_on_program(folder: Path, *words: str | Path) -> subprocess.CompletedProcess[str] | Outcome:
    """Runs bin2onnx on the folder's program."""
    return run_bin2onnx([*words, "--", folder / "program", folder / "in.raw", folder / "out"])


def run_bin2onnx(
    command: Sequence[str | Path], stdin: IO[bytes] | None = None, cwd: Path | None = None
) -> subprocess.CompletedProcess[str] | Outcome:
    """The result is an Outcome if it crashed."""
    try:
        done = subprocess.run(
            [str(word) for word in command],
            stdin=stdin or subprocess.DEVNULL,
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Outcome(Verdict.CRASHED, f"no result in {_SECONDS} s")
    if done.returncode not in range(5) or "internal error" in done.stderr:
        return Outcome(Verdict.CRASHED, complaint_of(done))
    return done


def complaint_of(done: subprocess.CompletedProcess[str]) -> str:
    return f"status {done.returncode}: {done.stderr.strip()[-300:]}"


def try_model(source: onnx.ModelProto, recipe: str, bin2onnx: Path, folder: Path) -> Outcome:
    """Compiles and decompiles the model, and leaves all files in the folder."""
    if refusal := compile_into(folder, source, recipe):
        return refusal
    recovered, report, torch = folder / "recovered.onnx", folder / "report.json", folder / "torch"
    files: tuple[str | Path, ...] = ("-o", recovered, "--report", report, "--torch", torch)
    done = run_on_program(folder, bin2onnx, "decompile", "-q", *files)
    if isinstance(done, Outcome):
        return done
    if done.returncode != 0:
        return Outcome(Verdict.UNVERIFIED, complaint_of(done))
    try:
        difference = find_difference(source, folder / "program", onnx.load(recovered), torch)
    except Exception as error:  # onnx and onnxruntime refuse a model with errors of many types.
        difference = f"it cannot be run: {str(error)[:300]}"
    if difference:
        return Outcome(Verdict.WRONG, difference)
    is_spelled_out = any(call["spelled_out"] for call in json.loads(report.read_text())["calls"])
    return Outcome(Verdict.SPELLED_OUT if is_spelled_out else Verdict.RIGHT)
