"""Hold a recovered model against what its host shows on fresh files, without our evaluator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from models import random_inputs
from random_graphs.host_files import encoded, prepared, random_frames
from random_graphs.host_runs import Shown, run_host
from random_graphs.hosts import Host
from random_graphs.judge import TOLERANCE, feed_of, joined, open_session, rounding_noise

_SCALES = (1.0, 1.0, 0.1, 30.0)
_Numbers = NDArray[np.float64]
_Beginning = Callable[[NDArray[Any]], NDArray[Any]]
"""From a file's frames to what a model takes, a row for each frame."""


@dataclass(frozen=True)
class Sample:
    """One fresh file."""

    frames: NDArray[Any]
    shown: Shown
    of_source: _Numbers
    tolerance: float

    @property
    def is_telling(self) -> bool:
        """Whether a comparison sees more than rounding."""
        return bool(self.tolerance <= 100 * TOLERANCE * np.abs(self.of_source).max())


def _results(model: onnx.ModelProto, rows: NDArray[Any]) -> _Numbers:
    session = open_session(model)
    return joined([joined(session.run(None, feed_of(model, [row]))) for row in rows])


def fresh_samples(host: Host, source: onnx.ModelProto, program: Path) -> list[Sample]:
    """Files that make the source overflow prove nothing, and are left out."""
    samples = []
    for seed, scale in enumerate(_SCALES, 1000):
        frames = random_frames(host, seed, scale)
        rows = prepared(host, frames)
        scores = _results(source, rows)
        if np.isfinite(scores).all():
            noise = max(rounding_noise(source, [row]) for row in rows)
            tolerance = max(TOLERANCE * float(np.abs(scores).max()), 10 * noise)
            shown = run_host(host, program, encoded(host, frames))
            samples.append(Sample(frames, shown, scores, tolerance))
    return samples


def _comparisons(actual: _Numbers, sample: Sample) -> Iterator[tuple[_Numbers, _Numbers, float]]:
    """The model's numbers, those that they must equal, and what printing has lost of those."""
    shown = sample.shown
    if shown.classes is None:
        yield actual, shown.scores, shown.rounding
        return
    yield actual, sample.of_source, 0.0
    rows = actual.reshape(len(shown.classes), -1)
    picked = np.take_along_axis(rows, shown.classes, 1).ravel()
    # Scores rather than indices, since rounding may swap classes that are nearly tied.
    yield picked, -np.sort(-rows)[:, : shown.classes.shape[1]].ravel(), 0.0
    if shown.scores.size:
        yield picked, shown.scores, shown.rounding


def mismatch(actual: _Numbers, sample: Sample) -> str | None:
    for numbers, expected, rounding in _comparisons(actual, sample):
        if numbers.size != expected.size:
            return f"it gives {numbers.size} numbers, and the program {expected.size}"
        error = np.abs(numbers - expected).max()
        if not error <= sample.tolerance + rounding:
            return f"it is off by {error:.3g} in {np.abs(expected).max():.3g}"
    return None


def _from_file(host: Host, spans: list[tuple[int, int]], frames: NDArray[Any]) -> NDArray[Any]:
    """The bytes at the offsets that the report gives, and at the same places in later frames."""
    content = np.frombuffer(encoded(host, frames), np.uint8)
    places = np.concatenate([np.arange(offset, offset + size) for offset, size in spans])
    return np.stack([content[places + at * frames[0].nbytes] for at in range(len(frames))])


def _beginnings(host: Host, model: onnx.ModelProto, inputs: list[Any]) -> list[_Beginning]:
    """The report does not say whether a buffer of parsed text is before or behind the scaler."""
    tensors = list(random_inputs(model).values())
    if all(each["file"] is not None for each in inputs):
        spans = [(each["offset"], x.nbytes) for each, x in zip(inputs, tensors, strict=True)]
        return [partial(_from_file, host, spans)]
    if any(x.dtype != np.float32 for x in tensors):
        return [np.asarray]
    return [partial(prepared, host), *([np.asarray] if host.is_text and host.scaler else [])]


def find_host_difference(
    host: Host, samples: list[Sample], model: onnx.ModelProto, inputs: list[Any]
) -> str | None:
    """`inputs` are the report's. One beginning and one unit must explain all samples.

    Where percentages are printed, the model may end at them or at the scores.
    """
    onnx.checker.check_model(model, full_check=True)
    differences = []
    for begin in _beginnings(host, model, inputs):
        results = [_results(model, begin(sample.frames)) for sample in samples]
        for unit in (1, 100) if host.showing == "percentages" else (1,):
            found = map(mismatch, (result / unit for result in results), samples)
            differences.append(next(filter(None, found), None))
    return differences[0] if all(differences) else None
