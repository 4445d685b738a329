"""Run a host's program, and read back what it shows."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from random_graphs.hosts import PICKS, WRITTEN, Host

_SECONDS = 60
_ROUNDING = {"%f": 5e-7, "percentages": 5e-7, "best-three": 5e-7}
"""What printing loses of a score. The formats with significant digits lose less than tolerated."""


@dataclass(frozen=True)
class Shown:
    """Of all frames, one after another."""

    scores: NDArray[np.float64]
    """Percentages are divided by 100."""
    rounding: float
    classes: NDArray[np.int64] | None = None
    """A row of the best classes for each frame, if only those and perhaps their scores appear."""


def arguments_of(host: Host) -> list[str]:
    return ["input"] * (host.reading != "stdin") + ["out"] * (host.showing in WRITTEN)


def _parsed(host: Host, text: str) -> Shown:
    rounding = _ROUNDING.get(host.showing, 0.0)
    if host.showing in PICKS:
        classes = np.array(re.findall(r"class (\d+)", text), np.int64).reshape(host.frames, -1)
        return Shown(np.array(re.findall(r"\((.+)\)", text), np.float64), rounding, classes)
    numbers = np.array(re.sub(r"\d+:|%", "", text).split(), np.float64)
    return Shown(numbers / 100 if host.showing == "percentages" else numbers, rounding)


def run_host(host: Host, program: Path, content: bytes) -> Shown:
    with tempfile.TemporaryDirectory() as work:
        Path(work, "input").write_bytes(content)
        with Path(work, "input").open("rb") as file:
            command = [str(program.resolve()), *arguments_of(host)]
            printed = subprocess.check_output(command, stdin=file, cwd=work, timeout=_SECONDS)
        if host.showing in WRITTEN:
            return Shown(np.fromfile(Path(work, "out"), WRITTEN[host.showing]).astype(float), 0.0)
    return _parsed(host, printed.decode())
