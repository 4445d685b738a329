"""Time and memory of one program, natively and under bin2onnx."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TIMED_OUT = 124  # the status of timeout(1)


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


def measure(
    product: Path, exe: Path, sample: Path, output: Path, *, repeats: int, timeout: int
) -> Measurement:
    """Decompile `exe` into `output`.

    The native time is the median of `repeats` whole processes, each on one thread.
    """
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        program = [exe.absolute(), sample, Path(folder, "out.raw")]
        native = [run_timed(program) for _ in range(repeats)]
        if any(status != 0 for _, status in native):
            raise BenchError(f"{exe} fails on {sample}")

        # A child of ours would start with our own peak, which is large after a compilation.
        peak_file = Path(folder, "peak")
        watch = ["time", "--quiet", "--format=%M", f"--output={peak_file}"]
        limit = ["timeout", "--foreground", str(timeout)]
        options = ["--quiet", "-o", str(output)]
        seconds, status = run_timed(
            [*watch, *limit, product, "decompile", *options, "--", *program]
        )
        peak_bytes = 1024 * int(peak_file.read_text())
    return Measurement(statistics.median(each for each, _ in native), seconds, peak_bytes, status)


def run_timed(command: Sequence[str | Path]) -> tuple[float, int]:
    """The seconds that a command takes, and its exit status."""
    environment = os.environ | {"TVM_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    start = time.perf_counter()
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=environment, check=False
    )
    return time.perf_counter() - start, done.returncode
