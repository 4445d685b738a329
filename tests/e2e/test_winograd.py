"""A convolution by a transform comes back as one Conv, whose weights are derived."""

import json

import numpy as np
import onnx
import pytest

from helpers import (
    PRODUCT,
    ROOT,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    op_counts,
    run,
)
from models import GraphBuilder
from small_programs import normal

SHAPE = (1, 4, 8, 8)
KERNELS, BIASES = normal(2, 4, 4, 3, 3, seed=1, scale=0.3), normal(2, 4, seed=2)
G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], "f4")


def command_for(folder, *flags, kernels=KERNELS, change=0.0):
    """`change` goes to one transformed weight, which then belongs to no kernel."""
    transformed = G @ kernels @ G.T
    transformed[0, 1, 2, 1, 2] += change
    np.concatenate([transformed.ravel(), BIASES.ravel()]).tofile(folder / "weights")
    normal(*SHAPE).tofile(folder / "in.raw")
    exe = compile_c(ROOT / "tests/fixtures/winograd.c", folder / "program", *flags)
    return exe, folder / "in.raw", folder / "out.raw", folder / "weights"


def verify(folder, command, kernels=KERNELS):
    g = GraphBuilder()
    x = g.relu(g.conv(g.input(SHAPE), 4, 3, pad=1, weights=kernels[0], bias=BIASES[0]))
    x = g.conv(x, 4, 3, pad=1, weights=kernels[1], bias=BIASES[1])
    onnx.save(g.model(x), folder / "source.onnx")
    options = ("--json", "--input", command[1])
    return json.loads(
        run(PRODUCT, "verify", folder / "source.onnx", *options, "--", *command).stdout
    )


@pytest.mark.parametrize("flags", ["-O2", "-O3 -march=haswell"])
def test_each_is_one_conv(tmp_path, flags):
    command = command_for(tmp_path, *flags.split())
    result = decompile(*command, options=["--input", command[1]])
    assert_verified(result)
    assert op_counts(result.model) == {"Conv": 2, "Relu": 1}
    constants = constants_of(result.model)
    convs = [node for node in result.model.graph.node if node.op_type == "Conv"]
    for node, kernel, bias in zip(convs, KERNELS, BIASES, strict=True):
        np.testing.assert_allclose(constants[node.input[1]], kernel, rtol=0, atol=1e-6)
        assert np.array_equal(constants[node.input[2]], bias)
    nodes = [node for call in result.report["calls"] for node in call["operators"]]
    for node in (node for node in nodes if node["op"] == "Conv"):
        assert node["inputs"][1]["layout"] == "derived"
        assert 0 < node["approximated_within"] < 1e-5


@pytest.mark.parametrize(("flags", "change"), [(["-DSTRAY"], 0), (["-DROUNDS"], 0), ([], 1e-3)])
def test_what_is_no_convolution_is_not_verified_as_one(tmp_path, flags, change):
    command = command_for(tmp_path, *flags, change=change)
    assert verify(tmp_path, command)["verdict"] != "same"
    result = decompile(*command, options=["--input", command[1]])
    assert result.status == 1 or op_counts(result.model) != {"Conv": 2, "Relu": 1}


def test_the_source_is_the_same(tmp_path):
    result = verify(tmp_path, command_for(tmp_path))
    assert result["verdict"] == "same", result
    assert result["layers"] == {"total": 2, "identical": 0, "folded": 2, "derived": 2}


def test_one_changed_weight_is_found(tmp_path):
    kernels = KERNELS.copy()
    kernels[1, 2, 3, 0, 1] += 1e-4
    result = verify(tmp_path, command_for(tmp_path, kernels=kernels))
    assert result["verdict"] == "different"
    assert result["difference"]["tensor"]["different"] == 1


@pytest.mark.parametrize("share", [0.15, 0.3, 1])
def test_pruned_kernels_are_the_same(tmp_path, share):
    kernels = KERNELS * (np.random.default_rng(3).random(KERNELS.shape) < share)
    kernels[0, 0, :, 0], kernels[0, 0, :, :, 2], kernels[1, 2] = 0, 0, 0
    result = verify(tmp_path, command_for(tmp_path, kernels=kernels), kernels)
    assert result["verdict"] == "same", result
