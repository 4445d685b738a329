"""Time and memory of one program, natively and under bin2onnx."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_NATIVE_RUNS = 150
MAX_PEAK_BYTES = 1_500_000_000
TIMEOUT_SECONDS = 600
_TIMED_OUT = 124  # the status of timeout(1)


class BenchError(Exception):
    """A case cannot be measured. The message is one line for the user."""


@dataclass(frozen=True)
class Measurement:
    native_seconds: float
    seconds: float
    peak_bytes: int
    status: int

    @property
    def native_runs(self) -> float:
        return self.seconds / self.native_seconds

    def faults(self) -> list[str]:
        faults = []
        if self.status == _TIMED_OUT:
            faults.append(f"stopped after {TIMEOUT_SECONDS} s")
        elif self.status != 0:
            faults.append(f"not verified (exit status {self.status})")
        if self.native_runs > MAX_NATIVE_RUNS:
            faults.append(f"over {MAX_NATIVE_RUNS} native runs")
        if self.peak_bytes > MAX_PEAK_BYTES:
            faults.append(f"over {MAX_PEAK_BYTES / 1e9:g} GB")
        return faults


def measure(product: Path, exe: Path, sample: Path, repeats: int) -> Measurement:
    """The native time is the median of `repeats` whole processes, each on one thread."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        program = [exe.absolute(), sample, Path(folder, "out.raw")]
        native = [_run(program) for _ in range(repeats)]
        if any(status != 0 for _, status in native):
            raise BenchError(f"{exe} fails on {sample}")

        # A child of ours would start with our own peak, which is large after a compilation.
        peak_file = Path(folder, "peak")
        watch = ["time", "--quiet", "--format=%M", f"--output={peak_file}"]
        limit = ["timeout", "--foreground", str(TIMEOUT_SECONDS)]
        options = ["--quiet", "-o", f"{folder}/model.onnx"]
        seconds, status = _run([*watch, *limit, product, "decompile", *options, "--", *program])
        peak_bytes = 1024 * int(peak_file.read_text())
    return Measurement(statistics.median(each for each, _ in native), seconds, peak_bytes, status)


def _run(command: Sequence[str | Path]) -> tuple[float, int]:
    environment = os.environ | {"TVM_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    start = time.perf_counter()
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=environment, check=False
    )
    return time.perf_counter() - start, done.returncode
