"""Measure the classifier on programs that it was not trained on."""

import json
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from classifier.dataset import Example, example_of, fingerprint
from classifier.negatives import numeric_libraries, system_files
from classifier.programs import Program, disguised, inspect, samples_of

PROVENANCE = {
    "TVM -O0": ("tvm", "O0"),
    "TVM -O3": ("tvm", "O3"),
    "Glow": ("glow", None),
    "NNFusion": ("nnfusion", None),
}


@dataclass(frozen=True)
class Outcome:
    """Of one kernel."""

    name: str
    example: Example
    predicted: frozenset[str]
    checked: frozenset[str]


@dataclass
class Results:
    """Of one compiler's version at one level."""

    kernels: dict[bytes, Outcome] = field(default_factory=dict)
    """The distinct ones, by fingerprint and labels."""
    counts: Counter[str] = field(default_factory=Counter)


def _checked_labels(bin2onnx: Path, program: Program) -> dict[int, frozenset[str]]:
    """Decompiles the stripped program, if it and its input lie beside the one with symbols."""
    stripped = program.path.with_suffix("")
    if not stripped.with_suffix(".in").exists():
        return {}
    with tempfile.TemporaryDirectory() as work:
        report = Path(work, "report.json")
        command = [bin2onnx, "decompile", "-q", "-o", Path(work, "model.onnx"), "--report", report]
        arguments = ["--", stripped, stripped.with_suffix(".in"), Path(work, "out")]
        subprocess.run([*map(str, command + arguments)], stdin=subprocess.DEVNULL, check=False)
        calls = json.loads(report.read_text())["calls"] if report.exists() else []
    predictions = (call["prediction"] for call in calls if call["prediction"])
    return {
        int(one["kernel"], 16): frozenset(one["checked"])
        for one in predictions
        if one["checked"] is not None
    }


def measure(bin2onnx: Path, program: Program, results: Results, *, with_formulas: bool) -> None:
    with disguised(program.path) as copy:
        report = inspect(bin2onnx, copy)
        samples = samples_of(bin2onnx, copy, program)
    predicted = {
        int(one["address"], 16): frozenset(one["operators"]) for one in report["functions"]
    }
    checked = predicted | (_checked_labels(bin2onnx, program) if with_formulas else {})
    counts = results.counts
    counts["programs"] += 1
    counts["provenance"] += (report["compiler"], report["opt_level"]) == PROVENANCE[program.maker]
    counts["not found"] += len(program.kernels) - sum(bool(sample.name) for sample in samples)
    for sample in samples:
        counts["unnamed"] += sample.labels is None
        counts["other code taken"] += not sample.name and bool(predicted[sample.address])
        if sample.labels:
            key = fingerprint(sample.mnemonics) + ",".join(sorted(sample.labels)).encode()
            at = sample.address
            outcome = Outcome(sample.name, example_of(sample), predicted[at], checked[at])
            results.kernels.setdefault(key, outcome)


def unseen(results: Results, trained_on: set[bytes]) -> list[Outcome]:
    outcomes = results.kernels.values()
    return [one for one in outcomes if fingerprint(one.example.mnemonics) not in trained_on]


def pooled(by_version: dict[tuple[str, str], Results]) -> dict[tuple[str, str], Results]:
    """Adds the rows for all versions of a compiler together."""
    totals: defaultdict[tuple[str, str], Results] = defaultdict(Results)
    for (maker, _), results in by_version.items():
        totals[maker, "all"].kernels |= results.kernels
        totals[maker, "all"].counts += results.counts
    return dict(sorted((by_version | totals).items()))


def share(rights: Sequence[bool]) -> str:
    return f"{1000 * sum(rights) // len(rights) / 10}%" if rights else "-"


def table(rows: dict[tuple[str, str], Results], trained_on: set[bytes]) -> Iterator[str]:
    yield (
        "| Compiler | Version | Provenance | Distinct kernels | Right | Unseen | Right "
        "| After the formula check | Not found | Unnamed | Other code taken |"
    )
    yield "|---" * 11 + "|"
    for (maker, version), results in rows.items():
        fresh, counts = unseen(results, trained_on), results.counts
        cells = (
            *(maker, version, f"{counts['provenance']}/{counts['programs']}", len(results.kernels)),
            share([one.predicted == one.example.labels for one in results.kernels.values()]),
            len(fresh),
            share([one.predicted == one.example.labels for one in fresh]),
            share([one.checked == one.example.labels for one in fresh]),
            *(counts["not found"], counts["unnamed"], counts["other code taken"]),
        )
        yield "| " + " | ".join(map(str, cells)) + " |"


def mistakes(rows: dict[tuple[str, str], Results]) -> Iterator[str]:
    for (maker, version), results in rows.items():
        for one in results.kernels.values():
            if one.predicted != one.example.labels or one.checked != one.example.labels:
                labels = (one.example.labels, one.predicted, one.checked)
                true, predicted, checked = ("+".join(sorted(part)) for part in labels)
                yield f"{maker} {version} {one.name}: {true}, taken for {predicted}, then {checked}"


def false_alarms(bin2onnx: Path, count: int) -> Iterator[str]:
    """On files that no training has seen: numeric C, and `count` of the system's."""
    files = system_files(for_training=False)
    with tempfile.TemporaryDirectory() as work:
        files = [*files[:: max(1, len(files) // count)], *numeric_libraries(Path(work), seed=99)]
        wrong = [path for path in files if inspect(bin2onnx, path)["compiler"]]
    yield from (f"{path} is taken for a compiler's" for path in wrong)
    yield f"{len(files) - len(wrong)} of {len(files)} other files show no compiler and no kernels."
