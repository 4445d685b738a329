"""Time and memory of one program, natively and under bin2onnx."""

import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark.memory import watch_peak

TIMED_OUT = 124  # the status of timeout(1)
STAGES = ("observe", "record", "rewrite", "check", "write")

_Command = Sequence[str | Path]
_ONE_THREAD = {"TVM_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class BenchError(Exception):
    """A case cannot be measured. The message is one line for the user."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Measurement:
    native: Cost
    ours: Cost
    """Without the time of `--torch` and `--html`."""
    status: int
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    calls: Sequence[Mapping[str, Any]] = ()
    """As the JSON report has them."""

    @property
    def native_runs(self) -> float:
        return self.ours.seconds / self.native.seconds


def measure(
    product: Path,
    exe: Path,
    sample: Path,
    output: Path,
    *,
    repeats: int,
    options: Sequence[str],
    timeout: int,
    bare_file: Path | None = None,
) -> Measurement:
    """Decompile `exe`, or else `bare_file`, into `output`, with further `options` for bin2onnx.

    The native time is the median of `repeats` whole processes, each on one thread.
    """
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        program = [exe.absolute(), sample, Path(folder, "out.raw")]
        # This run also brings the program into the page cache.
        first, status, _ = _run_watched(program, product)
        native = [run_timed(program) for _ in range(repeats)]
        if status != 0 or any(status != 0 for _, status in native):
            raise BenchError(f"{exe} fails on {sample}")

        report = Path(folder, "report.json")
        limit = ["timeout", "--foreground", str(timeout)]
        files = ["-o", str(output), "--report", str(report), "--dump", "timings"]
        code: _Command = [bare_file] if bare_file else ["--", *program]
        ours, status, dump = _run_watched(
            [*limit, product, "decompile", "--quiet", *files, *options, *code], product
        )
        calls = json.loads(report.read_text())["calls"] if report.exists() else []
    stage_seconds = {stage: float(seconds) for stage, seconds in map(str.split, dump.splitlines())}
    return Measurement(
        Cost(statistics.median(seconds for seconds, _ in native), first.peak_bytes),
        Cost(ours.seconds - stage_seconds.get("extras", 0), ours.peak_bytes),
        status,
        stage_seconds,
        calls,
    )


def _run_watched(command: _Command, product: Path) -> tuple[Cost, int, str]:
    """The cost of a command with all its processes, its exit status and its output."""
    done = threading.Event()
    with tempfile.NamedTemporaryFile("r") as largest, ThreadPoolExecutor(1) as watcher:
        # A child of ours would start with our own peak, which is large after a compilation.
        watch = ["time", "--quiet", "--format=%M", f"--output={largest.name}"]
        start = time.perf_counter()
        with subprocess.Popen(
            [*watch, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
        ) as process:
            together = watcher.submit(watch_peak, process.pid, product.name, done)
            try:
                output, _ = process.communicate()
                seconds = time.perf_counter() - start
            finally:
                done.set()
        peak_bytes = max(1024 * int(largest.read()), together.result())
    return Cost(seconds, peak_bytes), process.returncode, output.decode(errors="replace")


def run_timed(command: _Command) -> tuple[float, int]:
    """The seconds that a command takes, and its exit status."""
    environment = os.environ | _ONE_THREAD
    start = time.perf_counter()
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=environment, check=False
    )
    return time.perf_counter() - start, done.returncode
