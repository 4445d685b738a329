"""A Resize or a Pad that a Conv follows comes back as those two, and at the first try."""

import numpy as np
import pytest
from onnx.helper import make_node as node

from helpers import assert_equals_executable, assert_verified, decompile
from small_programs import c_program, model_of, normal

NEAREST = {
    "mode": "nearest",
    "nearest_mode": "floor",
    "coordinate_transformation_mode": "asymmetric",
}


def resampling(kind, operand):
    """The node from `operand` to `r`, and its constants."""
    mode, _, factor = kind.partition("-")
    if factor:
        how = NEAREST if mode == "nearest" else {"mode": "linear"}
        scales = np.array([1, 1, float(factor), float(factor)], "f4")
        return node("Resize", [operand, "", "scales"], ["r"], **how), {"scales": scales}
    inputs = [operand, "pads", *(["value"] if mode == "constant" else [])]
    return node("Pad", inputs, ["r"], mode=mode), {"pads": [0, 0, 1, 1] * 2, "value": 0.5}


@pytest.mark.parametrize(
    ("recipe", "kind", "channels", "side", "is_first"),
    [
        ("iree", "nearest-2", 32, 40, False),
        ("iree", "linear-1.5", 4, 8, False),
        ("iree", "constant", 32, 40, False),
        ("iree", "edge", 32, 40, False),
        ("iree", "reflect", 3, 12, True),
        ("tvm-relax", "nearest-1.5", 32, 40, False),
        ("tvm-relax", "constant", 4, 8, False),
        ("tvm-relax", "reflect", 3, 40, True),
        ("c-gcc", "nearest-2", 4, 8, False),
        ("c-gcc", "nearest-2", 3, 24, True),
        ("c-clang", "linear-2", 8, 16, False),
    ],
)
def test_resampling_before_a_conv(compiled, recipe, kind, channels, side, is_first):
    resample, constants = resampling(kind, "x" if is_first else "c")
    nodes = [
        *([] if is_first else [node("Conv", ["x", "first"], ["c"], pads=[1] * 4)]),
        resample,
        node("Conv", ["r", "second"], ["d"], pads=[int(resample.op_type == "Resize")] * 4),
        node("Conv", ["d", "third"], ["y"]),
    ]
    weights = {
        "first": normal(channels, 3, 3, 3),
        "second": normal(6, channels, 3, 3, seed=1),
        "third": normal(2, 6, 3, 3, seed=2),
    }
    program = compiled(model_of(nodes, (1, 3, side, side + 4), **weights, **constants), recipe)
    options = ["--dump", "remedies"]
    result = decompile(program.exe, program.input, "out.raw", options=options, timeout=60)
    assert_verified(result)
    assert [each.op_type for each in result.model.graph.node] == [each.op_type for each in nodes]
    assert " was not lifted, since " not in result.stdout
    assert_equals_executable(result.model, program.exe, 2)


@pytest.mark.parametrize("way", ["probe", "interpret"])
def test_an_upsampled_copy_with_one_other_element_is_no_resize(tmp_path, way):
    body = """
        static float in[2 * 36], maps[3][2 * 144], out[100];
        __attribute__((noipa)) void scale(float *to, const float *from) {
            for (int i = 0; i < 72; i++) to[i] = from[i] * 0.75f + 1;
        }
        __attribute__((noipa)) void upsample(float *to, const float *from) {
            for (int i = 0; i < 288; i++) to[i] = from[i / 24 * 6 + i % 12 / 2 + (i == 65)];
        }
        __attribute__((noipa)) void convolve(float *to, const float *from) {
            for (int i = 0; i < 100; i++) for (int k = 0; k < 18; k++)
                to[i] += w1[k] * from[k / 9 * 144 + (i / 10 + k / 3 % 3) * 12 + i % 10 + k % 3];
        }
        load(argv[1], in, sizeof in);
        scale(maps[0], in); scale(maps[1], maps[0]);
        upsample(maps[2], maps[1]); convolve(out, maps[2]);
        store(argv[2], out, sizeof out);"""
    program = c_program(tmp_path, body)
    result = program.decompile(normal(72), "--lift", way)
    assert_verified(result)
    assert "Resize" not in [each.op_type for each in result.model.graph.node]
    program.assert_equals(result.model, normal(72, seed=1))
