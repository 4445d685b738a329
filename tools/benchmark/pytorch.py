"""Run what `--torch` has written, and hold it against the ONNX model."""

import atexit
import contextlib
import functools
import json
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from benchmark.measure import BenchError
from models import random_inputs

TORCH_PYTHON = Path(__file__).resolve().parents[1] / "torch-python"
_MOST_ADDED = 0.25
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Evaluation:
    outputs: list[NDArray[Any]]
    gradients: list[NDArray[Any]]


@dataclass(frozen=True)
class Extras:
    """What `--torch` and `--html` have cost and given."""

    added: float
    """As a share of the time without them."""
    difference: float

    def faults(self) -> list[str]:
        slow = ["extras too slow"] if self.added > _MOST_ADDED else []
        return slow + ([] if self.difference <= _TOLERANCE else ["PyTorch differs"])


@functools.cache
def _worker() -> subprocess.Popen[str]:
    """One process serves all the folders, since PyTorch is slow to start."""
    command = [TORCH_PYTHON, Path(__file__).with_name("pytorch_worker.py")]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(worker.communicate)
    return worker


def evaluate_in_torch(folder: Path, inputs: Iterable[NDArray[Any]]) -> Evaluation:
    np.savez(folder / "inputs.npz", *inputs)
    worker = _worker()
    assert worker.stdin
    assert worker.stdout
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(str(folder.resolve())), file=worker.stdin, flush=True)
    answer = worker.stdout.readline()
    if not answer:
        _worker.cache_clear()
    if failure := json.loads(answer) if answer else f"it ended with status {worker.wait()}":
        raise BenchError(f"PyTorch cannot run the model: {failure[-2000:]}")
    with np.load(folder / "outputs.npz") as arrays:
        outputs = [arrays[name] for name in arrays if name.startswith("output")]
        gradients = [arrays[name] for name in arrays if name.startswith("gradient")]
    return Evaluation(outputs, gradients)


def run_in_torch(jobs: Mapping[Path, Iterable[NDArray[Any]]]) -> list[Evaluation]:
    return [evaluate_in_torch(folder, inputs) for folder, inputs in jobs.items()]


def difference_in_torch(model: onnx.ModelProto, folder: Path) -> float:
    """As a share of the largest output."""
    feed = random_inputs(model, seed=1000)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    (actual,) = run_in_torch({folder: feed.values()})
    if [one.shape for one in actual.outputs] != [one.shape for one in expected]:
        return np.inf
    pairs = zip(actual.outputs, expected, strict=True)
    return float(
        np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs])
    )
