"""The limits that a case must keep, and its row in the table."""

from dataclasses import dataclass

from benchmark.compare import Census
from benchmark.measure import TIMED_OUT, Measurement

TOLERANCE = 1e-4
MAX_NODE_RATIO = 1.5
MAX_CONSTANT_RATIO = 1.1
MAX_NATIVE_RUNS = 150
TIMED_MODEL = "resnet18"
"""MAX_NATIVE_RUNS is for this model. A small one's native run is mostly the start of a process."""
_PEAK_BYTES_FOR_ANY_MODEL = 1_500_000_000

_ROW = "{:<28} {:>4} {:>8} {:>9} {:>6} {:>14} {:>8} {:>7} {:>6} {:>6} {:>9}  {}"
HEADER = _ROW.format(
    *("program", "exit", "native", "bin2onnx", "runs", "peak/limit MB", "differs"),
    *("conv", "dense", "nodes", "constants", "result"),
)


@dataclass(frozen=True)
class Case:
    model_name: str
    program_name: str
    measurement: Measurement
    source: Census | None
    """None where only the program is at hand."""
    recovered: Census | None
    """None if bin2onnx wrote no model."""
    difference: float

    @property
    def max_peak_bytes(self) -> int:
        weights = self.source.constant_bytes if self.source else 0
        return max(_PEAK_BYTES_FOR_ANY_MODEL, 3 * weights + 500_000_000)

    def faults(self) -> list[str]:
        run, faults = self.measurement, []
        if run.status == TIMED_OUT:
            faults.append("timed out")
        elif run.status != 0:
            faults.append("not verified")
        if self.recovered is None:
            faults.append("no model")
        elif self.difference > TOLERANCE:
            faults.append("differs from the program")
        if self.recovered and self.source:
            faults += _structural_faults(self.recovered, self.source)
        if self.model_name == TIMED_MODEL and run.native_runs > MAX_NATIVE_RUNS:
            faults.append(f"over {MAX_NATIVE_RUNS} native runs")
        if run.peak_bytes > self.max_peak_bytes:
            faults.append("too much memory")
        return faults

    def row(self) -> str:
        run, ours, theirs = self.measurement, self.recovered, self.source
        structure = ["-"] * 4
        if ours and theirs:
            structure = [
                f"{ours.convolutions}/{theirs.convolutions}",
                f"{ours.dense_layers}/{theirs.dense_layers}",
                f"{ours.nodes / max(theirs.nodes, 1):.2f}",
                f"{ours.constants / max(theirs.constants, 1):.3f}",
            ]
        return _ROW.format(
            self.program_name,
            run.status,
            f"{run.native_seconds:.3f} s",
            f"{run.seconds:.2f} s",
            f"{run.native_runs:.1f}",
            f"{run.peak_bytes / 1e6:.0f}/{self.max_peak_bytes / 1e6:.0f}",
            f"{self.difference:.1e}" if ours else "-",
            *structure,
            "; ".join(self.faults()) or "verified",
        )


def missing_row(program_name: str) -> str:
    return _ROW.format(program_name, *["-"] * 10, "no program")


def _structural_faults(ours: Census, theirs: Census) -> list[str]:
    checks = {
        "wrong number of convolutions": ours.convolutions == theirs.convolutions,
        "wrong number of dense layers": ours.dense_layers == theirs.dense_layers,
        "too many nodes": ours.nodes <= MAX_NODE_RATIO * theirs.nodes,
        "too many constants": ours.constants <= MAX_CONSTANT_RATIO * theirs.constants,
    }
    return [fault for fault, passed in checks.items() if not passed]
