"""What the benchmark prints."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from benchmark.match import Share
from benchmark.measure import STAGES, Measurement
from benchmark.scaling import Growth
from benchmark.verdict import Case, Recompiled

# The columns after the program's name, with their widths.
_COSTS = {"exit": 4, "native s": 8, "bin2onnx s": 10, "limit s": 7, "runs": 6, "peak/limit MB": 13}
_COSTS |= {stage: len(stage) for stage in STAGES} | {"interpreted": 11, "fell back": 9}
_MODELS = {"differs": 7, "conv": 7, "dense": 5, "nodes": 5, "constants": 9}
_MODELS |= {"dimensions": 16, "parameters": 19, "recompiled": 15}
_EXTRAS = {"time added": 10, "PyTorch differs": 15}
_GROWTHS = {"native time": 11, "our time": 8, "native memory": 13, "our memory": 10}


@dataclass(frozen=True)
class Printer:
    name_width: int

    def cost_header(self) -> str:
        return self._row("program", _COSTS, list(_COSTS), "result")

    def cost_row(self, case: Case) -> str:
        run = case.measurement
        cells = [
            str(run.status),
            f"{run.native.seconds:.3f}",
            f"{run.ours.seconds:.2f}",
            f"{case.max_seconds:.2f}",
            f"{run.native_runs:.1f}",
            f"{run.ours.peak_bytes / 1e6:.0f}/{case.max_peak_bytes / 1e6:.0f}",
            *_stage_cells([run]),
            *_call_cells([run]),
        ]
        return self._row(case.name, _COSTS, cells, "; ".join(case.faults()) or "verified")

    def missing_row(self, name: str) -> str:
        return self._row(name, _COSTS, ["-"] * len(_COSTS), "no program")

    def cost_totals(self, cases: Sequence[Case]) -> Iterator[str]:
        runs = [case.measurement for case in cases]
        native = sum(run.native.seconds for run in runs)
        ours = sum(run.ours.seconds for run in runs)
        limit = sum(case.max_seconds for case in cases)
        sums = ["", f"{native:.3f}", f"{ours:.2f}", f"{limit:.2f}", f"{ours / native:.1f}", ""]
        yield self._row("sum", _COSTS, [*sums, *_stage_cells(runs), *_call_cells(runs)])
        mean = statistics.geometric_mean(run.native_runs for run in runs)
        yield self._row("geometric mean", _COSTS, ["", "", "", "", f"{mean:.1f}"])

    def models(self, cases: Sequence[Case]) -> Iterator[str]:
        yield self._row("program", _MODELS, list(_MODELS))
        for case in cases:
            cells = ["-"] * 6
            if case.structure:
                ours, theirs = case.structure.recovered, case.structure.source
                cells = [
                    f"{ours.convolutions}/{theirs.convolutions}",
                    f"{ours.dense_layers}/{theirs.dense_layers}",
                    f"{ours.nodes / max(theirs.nodes, 1):.2f}",
                    f"{ours.constants / max(theirs.constants, 1):.3f}",
                    _share_cell(case.structure.match.dimensions),
                    _share_cell(case.structure.match.parameters),
                ]
            differs = "-" if case.difference is None else f"{case.difference:.1e}"
            yield self._row(
                case.name, _MODELS, [differs, *cells, _recompiled_cell(case.recompiled)]
            )

    def extras(self, cases: Sequence[Case]) -> Iterator[str]:
        if any(case.extras for case in cases):
            yield self._row("program", _EXTRAS, list(_EXTRAS))
        for case in cases:
            if case.extras:
                cells = [f"{case.extras.added:.1%}", f"{case.extras.difference:.1e}"]
                yield self._row(case.name, _EXTRAS, cells)

    def growths(self, growths: Sequence[Growth]) -> Iterator[str]:
        yield self._row("growth", _GROWTHS, list(_GROWTHS), "result")
        for each in growths:
            factors = (each.native.time, each.ours.time, each.native.memory, each.ours.memory)
            cells = [f"{factor:.1f}x" for factor in factors]
            yield self._row(
                each.program_name, _GROWTHS, cells, "; ".join(each.faults()) or "in step"
            )

    def _row(
        self, name: str, columns: Mapping[str, int], cells: Sequence[str], end: str = ""
    ) -> str:
        padded = (cell.rjust(width) for cell, width in zip(cells, columns.values(), strict=False))
        return "  ".join(
            [name.ljust(max(self.name_width, len("geometric mean"))), *padded, end]
        ).rstrip()


def fallbacks(cases: Sequence[Case]) -> Iterator[str]:
    """A line for each program and reason, with the numbers and addresses of the calls."""
    for case in cases:
        places = defaultdict(list)
        for call in case.measurement.calls:
            if reason := call.get("fallback"):
                places[reason].append(f"{call['index']} at {call['address']}")
        for reason, calls in places.items():
            yield f"{case.name} fell back ({reason}): {', '.join(calls)}"


def _stage_cells(runs: Sequence[Measurement]) -> list[str]:
    seconds = [sum(run.stage_seconds.get(stage, 0) for run in runs) for stage in STAGES]
    return [f"{each / sum(seconds):.0%}" if any(seconds) else "-" for each in seconds]


def _call_cells(runs: Sequence[Measurement]) -> list[str]:
    calls = [call for run in runs for call in run.calls if call.get("method")]
    interpreted = sum(call["method"] == "interpreted" for call in calls)
    fell_back = sum(bool(call.get("fallback")) for call in calls)
    return [f"{interpreted}/{len(calls)}", str(fell_back)] if calls else ["-", "-"]


def _share_cell(share: Share) -> str:
    """Rounded down, so that 100% means all."""
    if share.total == 0:
        return "-"
    return f"{10000 * share.matching // share.total / 100:g}% of {share.total}"


def _recompiled_cell(recompiled: Recompiled | None) -> str:
    if recompiled is None:
        return "-"
    if recompiled.difference is None:
        return "fails"
    return f"{'differs' if recompiled.faults() else 'same'} {recompiled.difference:.0e}"
