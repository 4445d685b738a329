"""Take one host and its graph through a compiler and bin2onnx."""

import json
import shlex
from pathlib import Path

import onnx

from compile_model import CompileError, compile_model
from compile_model.generated_c import COMPILERS
from random_graphs.host_files import encoded, random_frames
from random_graphs.host_judge import find_host_difference, fresh_samples, mismatch
from random_graphs.host_runs import arguments_of
from random_graphs.host_source import source_of
from random_graphs.hosts import Host
from random_graphs.plans import build
from random_graphs.trial import Outcome, Verdict, complaint_of, run_bin2onnx

HOST_RECIPES = tuple(COMPILERS)


def compile_host(host: Host, recipe: str, folder: Path) -> None:
    """Leaves compiled.onnx, host.c, program and input in the folder."""
    onnx.save(build(host.plan), folder / "compiled.onnx")
    (folder / "host.c").write_text(source_of(host))
    (folder / "input").write_bytes(encoded(host, random_frames(host, 0)))
    compile_model(folder / "compiled.onnx", recipe, folder / "program", main=folder / "host.c")


def _decompile(host: Host, bin2onnx: Path, folder: Path) -> Outcome | None:
    """The file `command` repeats it within the folder."""
    files = ("-o", "recovered.onnx", "--report", "report.json")
    command = [str(bin2onnx.resolve()), "decompile", *files, "--", "./program", *arguments_of(host)]
    fed = "input" if host.reading == "stdin" else "/dev/null"
    (folder / "command").write_text(f"{shlex.join(command)} < {fed}\n")
    with (folder / fed).open("rb") as stdin:
        done = run_bin2onnx(command, stdin, folder)
    if isinstance(done, Outcome):
        return done
    (folder / "log").write_text(done.stdout + done.stderr)
    if done.returncode == 1 and (folder / "report.json").exists():
        problems = json.loads((folder / "report.json").read_text())["problems"]
        messages = dict.fromkeys(problem["message"] for problem in problems)
        return Outcome(Verdict.UNVERIFIED, f"status 1: {'; '.join(messages)[:300]}")
    return Outcome(Verdict.UNVERIFIED, complaint_of(done)) if done.returncode != 0 else None


def try_host(host: Host, recipe: str, bin2onnx: Path, folder: Path) -> Outcome:
    """Leaves all files in the folder. A program by which no model can be judged does not count."""
    try:
        compile_host(host, recipe, folder)
    except CompileError as error:
        return Outcome(Verdict.UNCOMPILED, str(error))
    samples = fresh_samples(host, build(host.plan), folder / "program")
    if not any(sample.is_telling for sample in samples):
        return Outcome(Verdict.UNJUDGED, "rounding or overflow drowns the comparison")
    if fault := next(filter(None, (mismatch(each.of_source, each) for each in samples)), None):
        return Outcome(Verdict.UNJUDGED, f"the source does not explain its program: {fault}")
    if failure := _decompile(host, bin2onnx, folder):
        return failure
    inputs = json.loads((folder / "report.json").read_text())["inputs"]
    try:
        model = onnx.load(folder / "recovered.onnx")
        difference = find_host_difference(host, samples, model, inputs)
    except Exception as error:  # onnx and onnxruntime refuse a model with errors of many types.
        difference = f"it cannot be run: {str(error)[:300]}"
    return Outcome(Verdict.WRONG, difference) if difference else Outcome(Verdict.RIGHT)
