"""The time of `bin2onnx inspect`, against a native run."""

import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmark.measure import BenchError, run_timed

_LIMITED_MODEL = "vgg16"
"""It must take less than one native run. Smaller models run in less time than a process starts."""


def _median_seconds(command: Sequence[str | Path], repeats: int) -> float:
    # The first run brings the file into the page cache.
    runs = [run_timed(command) for _ in range(repeats + 1)][1:]
    if any(status != 0 for _, status in runs):
        raise BenchError(f"{' '.join(map(str, command))} fails")
    return statistics.median(seconds for seconds, _ in runs)


def bench_inspect(product: Path, programs: Mapping[Path, str], repeats: int) -> bool:
    width = max(map(len, programs.values()))
    print(f"{'program':{width}}  native s  inspect s    runs")
    passed = 0
    for exe, name in programs.items():
        if not exe.is_file():
            print(f"{name:{width}}  no program")
            continue
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            command = [exe.absolute(), exe.with_suffix(".in"), Path(folder, "out.raw")]
            native = _median_seconds(command, repeats)
        ours = _median_seconds([product, "inspect", exe], repeats)
        is_slow = exe.stem == _LIMITED_MODEL and ours >= native
        passed += not is_slow
        verdict = "  too slow" if is_slow else ""
        print(f"{name:{width}}  {native:8.3f}  {ours:9.3f}  {ours / native:6.3f}{verdict}")
    print(f"{passed} of {len(programs)} pass")
    return passed == len(programs)
