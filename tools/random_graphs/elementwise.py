"""Steps that compute each element from those in the same place."""

from random_graphs.sketch import Sketch


def relu(g: Sketch, x: str) -> str:
    return g.relu(x)


def clip(g: Sketch, x: str) -> str:
    low = g.pick([0.0, 0.0, -g.number(1.0, 2.5)])
    return g.node("Clip", x, g.constant(low), g.constant(g.number(6.0, 1.0, 20000.0)))


def activation(g: Sketch, x: str) -> str:
    name = g.pick(["Sigmoid", "Tanh", "Softplus", "HardSigmoid", "HardSwish", "Neg", "Abs"])
    return g.node(name, x)


def leaky(g: Sketch, x: str) -> str:
    if g.rank(x) == 4 and g.chance(0.4):
        return g.node("PRelu", x, g.constant(g.rng.uniform(0.05, 0.5, (g.shape(x)[1], 1, 1))))
    return g.node("LeakyRelu", x, alpha=min(g.number(0.01, 0.2), 0.5))


def swish(g: Sketch, x: str) -> str:
    return g.mul(x, g.sigmoid(x) if g.chance(0.7) else g.node("Tanh", g.node("Softplus", x)))


def function(g: Sketch, x: str) -> str:
    """Within its domain."""
    name = g.pick(["Sqrt", "Exp", "Pow"])
    if name == "Exp":
        return g.node(name, g.node("Tanh", x))
    positive = g.add(g.mul(x, x), g.constant(g.number(0.5)))
    return g.node(name, positive, *([g.constant(g.pick([0.75, 2.0, -0.5]))] * (name == "Pow")))


def with_constant(g: Sketch, x: str) -> str:
    name = g.pick(["Add", "Sub", "Mul", "Div"])
    constant = g.constant(g.broadcastable(x) * g.number(1.0, -0.5))
    return g.node(name, *((constant, x) if name != "Div" and g.chance(0.3) else (x, constant)))


def with_other(g: Sketch, x: str) -> str:
    return g.node(g.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), x, g.partner(x))
