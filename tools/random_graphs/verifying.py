"""Hold `bin2onnx verify` to its verdicts, on true sources and on the originals of mutants."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from models import random_inputs
from random_graphs import judge
from random_graphs.mutations import Mutant
from random_graphs.trial import Outcome, Verdict, compile_into, complaint_of, run_on_program


def _verify(source: onnx.ModelProto, bin2onnx: Path, folder: Path) -> dict[str, Any] | Outcome:
    claimed, evidence = folder / "source.onnx", folder / "counterexample.raw"
    onnx.save(source, claimed)
    evidence.unlink(missing_ok=True)
    options: tuple[str | Path, ...] = ("--json", "--counterexample", evidence)
    done = run_on_program(folder, bin2onnx, "verify", claimed, *options)
    if isinstance(done, Outcome):
        return done
    if done.returncode in (2, 3):
        return Outcome(Verdict.INCONCLUSIVE, complaint_of(done))
    result: dict[str, Any] = json.loads(done.stdout)
    if result["verdict"] != "inconclusive":
        return result
    unmatched = " ".join(node["op"] for node in result["unmatched"][:8])
    return Outcome(Verdict.INCONCLUSIVE, f"{result['doubts'][0]} {unmatched}")


def _differs_on(source: onnx.ModelProto, program: Path, tensors: list[NDArray[Any]]) -> bool:
    """Whether the program's results are beyond onnxruntime's rounding of the source's."""
    outputs = judge.open_session(source).run(None, judge.feed_of(source, tensors))
    expected = judge.joined(outputs)
    found = judge.run_program(program, tensors)
    if found.shape != expected.shape:
        return True
    is_defined = np.isfinite(expected)
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.abs(found - expected)[is_defined], nan=np.inf)
    if not (error > judge.TOLERANCE * np.abs(expected[is_defined])).any():
        return False
    noise = np.nan_to_num(judge.rounding_noise(source, tensors), nan=0, posinf=0)
    # A large output must not hide a small one.
    largest = judge.joined(
        np.full(y.size, np.abs(y[np.isfinite(y)]).max(initial=0)) for y in outputs
    )[is_defined]
    return bool((error > np.maximum(10 * noise, judge.TOLERANCE * largest)).any())


def _has_real_counterexample(source: onnx.ModelProto, folder: Path) -> bool:
    evidence = folder / "counterexample.raw"
    return evidence.exists() and _differs_on(
        source, folder / "program", [np.fromfile(evidence, np.uint8)]
    )


def _cause(result: dict[str, Any]) -> str:
    return f"at {result['difference']['layer']}: {result['difference']['message']}"


def try_true_source(source: onnx.ModelProto, bin2onnx: Path, folder: Path) -> Outcome:
    """The folder has the source's program. DIFFERENT needs an input that onnxruntime confirms."""
    result = _verify(source, bin2onnx, folder)
    if isinstance(result, Outcome):
        return result
    if result["verdict"] == "same":
        return Outcome(Verdict.SAME)
    is_real = _has_real_counterexample(source, folder)
    return Outcome(Verdict.MISCOMPILED if is_real else Verdict.ACCUSED, _cause(result))


def _shows_change(original: onnx.ModelProto, mutant: Mutant, program: Path) -> bool:
    """On an input on which it equals the mutant, so that no miscompilation counts."""
    trials = [list(mutant.waking.values())]
    for seed, scale in enumerate(judge.SCALES, 2000):
        tensors = random_inputs(original, seed).values()
        trials.append([t * np.float32(scale) if t.dtype == np.float32 else t for t in tensors])
    return any(
        _differs_on(original, program, tensors) and not _differs_on(mutant.model, program, tensors)
        for tensors in trials
    )


def try_mutant(
    original: onnx.ModelProto, mutant: Mutant, recipe: str, bin2onnx: Path, folder: Path
) -> Outcome:
    """Compiles the mutant, and verifies its program against the original."""
    if refusal := compile_into(folder, mutant.model, recipe):
        return refusal
    if not _shows_change(original, mutant, folder / "program"):
        return Outcome(Verdict.HARMLESS)
    result = _verify(original, bin2onnx, folder)
    if isinstance(result, Outcome):
        return Outcome(result.verdict, f"{mutant.change}; {result.detail}")
    if result["verdict"] == "same":
        return Outcome(Verdict.MISSED, mutant.change)
    is_there = result["difference"]["layer"] in mutant.nodes
    verdict = Verdict.FOUND if is_there else Verdict.MISPLACED
    return Outcome(verdict, f"{mutant.change}; found {_cause(result)}")
