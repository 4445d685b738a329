"""One small change to a graph: a constant, an attribute, an operand, an operator or a trigger."""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from models import random_inputs
from random_graphs.judge import Feed, open_session

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOVES = ("Reshape", "Flatten", "Transpose", "Split", "Slice", "Concat", "Pad")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "Neg", "Abs")
_SIBLINGS = (
    _ACTIVATIONS,
    ("Add", "Sub", "Mul"),
    ("Max", "Min"),
    ("Softmax", "LogSoftmax"),
    ("GlobalAveragePool", "GlobalMaxPool"),
    ("ReduceMean", "ReduceMax"),
)


@dataclass(frozen=True)
class Mutant:
    model: onnx.ModelProto
    change: str
    nodes: frozenset[str]
    """The original's nodes that `verify` may blame."""
    waking: Feed
    """An input that wakes its trigger, if it has one."""


class _Editor:
    """A copy of a model, with the shapes and some sample values of its tensors."""

    def __init__(self, original: onnx.ModelProto, rng: random.Random, lacks: Collection[str]):
        self.rng, self.lacks = rng, lacks
        self.model = onnx.ModelProto.FromString(original.SerializeToString())
        self.graph = self.model.graph
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.waking = random_inputs(original, seed=rng.randrange(10**6, 10**7))
        self.values = _all_values(original, self.waking)
        self.blamed: set[str] = set()
        self._added: list[onnx.NodeProto] = []

    def floats(self) -> list[str]:
        return [name for name, value in self.values.items() if value.dtype == np.float32]

    def users(self, tensor: str) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if tensor in node.input]

    def blame(self, *nodes: onnx.NodeProto) -> None:
        self.blamed |= {node.name for node in nodes}

    def constant(self, value: ArrayLike, dtype: Any = np.float32) -> str:
        name = f"added_constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"added_{len(self._added)}"
        self._added.append(helper.make_node(op_type, inputs, [name], name=name, **attributes))
        return name

    def element(self, tensor: str, index: int) -> str:
        """As a matrix of one element."""
        row = self.add("Reshape", tensor, self.constant([1, -1], np.int64))
        bounds = (self.constant([bound], np.int64) for bound in (index, index + 1, 1))
        return self.add("Slice", row, *bounds)

    def insert(self, node: onnx.NodeProto, build: Callable[[str], str]) -> None:
        """Puts the added nodes between the node and its users."""
        result, nodes = node.output[0], list(self.graph.node)
        self.blame(node, *self.users(result))
        node.output[0] = f"{result}_before"
        build(node.output[0])
        self._added[-1].output[0] = result
        at = nodes.index(node) + 1
        del self.graph.node[:]
        self.graph.node.extend([*nodes[:at], *self._added, *nodes[at:]])


