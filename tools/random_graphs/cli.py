"""The command line. The status is 1 after a wrong model, a crash, or too few verified models."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from compile_model import ALL_RECIPES, why_unavailable
from random_graphs.plans import Plan, build, random_plan, shrink
from random_graphs.trial import Outcome, Verdict, lacks_of, try_model

_ROOT = Path(__file__).resolve().parents[2]
_LEAST_VERIFIED = 0.98


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Test bin2onnx's verdict on random graphs.")
    parser.add_argument("--count", type=int, default=20, help="graphs that compile")
    parser.add_argument("--seed", type=int, default=0, help="of the first graph")
    parser.add_argument(
        "--with", dest="recipes", action="append", choices=ALL_RECIPES, metavar="RECIPE"
    )
    parser.add_argument("--no-shrink", action="store_true", help="keep failures as they are")
    parser.add_argument("--keep", type=Path, default=_ROOT / "build/soak", metavar="DIR")
    parser.add_argument("--bin2onnx", type=Path, default=_ROOT / "build/bin2onnx")
    options = parser.parse_args()
    for reason in filter(None, map(why_unavailable, options.recipes or ())):
        parser.error(reason)
    return options


def _try_seed(seed: int, recipe: str, options: argparse.Namespace) -> Outcome:
    with tempfile.TemporaryDirectory() as work:

        def attempt(plan: Plan) -> Outcome:
            return try_model(build(plan), recipe, options.bin2onnx, Path(work))

        plan = random_plan(seed, lacks_of(recipe))
        outcome = attempt(plan)
        if outcome.verdict in (Verdict.RIGHT, Verdict.UNCOMPILED):
            return outcome
        folder = options.keep / f"{seed}.{recipe}"
        folder.mkdir(parents=True, exist_ok=True)
        if options.no_shrink:
            for file in Path(work).iterdir():
                (folder / file.name).write_bytes(file.read_bytes())
            (folder / "program").chmod(0o755)
        else:
            plan = shrink(plan, lambda smaller: attempt(smaller).verdict == outcome.verdict)
            outcome = try_model(build(plan), recipe, options.bin2onnx, folder)
    operators = " ".join(node.op_type for node in build(plan).graph.node)
    return Outcome(outcome.verdict, f"{outcome.detail}\n  {folder}: {plan.shape} {operators}")


def main() -> int:
    options = _parse()
    recipes = options.recipes or [recipe for recipe in ALL_RECIPES if not why_unavailable(recipe)]
    counts = {recipe: Counter[Verdict]() for recipe in recipes}
    total = Counter[Verdict]()
    # A compiler that refuses everything must not keep this going for ever.
    for seed in range(options.seed, options.seed + 2 * options.count + 10):
        recipe = recipes[seed % len(recipes)]
        outcome = _try_seed(seed, recipe, options)
        counts[recipe][outcome.verdict] += 1
        total[outcome.verdict] += 1
        if outcome.verdict != Verdict.RIGHT:
            print(f"seed {seed} with {recipe}: {outcome.verdict}: {outcome.detail}", flush=True)
        if total.total() - total[Verdict.UNCOMPILED] == options.count:
            break
    print("| Recipe |", " | ".join(Verdict), "|\n" + "|---" * (len(Verdict) + 1) + "|")
    for name, row in (counts | {"all": total}).items():
        print(f"| {name} |", " | ".join(str(row[verdict]) for verdict in Verdict), "|")
    is_sound = not total[Verdict.WRONG] and not total[Verdict.CRASHED]
    verified = total[Verdict.RIGHT] + total[Verdict.SPELLED_OUT]
    return 0 if is_sound and verified >= _LEAST_VERIFIED * options.count else 1
