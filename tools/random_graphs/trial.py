"""Take one graph through a compiler and bin2onnx."""

import json
import subprocess
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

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


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""


def lacks_of(recipe: str) -> tuple[str, ...]:
    return next((names for prefix, names in _LACKS.items() if recipe.startswith(prefix)), ())


def try_model(source: onnx.ModelProto, recipe: str, bin2onnx: Path, folder: Path) -> Outcome:
    """Leaves source.onnx, program, in.raw and recovered.onnx in the folder."""
    program, sample, recovered = folder / "program", folder / "in.raw", folder / "recovered.onnx"
    report = folder / "report.json"
    onnx.save(source, folder / "source.onnx")
    sample.write_bytes(raw_bytes(random_inputs(source).values()))
    try:
        compile_model(folder / "source.onnx", recipe, program)
        subprocess.run([program, sample], capture_output=True, check=True)
    except (CompileError, subprocess.CalledProcessError) as error:
        return Outcome(Verdict.UNCOMPILED, str(error))
    words: list[str | Path] = [bin2onnx, "decompile", "-q", "-o", recovered, "--report", report]
    words += ["--", program, sample, folder / "out"]
    try:
        done = subprocess.run(
            [str(word) for word in words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Outcome(Verdict.CRASHED, f"no result in {_SECONDS} s")
    said = f"status {done.returncode}: {done.stderr.strip()[-300:]}"
    if done.returncode not in (0, 1, 2, 3) or "internal error" in done.stderr:
        return Outcome(Verdict.CRASHED, said)
    if done.returncode != 0:
        return Outcome(Verdict.UNVERIFIED, said)
    try:
        difference = find_difference(source, program, onnx.load(recovered))
    except Exception as error:  # onnx and onnxruntime refuse a model with errors of many types.
        difference = f"it cannot be run: {str(error)[:300]}"
    if difference:
        return Outcome(Verdict.WRONG, difference)
    is_spelled_out = any(call["spelled_out"] for call in json.loads(report.read_text())["calls"])
    return Outcome(Verdict.SPELLED_OUT if is_spelled_out else Verdict.RIGHT)
