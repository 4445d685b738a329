"""A plan is a random graph in a form from which any part can be taken out."""

import contextlib
import math
import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from random_graphs import elementwise, layers, moves, tokens
from random_graphs.sketch import QUIRKS, Sketch, UnsuitedError

_ODDS: dict[Callable[[Sketch, str], str], int] = {
    **{layers.conv: 14, layers.patches: 1, layers.twice: 1, layers.conv_transpose: 1},
    **{layers.dense: 4, layers.matmul: 3, layers.pool: 5, layers.global_pool: 1, layers.reduce: 1},
    **{layers.batch_norm: 3, layers.lrn: 1, layers.softmax: 2, layers.gate: 1, layers.residual: 3},
    **{layers.dormant: 2, layers.cell: 1, layers.product: 2},
    **{elementwise.relu: 6, elementwise.clip: 3, elementwise.activation: 4, elementwise.leaky: 2},
    **{elementwise.swish: 2, elementwise.function: 1, elementwise.with_constant: 4},
    **{elementwise.with_other: 4},
    **{moves.concat: 3, moves.split: 2, moves.crop: 2, moves.pad: 2, moves.transpose: 1},
    **{moves.reshape: 1, moves.shuffle: 2, moves.resize: 1},
    **{tokens.layer_norm: 2, tokens.rms_norm: 1, tokens.gelu: 2, tokens.attention: 4},
    **{tokens.choice: 1},
}
STEPS = {step.__name__: step for step in _ODDS}
_MOST_ELEMENTS = 20000


@dataclass(frozen=True)
class Step:
    kind: str
    seed: int
    reach: int
    """How many results back its operand lies."""


@dataclass(frozen=True)
class Plan:
    shape: tuple[int, ...]
    start: str
    """"one" or "two" inputs of that shape, or "ids" that an embedding gives that shape."""
    steps: tuple[Step, ...]
    quirks: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    """The kinds of step, or their options, that the compiler does not have."""


def random_plan(seed: int, lacks: Collection[str] = ()) -> Plan:
    rng = random.Random(seed)
    batch, channels = rng.choice([1, 1, 1, 1, 2]), rng.choice([1, 2, 3, 3, 4, 5, 8, 11])
    height, width = rng.randint(4, 18), rng.randint(4, 18)
    maps = [(batch, channels, height, height), (batch, channels, height, width)]
    rows = [(batch, height, width), (rng.choice([1, 3]), 2 * height + 1)]
    shape: tuple[int, ...] = rng.choices([*maps, *rows], [3, 4, 2, 1])[0]
    start = rng.choices(["one", "two", "ids"], [8, 1, 4 * (len(shape) == 3)])[0]
    odds = {step.__name__: count for step, count in _ODDS.items() if step.__name__ not in lacks}
    kinds = rng.choices(list(odds), list(odds.values()), k=rng.randint(3, 9))
    # Every network has weights.
    kinds.insert(rng.randint(0, 1), "conv" if len(shape) == 4 else "matmul")
    steps = tuple(Step(kind, rng.getrandbits(32), rng.choice([1] * 7 + [2])) for kind in kinds)
    quirks = tuple(quirk for quirk in QUIRKS if rng.random() < 0.2)
    return Plan(shape, start, steps, quirks, tuple(lacks))


def _begin(g: Sketch, plan: Plan) -> str:
    if plan.start == "ids":
        ids = g.input(plan.shape[:-1], dtype=np.int64)
        return g.node("Gather", g.constant(g.rng.standard_normal((23, plan.shape[-1]))), ids)
    x = g.input(plan.shape)
    if plan.start == "one":
        return x
    g.tensors += [x, g.input(plan.shape)]
    return g.node("Sub", *g.tensors)


def build(plan: Plan) -> onnx.ModelProto:
    """Steps that do not suit their operand are left out. Each unused result is an output."""
    g = Sketch(plan.quirks, plan.lacks)
    first = _begin(g, plan)
    g.tensors.append(first)
    for step in plan.steps:
        g.rng = np.random.default_rng(step.seed)
        mark = g.mark()
        with contextlib.suppress(UnsuitedError):
            result = STEPS[step.kind](g, g.tensors[max(-step.reach, -len(g.tensors))])
            g.require(1 < math.prod(g.shape(result)) <= _MOST_ELEMENTS)
            g.tensors.append(result)
            continue
        g.undo(mark)
    if g.tensors[-1] == first:
        g.tensors.append(g.gemm(g.flatten(first), 3))
    g.drop_unused_constants()
    used = g.used()
    return g.model(*(tensor for tensor in g.tensors if tensor not in used))


def _simpler(plan: Plan) -> Iterator[Plan]:
    steps = plan.steps
    if len(steps) > 3:
        yield from (replace(plan, steps=steps[: len(steps) // 2]), replace(plan, steps=steps[2:]))
    for at in reversed(range(len(steps))):
        yield replace(plan, steps=steps[:at] + steps[at + 1 :])
    for quirk in plan.quirks:
        yield replace(plan, quirks=tuple(other for other in plan.quirks if other != quirk))
    yield replace(plan, start="one")
    yield replace(plan, shape=(1, *plan.shape[1:]))
    yield replace(plan, shape=tuple(size if size < 8 else size // 2 for size in plan.shape))


def shrink(plan: Plan, fails: Callable[[Plan], bool]) -> Plan:
    """A plan that fails too, and of which no simpler one does."""
    tried = {build(plan).SerializeToString()}
    candidates = _simpler(plan)
    while candidate := next(candidates, None):
        model = build(candidate).SerializeToString()
        is_idle_step = model == build(plan).SerializeToString() and candidate != plan
        if is_idle_step or (model not in tried and fails(candidate)):
            plan, candidates = candidate, _simpler(candidate)
        tried.add(model)
    return plan
