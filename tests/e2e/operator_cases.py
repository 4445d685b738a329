"""Small models that show one operator each, in groups that are compiled together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from compile_model import RELAY_RECIPES
from models import GraphBuilder

Build = Callable[..., str]
"""Takes a builder and the case's inputs, and returns its output."""

MAP = (2, 5, 7, 9)
GLOW = ("glow",)
RELAX = ("tvm-relax", "tvm-relax-default")


@dataclass(frozen=True)
class Case:
    """`reads_as` is the recovered form, where the program cannot tell it from the source's."""

    build: Build
    shapes: Sequence[Sequence[int]] = (MAP,)
    reads_as: Build | None = None
    not_with: Sequence[str] = ()
    """The recipes whose compiler refuses the model, or computes something else."""


def op(op_type: str, *constants, **attributes) -> Build:
    """One node on the case's inputs and then these constants. None skips an input."""

    def build(b: GraphBuilder, *inputs: str) -> str:
        names = ["" if value is None else b.constant(value) for value in constants]
        return b.node(op_type, *inputs, *names, **attributes)

    return build


def chain(*steps: Build) -> Build:
    def build(b: GraphBuilder, *inputs: str) -> str:
        for step in steps:
            inputs = (step(b, *inputs),)
        return inputs[0]

    return build


def times_input(step: Build) -> Build:
    return lambda b, x: b.node("Mul", x, step(b, x))


def ramp(*shape: int) -> np.ndarray:
    return np.linspace(0.3, 1.7, np.prod(shape)).reshape(shape)


def conv(b: GraphBuilder, x: str) -> str:
    """Shows the shape of what a move has made."""
    return b.conv(x, 3, 3, pad=0)


def unbiased_conv(b: GraphBuilder, x: str) -> str:
    return b.conv(x, 3, 3, bias=False)


def pool(op_type: str, kernel, strides, pads, **more) -> Build:
    return op(op_type, kernel_shape=kernel, strides=strides, pads=pads, **more)


def resize(scales, mode: str, grid: str, **more) -> Build:
    return op("Resize", None, scales, mode=mode, coordinate_transformation_mode=grid, **more)


