"""The named models of tools/make-model."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import ROOT, TOLERANCE, constants_of, op_counts, run, shape_of
from models import IMAGE_MODELS, named_model, random_inputs, raw_bytes

# Conv, Gemm, and trainable parameters. The VGGs have smaller dense layers at this size.
LAYERS = {
    "vgg11": (8, 3, 11_045_224),
    "vgg16": (13, 3, 16_539_432),
    "googlenet": (57, 1, 6_624_904),
    "shufflenet-v2": (56, 1, 2_278_604),
    "mobilenet-v2": (52, 1, 3_504_872),
    "efficientnet-b0": (81, 1, 5_288_548),
    "fasttext": (0, 1, 2_500_101),
    "char-rnn": (0, 8, 26_258),
    "lstm": (0, 8, 7_754),
}
TRAINABLE = ("weights", "bias", "scale", "shift", "table")


@cache
def small(name):
    return named_model(name, size=64 if name in IMAGE_MODELS else None)


def outputs(model, level, seeds):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return [session.run(None, random_inputs(model, seed))[0] for seed in seeds]


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_parameters(name):
    model = small(name)
    sizes = [x.size for key, x in constants_of(model).items() if key.startswith(TRAINABLE)]
    assert (op_counts(model)["Conv"], op_counts(model)["Gemm"], sum(sizes)) == LAYERS[name]


@pytest.mark.parametrize("name", LAYERS)
def test_output_depends_on_the_input_and_not_on_rounding(name):
    first, *others = outputs(small(name), "ORT_DISABLE_ALL", range(4))
    largest = np.abs(first).max()
    assert 0.1 < largest < 20
    assert np.abs(others - first).max() > 100 * TOLERANCE * largest
    (fused,) = outputs(small(name), "ORT_ENABLE_ALL", [0])
    assert np.abs(fused - first).max() < TOLERANCE / 3 * largest


def test_token_ids_span_the_vocabulary():
    ids = np.concatenate([random_inputs(small("fasttext"), seed)["tokens"] for seed in range(20)])
    assert ids.dtype == np.int64
    assert 0 <= ids.min() < 2000 < 23000 < ids.max() < 25000


def test_size_sets_the_image_side(tmp_path):
    path, raw = tmp_path / "model.onnx", tmp_path / "in.raw"
    options = ("--size", 45, "-o", path, "--input", raw)
    assert run(ROOT / "tools/make-model", "googlenet", *options).returncode == 0
    model = onnx.load(path)
    assert shape_of(model.graph.input[0]) == [1, 3, 45, 45]
    assert raw.read_bytes() == raw_bytes(random_inputs(model).values())


@pytest.mark.parametrize(
    ("name", "size", "message"), [("lstm", 64, "applies only to"), ("vgg11", 31, "at least 32")]
)
def test_bad_size_is_refused(name, size, message, tmp_path):
    result = run(ROOT / "tools/make-model", name, "--size", size, "-o", tmp_path / "model.onnx")
    assert result.returncode == 2
    assert message in result.stderr
