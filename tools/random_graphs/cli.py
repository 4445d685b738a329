"""The command line. The status is 1 after a wrong verdict, a crash, or too few right ones."""

import argparse
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from compile_model import ALL_RECIPES, why_unavailable
from random_graphs.host_trial import HOST_RECIPES, try_host
from random_graphs.hosts import random_host
from random_graphs.mutations import mutate
from random_graphs.plans import Plan, build, random_plan, shrink
from random_graphs.trial import Outcome, Verdict, lacks_of, try_model
from random_graphs.verifying import try_mutant, try_true_source

_ROOT = Path(__file__).resolve().parents[2]
_UNCOUNTED = (Verdict.UNCOMPILED, Verdict.HARMLESS)
_FAULTS = (Verdict.WRONG, Verdict.CRASHED, Verdict.ACCUSED, Verdict.MISSED)
_UNREMARKABLE = (Verdict.RIGHT, Verdict.SAME, Verdict.FOUND, Verdict.MISCOMPILED, *_UNCOUNTED)


@dataclass(frozen=True)
class Stage:
    """One command's results. Of the `good` and the `poor`, the good must have the `least_share`."""

    title: str
    good: tuple[Verdict, ...]
    poor: tuple[Verdict, ...]
    others: tuple[Verdict, ...]
    least_share: float

    def has_passed(self, counts: Counter[Verdict]) -> bool:
        good, poor = (sum(counts[v] for v in verdicts) for verdicts in (self.good, self.poor))
        is_sound = not any(counts[verdict] for verdict in _FAULTS)
        return is_sound and good > 0 and good >= self.least_share * (good + poor)


_DECOMPILE = Stage(
    "decompile",
    (Verdict.RIGHT, Verdict.SPELLED_OUT),
    (Verdict.UNVERIFIED,),
    (Verdict.WRONG, Verdict.CRASHED, Verdict.UNCOMPILED),
    0.99,
)
_TRUE_SOURCES = Stage(
    "verify",
    (Verdict.SAME,),
    (Verdict.INCONCLUSIVE,),
    (Verdict.MISCOMPILED, Verdict.ACCUSED, Verdict.CRASHED),
    0.98,
)
_MUTANTS = Stage(
    "mutants",
    (Verdict.FOUND,),
    (Verdict.MISPLACED, Verdict.INCONCLUSIVE),
    (Verdict.MISSED, Verdict.CRASHED, *_UNCOUNTED),
    0.9,
)
_HOSTS = Stage(
    "hosts",
    (Verdict.RIGHT,),
    (Verdict.UNVERIFIED,),
    (Verdict.WRONG, Verdict.CRASHED, Verdict.UNCOMPILED, Verdict.UNJUDGED),
    0.97,
)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Test bin2onnx's verdicts on random graphs.")
    parser.add_argument("--count", type=int, default=20, help="graphs, mutants or hosts that count")
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument(
        "--with", dest="recipes", action="append", choices=ALL_RECIPES, metavar="RECIPE"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--mutate", action="store_true", help="verify changed graphs against their originals"
    )
    mode.add_argument(
        "--hosts", action="store_true", help="also draw how each program reads and shows its data"
    )
    parser.add_argument("--no-shrink", action="store_true", help="keep failures as they are")
    parser.add_argument("--keep", type=Path, default=_ROOT / "build/soak", metavar="DIR")
    parser.add_argument("--bin2onnx", type=Path, default=_ROOT / "build/bin2onnx")
    options = parser.parse_args()
    for reason in filter(None, map(why_unavailable, options.recipes or ())):
        parser.error(reason)
    if options.hosts and not set(options.recipes or ()) <= set(HOST_RECIPES):
        parser.error(f"--hosts works with {' and '.join(HOST_RECIPES)}")
    return options


