"""The limits that a case must keep."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.compare import Census
from benchmark.match import Match
from benchmark.measure import TIMED_OUT, Measurement
from benchmark.pytorch import Extras
from compile_model import ALL_RECIPES, KERNEL_RECIPES
from models.catalogue import TRANSFORMERS

TOLERANCE = 1e-4
MAX_NODE_RATIO = 1.5
MAX_CONSTANT_RATIO = 1.1
MAX_NATIVE_RUNS, EXTRA_SECONDS = 20, 2
MAX_NATIVE_PEAKS, EXTRA_BYTES = 2, 300_000_000
MAX_NEWER_RUNS, NEWER_EXTRA_SECONDS = 50, 5
"""For transformers, and for programs that do not call one function for each layer."""
_OTHER_RECIPES = set(ALL_RECIPES) - set(KERNEL_RECIPES)


@dataclass(frozen=True)
class Structure:
    """A recovered model beside its source."""

    recovered: Census
    source: Census
    match: Match

    def faults(self) -> list[str]:
        ours, theirs = self.recovered, self.source
        checks = {
            "wrong number of convolutions": ours.convolutions == theirs.convolutions,
            "wrong number of dense layers": ours.dense_layers == theirs.dense_layers,
            "too many nodes": ours.nodes <= MAX_NODE_RATIO * theirs.nodes,
            "too many constants": ours.constants <= MAX_CONSTANT_RATIO * theirs.constants,
        }
        return [fault for fault, passed in checks.items() if not passed]


@dataclass(frozen=True)
class Recompiled:
    difference: float | None
    """From the program. None if the compiler refuses the model."""

    def faults(self) -> list[str]:
        if self.difference is None:
            return ["does not compile"]
        return ["differs when recompiled"] if self.difference > TOLERANCE else []


@dataclass(frozen=True)
class Case:
    program: Path
    name: str
    measurement: Measurement
    difference: float | None
    """None if bin2onnx wrote no model."""
    structure: Structure | None = None
    recompiled: Recompiled | None = None
    extras: Extras | None = None

    @property
    def max_seconds(self) -> float:
        if self.program.stem in TRANSFORMERS or self.program.suffix[1:] in _OTHER_RECIPES:
            return MAX_NEWER_RUNS * self.measurement.native.seconds + NEWER_EXTRA_SECONDS
        return MAX_NATIVE_RUNS * self.measurement.native.seconds + EXTRA_SECONDS

    @property
    def max_peak_bytes(self) -> int:
        return MAX_NATIVE_PEAKS * self.measurement.native.peak_bytes + EXTRA_BYTES

    def faults(self) -> list[str]:
        run, faults = self.measurement, []
        if run.status == TIMED_OUT:
            faults.append("timed out")
        elif run.status != 0:
            faults.append("not verified")
        if self.difference is None:
            faults.append("no model")
        elif self.difference > TOLERANCE:
            faults.append("differs from the program")
        faults += self.structure.faults() if self.structure else []
        faults += self.recompiled.faults() if self.recompiled else []
        faults += self.extras.faults() if self.extras else []
        if run.ours.seconds > self.max_seconds:
            faults.append("too slow")
        if run.ours.peak_bytes > self.max_peak_bytes:
            faults.append("too much memory")
        return faults