def _all_values(model: onnx.ModelProto, feed: Feed) -> dict[str, NDArray[Any]]:
    """The inputs and then every node's results, in the graph's order."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in probe.graph.node for name in node.output]
    del probe.graph.output[:]
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return feed | dict(zip(names, open_session(probe).run(None, feed), strict=True))


def _constant(e: _Editor) -> str:
    floats = [t for t in e.constants.values() if t.data_type == t.FLOAT and t.raw_data]
    tensor = e.rng.choice(floats)
    array = numpy_helper.to_array(tensor).copy()
    at = e.rng.randrange(array.size)
    old = array.flat[at]
    array.flat[at] = old * e.rng.choice([1.002, 1.05, 0.5, 2, -1, 0]) if old else 0.25
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    e.blame(*e.users(tensor.name))
    return f"{tensor.name}[{at}] from {old:.6g} to {array.flat[at]:.6g}"


def _other_value(e: _Editor, name: str, old: Any) -> Any:
    """Many of these give another shape, or no valid model, and are then drawn again."""
    if isinstance(old, float):
        return old * e.rng.choice([1.002, 1.1, 0.5, 10])
    if name == "pads":
        half = len(old) // 2
        axis, step = e.rng.randrange(half), e.rng.choice([-1, 1])
        return [pad + step * ((i == axis) - (i == axis + half)) for i, pad in enumerate(old)]
    if name == "perm":
        return e.rng.sample(old, len(old))
    if isinstance(old, list):
        axis = e.rng.randrange(len(old))
        return [size + (i == axis) * e.rng.choice([-1, 1]) for i, size in enumerate(old)]
    if name == "mode" and "modes" not in e.lacks:
        return e.rng.choice([b"edge", b"reflect", b"nearest", b"linear"])
    return e.rng.randrange(4) if name in ("axis", "count_include_pad") else old


def _attribute(e: _Editor) -> str:
    node, attribute = e.rng.choice([(n, a) for n in e.graph.node for a in n.attribute])
    old = helper.get_attribute_value(attribute)
    new = _other_value(e, attribute.name, old)
    attribute.CopyFrom(helper.make_attribute(attribute.name, new))
    e.blame(node)
    return f"{attribute.name} of {node.name} from {old} to {new}"


def _unneeded(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    needed = {output.name for output in graph.output}
    for node in reversed(graph.node):
        if needed.isdisjoint(node.output):
            yield node
        else:
            needed.update(node.input)


def _operand(e: _Editor) -> str:
    node = e.rng.choice(list(e.graph.node))
    e.blame(node)
    if node.op_type in ("Sub", "Div", "Concat") and e.rng.random() < 0.5:
        node.input.reverse()
        return f"the operands of {node.name} swapped"
    floats = e.floats()
    slot = e.rng.choice([i for i, name in enumerate(node.input) if name in floats])
    old, earlier = node.input[slot], floats[: list(e.values).index(node.output[0])]
    new = e.rng.choice(
        [y for y in earlier if y != old and e.values[y].shape == e.values[old].shape]
    )
    node.input[slot] = new
    # What lies between the two is bypassed or added, and what only led to the old one is missing.
    # Those are as true a cause.
    first, last = sorted((floats.index(old), floats.index(new)))
    e.blame(*(n for n in e.graph.node if n.output[0] in floats[first + 1 : last + 1]))
    e.blame(*_unneeded(e.graph))
    return f"{node.name} takes {new} for {old}"


def _operator(e: _Editor) -> str:
    node, group = e.rng.choice([(n, g) for n in e.graph.node for g in _SIBLINGS if n.op_type in g])
    old, node.op_type = node.op_type, e.rng.choice(group)
    e.blame(node)
    return f"{node.name} from {old} to {node.op_type}"


def _gate(e: _Editor, tensor: str, compares: bool) -> str:
    """1 at the value that one element has on the waking input, and 0 a little way off."""
    values = e.values[tensor].ravel()
    index = e.rng.randrange(values.size)
    centre, x = values[index], e.element(tensor, index)
    # A program computes a hidden value with its own rounding.
    width = (1e-6 if tensor in e.waking else 1e-3) * (abs(float(centre)) + 1)
    if compares and tensor in e.waking and e.rng.random() < 0.6:
        return e.add("Cast", e.add("Equal", x, e.constant(centre, values.dtype)), to=1)
    if values.dtype != np.float32:
        x, width = e.add("Cast", x, to=1), 0.25
    distance = e.add("Mul", e.add("Sub", x, e.constant(centre)), e.constant(1 / width))
    if compares:
        return e.add("Cast", e.add("Less", e.add("Abs", distance), e.constant(1)), to=1)
    if e.rng.random() < 0.5:
        return e.add("Exp", e.add("Neg", e.add("Mul", distance, distance)))
    return e.add("Relu", e.add("Sub", e.constant(1), e.add("Abs", distance)))


def _trigger(e: _Editor) -> str:
    floats = e.floats()
    node = e.rng.choice([node for node in e.graph.node if node.output[0] in floats])
    names = list(e.values)
    hidden = [name for name in names[len(e.waking) : names.index(node.output[0])] if name in floats]
    watched = e.rng.choice(hidden if hidden and e.rng.random() < 0.3 else list(e.waking))
    compares = "choice" not in e.lacks and e.rng.random() < 0.5
    gate = _gate(e, watched, compares)
    if watched in e.waking and e.rng.random() < 0.25:
        gate = e.add("Mul", gate, _gate(e, watched, compares))
    size = e.constant(3 * np.abs(e.values[node.output[0]]).max() + 1)
    e.insert(node, lambda result: e.add("Add", result, e.add("Mul", gate, size)))
    how = "with" if compares else "without"
    return f"a trigger {how} a comparison on {watched}, after {node.name}"


_ODDS = {_constant: 5, _attribute: 4, _operand: 3, _operator: 2, _trigger: 6}
KINDS = tuple(change.__name__[1:] for change in _ODDS)


def _beyond_moves(model: onnx.ModelProto, names: set[str]) -> set[str]:
    """Adds the neighbours of those that only move data, as a binary has no trace of a move."""
    nodes = model.graph.node
    moves = {node.name for node in nodes if node.op_type in _MOVES}
    pairs = [
        (a.name, b.name) for a in nodes for b in nodes if not set(a.output).isdisjoint(b.input)
    ]
    found = set(names)
    for links in (pairs, [pair[::-1] for pair in pairs]):
        reached = set(names)
        while more := {b for a, b in links if a in reached and a in moves} - reached:
            reached |= more
        found |= reached
    return found


def _folding_partners(model: onnx.ModelProto, names: set[str]) -> frozenset[str]:
    """Adds the nodes whose constants a compiler may fold with theirs, after which none can tell."""
    constants = {tensor.name for tensor in model.graph.initializer}

    def is_affine(node: onnx.NodeProto) -> bool:
        has_constant = node.op_type in _ARITHMETIC and not constants.isdisjoint(node.input)
        return has_constant or node.op_type in ("BatchNormalization", "Neg")

    links = [
        {before.name, after.name}
        for after in filter(is_affine, model.graph.node)
        for before in model.graph.node
        if before.output[0] in after.input and (is_affine(before) or before.op_type in _LAYERS)
    ]
    while more := [link for link in links if link & names and link - names]:
        names = names.union(*more)
    return frozenset(names)


def mutate(original: onnx.ModelProto, seed: int, lacks: Collection[str] = ()) -> Mutant | None:
    """A valid model with the same inputs and shapes of outputs. It may compute the same."""
    rng = random.Random(seed)
    (change,) = rng.choices(list(_ODDS), list(_ODDS.values()))
    for _ in range(30):
        e = _Editor(original, rng, lacks)
        try:
            text = change(e)
            onnx.checker.check_model(e.model, full_check=True)
            open_session(e.model).run(None, e.waking)
        except Exception:  # Nothing to choose from, or onnx refuses it with errors of many types.
            continue
        if e.model != original:
            blamed = _folding_partners(original, _beyond_moves(original, e.blamed))
            return Mutant(e.model, f"{change.__name__[1:]}: {text}", blamed, e.waking)
    return None