def shuffle(b: GraphBuilder, x: str, groups: int = 2) -> str:
    batch, channels, *size = b.shape(x)
    return chain(
        op("Reshape", [batch, groups, channels // groups, *size]),
        op("Transpose", perm=[0, 2, 1, 3, 4]),
        op("Reshape", b.shape(x)),
    )(b, x)


def split(b: GraphBuilder, x: str, lengths: Sequence[int]) -> list[str]:
    return b.node_with_outputs("Split", len(lengths), x, b.constant(lengths), axis=1)


def branches(b: GraphBuilder, x: str, axis: int = 1) -> str:
    x = conv(b, x)
    return b.node("Concat", b.conv(x, 3, 3), b.relu(b.conv(x, 3, 3)), b.conv(x, 3, 1), axis=axis)


def split_and_add(b: GraphBuilder, x: str) -> str:
    first, second = split(b, b.conv(x, 6, 3), [3, 3])
    return b.add(conv(b, first), conv(b, second))


def shuffle_blocks(b: GraphBuilder, x: str) -> str:
    """A stage of ShuffleNet v2. The halves of its halves are uneven."""
    half = 14
    x = conv(b, x)
    x = shuffle(b, b.node("Concat", b.conv(x, half, 3), b.conv(x, half, 1), axis=1))
    for _ in range(5):
        kept, changed = split(b, x, [half, half])
        x = shuffle(b, b.node("Concat", kept, b.relu(b.conv(changed, half, 3)), axis=1))
    return conv(b, x)


def squeeze_and_excite(b: GraphBuilder, x: str) -> str:
    x = b.relu(b.conv(x, 8, 3))
    gate = b.conv(b.relu(b.conv(b.global_average_pool(x), 3, 1)), 8, 1)
    return conv(b, b.conv(b.mul(x, b.sigmoid(gate)), 6, 1))


def log_of_one_plus_exp(b: GraphBuilder, x: str) -> str:
    return b.node("Log", b.add(b.node("Exp", x), b.constant(1.0)))


def mish(b: GraphBuilder, x: str) -> str:
    return times_input(chain(op("Softplus"), op("Tanh")))(b, x)


def formula(b: GraphBuilder, x: str, y: str) -> str:
    return b.node("Div", b.node("Exp", x), op("Add", 1.5)(b, b.node("Abs", b.node("Sub", x, y))))


LINE, VOLUME = ((2, 3, 16),), ((2, 3, 5, 8, 7),)
WINDOW_1D = ([4], [2], [1, 0])
WINDOW_2D = ([3, 2], [2, 1], [1, 0, 1, 1])
WINDOW_3D = ([2, 3, 3], [1, 2, 2], [0, 1, 1, 0, 1, 1])
SAME = ([3, 3], [1, 1], [1, 1, 1, 1])
CEILING = ([3, 3], [2, 2], [1, 1, 1, 1])
EVEN_MAP = ((2, 3, 8, 10),)
ONE_MAP = ((1, 4, 7, 9),)
POSITIVE = chain(op("Abs"), op("Add", 0.5))
HARD_SWISH = times_input(chain(op("Add", 3.0), op("Clip", 0.0, 6.0), op("Div", 6.0)))

GROUPS: dict[str, dict[str, Case]] = {
    "max-pools": {
        "max-1d": Case(pool("MaxPool", *WINDOW_1D), LINE),
        "max-2d": Case(pool("MaxPool", *WINDOW_2D)),
        "max-3d": Case(pool("MaxPool", *WINDOW_3D), VOLUME, not_with=GLOW),
        "max-same": Case(pool("MaxPool", *SAME)),
        "max-tiny": Case(
            chain(pool("MaxPool", *SAME), lambda b, x: b.conv(x, 3, 1)), ((2, 5, 2, 2),)
        ),
        "max-wide": Case(chain(pool("MaxPool", [5, 5], [1, 1], [2] * 4), conv), ((1, 5, 4, 6),)),
        "max-ceil": Case(pool("MaxPool", *CEILING, ceil_mode=1), EVEN_MAP),
        "min-1d": Case(chain(op("Neg"), pool("MaxPool", *WINDOW_1D), op("Neg")), LINE),
        "min-2d": Case(chain(op("Neg"), pool("MaxPool", *WINDOW_2D), op("Neg"))),
        "min-3d": Case(
            chain(op("Neg"), pool("MaxPool", *WINDOW_3D), op("Neg")), VOLUME, not_with=GLOW
        ),
        "max-global": Case(op("GlobalMaxPool")),
    },
    "average-pools": {
        "average-1d": Case(pool("AveragePool", *WINDOW_1D), LINE),
        "average-2d": Case(pool("AveragePool", *WINDOW_2D)),
        "average-3d": Case(pool("AveragePool", *WINDOW_3D), VOLUME, not_with=GLOW),
        "average-same": Case(pool("AveragePool", *SAME)),
        "average-pads": Case(pool("AveragePool", *WINDOW_2D, count_include_pad=1)),
        "average-ceil": Case(pool("AveragePool", *CEILING, ceil_mode=1), EVEN_MAP),
        "average-ceil-pads": Case(
            pool("AveragePool", *CEILING, ceil_mode=1, count_include_pad=1),
            EVEN_MAP,
            not_with=RELAY_RECIPES,
        ),
        "average-global": Case(op("GlobalAveragePool")),
    },
    "reductions": {
        "mean": Case(op("ReduceMean", axes=[1])),
        "mean-apart": Case(op("ReduceMean", axes=[0, 2]), not_with=GLOW),
        "sum": Case(op("ReduceSum", [3])),
        "sum-apart": Case(op("ReduceSum", [1, 3]), not_with=(*GLOW, *RELAY_RECIPES)),
        "maximum": Case(op("ReduceMax", axes=[2])),
    },
    "normalisations": {
        "softmax": Case(op("Softmax", axis=3)),
        "softmax-channels": Case(op("Softmax", axis=1)),
        "softmin": Case(chain(op("Neg"), op("Softmax", axis=1)), ((3, 11),)),
        "log-softmax": Case(op("LogSoftmax", axis=1), ((3, 11),)),
    },
    "lrn": {
        "lrn": Case(op("LRN", size=5, alpha=0.25, beta=0.75, bias=2.0), ((2, 11, 3, 5),)),
        "lrn-narrow": Case(op("LRN", size=3, alpha=0.5, beta=0.6, bias=1.0)),
    },
    "piecewise": {
        "relu": Case(op("Relu")),
        "leaky-relu": Case(op("LeakyRelu", alpha=0.1)),
        "prelu": Case(op("PRelu", ramp(5, 1, 1))),
        "clip": Case(op("Clip", -0.5, 1.25)),
        "clip-far": Case(op("Clip", 0.0, 20000.0)),
        "hard-sigmoid": Case(op("HardSigmoid", alpha=0.2, beta=0.5)),
        "hard-swish": Case(op("HardSwish"), not_with=RELAY_RECIPES),
        "hard-swish-spelled": Case(HARD_SWISH, reads_as=op("HardSwish")),
    },
    "smooth": {
        "sigmoid": Case(op("Sigmoid")),
        "tanh": Case(op("Tanh")),
        "swish": Case(times_input(op("Sigmoid"))),
        "softplus": Case(op("Softplus"), not_with=(*RELAY_RECIPES, *GLOW)),
        "softplus-that-overflows": Case(
            op("Softplus"), reads_as=log_of_one_plus_exp, not_with=RELAX
        ),
        "mish": Case(mish),
    },
    "arithmetic": {
        "add": Case(op("Add"), (MAP, (5, 1, 9))),
        "sub": Case(op("Sub"), ((2, 1, 7, 1), MAP)),
        "mul": Case(op("Mul"), ((2, 5, 1, 9), (1, 5, 7, 1))),
        "div": Case(lambda b, x, y: b.node("Div", x, POSITIVE(b, y)), (MAP, (9,))),
        "bias": Case(op("Add", ramp(5, 1, 1))),
        "scale": Case(op("Mul", ramp(5, 1, 1))),
    },
    "functions": {
        "neg": Case(op("Neg")),
        "sqrt": Case(chain(POSITIVE, op("Sqrt"))),
        "pow": Case(chain(POSITIVE, op("Pow", 1.7))),
        "exp": Case(op("Exp")),
        "formula": Case(formula, (MAP, MAP)),
    },
    "layouts": {
        "transpose": Case(chain(op("Transpose", perm=[0, 3, 1, 2]), pool("MaxPool", *WINDOW_2D))),
        "reshape": Case(chain(conv, op("Reshape", [2, 3, 7, 5]), conv)),
        "flatten": Case(chain(conv, op("Flatten", axis=1), lambda b, x: b.gemm(x, 4))),
        "expand-dims": Case(
            chain(op("Unsqueeze", [1]), conv),
            ((2, 7, 9),),
            chain(op("Reshape", [2, 1, 7, 9]), conv),
        ),
        "slice": Case(chain(op("Slice", [1, 1], [4, 6], [1, 2]), conv)),
        "slice-steps": Case(
            chain(op("Slice", [1, 0], [7, 9], [2, 3], [1, 2]), op("Exp")), not_with=GLOW
        ),
        "shuffle": Case(chain(lambda b, x: shuffle(b, b.conv(x, 12, 3), 3), conv)),
    },
    "joins": {
        "concat": Case(chain(branches, conv)),
        "concat-pool": Case(chain(branches, pool("MaxPool", *WINDOW_2D), conv)),
        "concat-scale": Case(chain(branches, op("Mul", ramp(9, 1, 1)), op("Tanh"), conv)),
        "split": Case(split_and_add),
    },
    "concat-rows": {"concat-rows": Case(chain(lambda b, x: branches(b, x, 2), conv))},
    "shuffle-blocks": {"shuffle-blocks": Case(shuffle_blocks, ONE_MAP)},
    "fused-reuse": {
        "conv-hard-swish": Case(chain(conv, HARD_SWISH), reads_as=chain(conv, op("HardSwish"))),
        "no-bias-hard-swish": Case(
            chain(unbiased_conv, HARD_SWISH), reads_as=chain(unbiased_conv, op("HardSwish"))
        ),
    },
    "gate": {"gate": Case(squeeze_and_excite, ONE_MAP)},
    "pads": {
        "pad-zeros": Case(
            chain(op("Pad", [0, 0, 1, 2, 0, 0, 2, 0]), conv),
            reads_as=lambda b, x: b.conv(x, 3, 3, pad=(1, 2, 2, 0)),
        ),
        "pad-edge": Case(
            chain(op("Pad", [0, 0, 1, 2, 0, 0, 3, 1], mode="edge"), conv), not_with=GLOW
        ),
        "pad-reflect": Case(
            chain(op("Pad", [0, 0, 1, 2, 0, 0, 3, 1], mode="reflect"), conv), not_with=GLOW
        ),
    },
    "resizes": {
        "nearest": Case(
            chain(resize([1.0, 1, 2, 3], "nearest", "asymmetric", nearest_mode="floor"), conv)
        ),
        "linear": Case(chain(resize([1.0, 1, 2, 3], "linear", "half_pixel"), conv), not_with=GLOW),
        "linear-asymmetric": Case(chain(resize([1.0, 1, 3, 2], "linear", "asymmetric"), conv)),
        "linear-corners": Case(
            chain(resize([1.0, 1, 2, 2], "linear", "align_corners"), conv), not_with=GLOW
        ),
    },
    # A move that is the model's result shows only as the order of the output's elements.
    "last-transpose": {
        "last-transpose": Case(chain(op("Tanh"), op("Transpose", perm=[3, 0, 2, 1])))
    },
    "last-concat": {"last-concat": Case(branches)},
    "last-concat-of-one-map": {
        "small": Case(branches, ONE_MAP),
        "large": Case(branches, ((1, 2, 31, 29),)),
    },
    "last-pad": {"last-pad": Case(chain(op("Tanh"), op("Pad", [0, 0, 1, 2, 0, 0, 3, 1], 1.5)))},
}