def _attempt(
    plan: Plan, seed: int, recipe: str, options: argparse.Namespace, folder: Path
) -> list[Outcome]:
    """One outcome for each stage that was reached."""
    source = build(plan)
    if not options.mutate:
        decompiled = try_model(source, recipe, options.bin2onnx, folder)
        if decompiled.verdict == Verdict.UNCOMPILED:
            return [decompiled]
        return [decompiled, try_true_source(source, options.bin2onnx, folder)]
    if mutant := mutate(source, seed, plan.lacks):
        return [try_mutant(source, mutant, recipe, options.bin2onnx, folder)]
    return [Outcome(Verdict.HARMLESS)]


def _try_seed(seed: int, recipe: str, options: argparse.Namespace) -> list[Verdict]:
    """Prints and keeps what is remarkable. A mutant depends on its graph, and is not shrunk."""
    plan = random_plan(seed, lacks_of(recipe))
    with tempfile.TemporaryDirectory() as work:

        def verdicts_of(plan: Plan) -> list[Verdict]:
            return [each.verdict for each in _attempt(plan, seed, recipe, options, Path(work))]

        outcomes = _attempt(plan, seed, recipe, options, Path(work))
        verdicts = [outcome.verdict for outcome in outcomes]
        if all(verdict in _UNREMARKABLE for verdict in verdicts):
            return verdicts
        if not options.no_shrink and not options.mutate:
            plan = shrink(plan, lambda smaller: verdicts_of(smaller) == verdicts)
            outcomes = _attempt(plan, seed, recipe, options, Path(work))
        folder = shutil.copytree(work, options.keep / f"{seed}.{recipe}", dirs_exist_ok=True)
    for outcome in outcomes:
        print(f"seed {seed} with {recipe}: {outcome.verdict}: {outcome.detail}".rstrip(": "))
    operators = " ".join(node.op_type for node in build(plan).graph.node)
    print(f"  {folder}: {plan.shape} {operators}", flush=True)
    return verdicts


def _try_host_seed(seed: int, recipe: str, options: argparse.Namespace) -> list[Verdict]:
    """Prints and keeps what is remarkable, as it was drawn."""
    host = random_host(seed)
    with tempfile.TemporaryDirectory() as work:
        outcome = try_host(host, recipe, options.bin2onnx, Path(work))
        if outcome.verdict not in _UNREMARKABLE:
            kept = options.keep / f"host{seed}.{recipe}"
            shutil.copytree(work, kept, dirs_exist_ok=True)
            print(f"seed {seed} with {recipe}: {outcome.verdict}: {outcome.detail}")
            print(f"  {kept}: {host}", flush=True)
    return [outcome.verdict]


def _print_table(stage: Stage, rows: dict[str, Counter[Verdict]]) -> None:
    columns = (*stage.good, *stage.poor, *stage.others)
    print(f"\n| {stage.title} |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(str(row[verdict]) for verdict in columns), "|")


def main() -> int:
    options = _parse()
    usual = HOST_RECIPES if options.hosts else ALL_RECIPES
    recipes = options.recipes or [recipe for recipe in usual if not why_unavailable(recipe)]
    stages = [_MUTANTS] if options.mutate else [_DECOMPILE, _TRUE_SOURCES]
    try_seed = _try_seed
    if options.hosts:
        stages, try_seed = [_HOSTS], _try_host_seed
    tables = {stage: {name: Counter[Verdict]() for name in [*recipes, "all"]} for stage in stages}
    counted = 0
    # A compiler that refuses everything must not keep this going for ever.
    for seed in range(options.seed, options.seed + 3 * options.count + 10):
        recipe = recipes[seed % len(recipes)]
        verdicts = try_seed(seed, recipe, options)
        for stage, verdict in zip(stages, verdicts, strict=False):
            tables[stage][recipe][verdict] += 1
            tables[stage]["all"][verdict] += 1
        counted += verdicts[0] not in (*_UNCOUNTED, Verdict.UNJUDGED)
        if counted == options.count:
            break
    for stage, rows in tables.items():
        _print_table(stage, rows)
    has_passed = all(stage.has_passed(rows["all"]) for stage, rows in tables.items())
    return 0 if has_passed and counted == options.count else 1
