"""`--torch` on compiled programs. test_evaluator.py compares each operator."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmark.pytorch import TORCH_PYTHON, run_in_torch
from helpers import PRODUCT, assert_passes_ruff, assert_verified, decompile, run
from models import GraphBuilder, demo, named_model, random_inputs


def test_resnet18_has_the_gradients_of_torchvision_and_trains(compiled, tmp_path):
    script = Path(__file__).with_name("torchvision_resnet.py")
    done = run(TORCH_PYTHON, script, "export", tmp_path)
    assert done.returncode == 0, done.stderr
    program = compiled(onnx.load(tmp_path / "source.onnx"), "tvm-relax-default")
    assert_verified(decompile(program.exe, program.input, options=["--torch", tmp_path / "torch"]))
    done = run(TORCH_PYTHON, script, "compare", tmp_path)
    assert done.returncode == 0, done.stderr
    facts = json.loads(done.stdout)
    assert not facts["is_training"]
    assert facts["gradient_error"] < 1e-4
    assert facts["parameters"][0] == facts["parameters"][1]
    assert facts["without_gradient"] == []
    assert facts["losses"][1] < facts["losses"][0]
    code = (tmp_path / "torch/model.py").read_text()
    assert [code.count(f"nn.{name}(") for name in ("Conv2d", "BatchNorm2d", "Linear")] == [
        20,
        20,
        1,
    ]


def rows_times_columns():
    """Its batch is not the first axis throughout."""
    g = GraphBuilder(seed=1)
    rows = g.gemm(g.reshape(g.conv(g.input((1, 3, 6, 6)), 4, 3), (12, 12)), 7)
    products = g.node("MatMul", rows, g.node("Transpose", g.relu(rows)))
    return g.model(g.gemm(g.reshape(products, (1, 144)), 5))


def test_models_take_a_batch_and_are_tidy(compiled, tmp_path):
    jobs, expected = {}, []
    sources = {name: named_model(name) for name in ("demo", "vit", "gpt")}
    for name, source in (sources | {"folded": rows_times_columns()}).items():
        program = compiled(source, "tvm-relax")
        result = decompile(program.exe, program.input, "out", options=["--torch", tmp_path / name])
        assert_verified(result)
        session = onnxruntime.InferenceSession(result.model.SerializeToString())
        feeds = [random_inputs(program.source, seed) for seed in (1000, 1001, 1002)]
        samples = [next(iter(feed.values())) for feed in feeds]
        jobs[tmp_path / name] = [np.concatenate(samples)]
        expected.append(np.concatenate([session.run(None, {"input": x})[0] for x in samples]))
    for result, theirs in zip(run_in_torch(jobs), expected, strict=True):
        np.testing.assert_allclose(result.outputs[0], theirs, atol=1e-4 * np.abs(theirs).max())
    files = [folder / "model.py" for folder in jobs]
    assert ["if len(x)" in file.read_text() for file in files] == [False, False, False, True]
    assert_passes_ruff(*files)
    done = run(sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "--diff", *files)
    assert done.returncode == 0, done.stdout


@pytest.fixture
def write_into(compiled, tmp_path):
    program = compiled(demo(), "tvm-relax")

    def write(folder, *options):
        words = ("-o", tmp_path / "m.onnx", "--torch", folder, *options)
        return run(PRODUCT, "decompile", *words, "--", program.exe, program.input)

    return write


def test_other_files_in_the_folder_are_left_alone(write_into, tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "train.py").write_text("mine")
    for _ in range(2):
        assert write_into(f"{folder}/").returncode == 0
    assert {path.name for path in folder.iterdir()} == {"model.py", "model.safetensors", "train.py"}
    assert (folder / "train.py").read_text() == "mine"


@pytest.mark.parametrize("name", ["model.py", "model.safetensors"])
def test_a_model_of_the_users_own_is_not_overwritten(name, write_into, tmp_path):
    (tmp_path / name).write_text("mine")
    done = write_into(tmp_path)
    assert (done.returncode, f"will not overwrite {tmp_path / name}" in done.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_weights_that_the_user_has_saved_beside_our_code_are_kept(write_into, tmp_path):
    assert write_into(tmp_path / "torch").returncode == 0
    weights = tmp_path / "torch/model.safetensors"
    trained = (2).to_bytes(8, "little") + b"{}"
    weights.write_bytes(trained)
    assert (write_into(tmp_path / "torch").returncode, weights.read_bytes()) == (2, trained)


def test_a_failure_leaves_no_folder(write_into, tmp_path):
    done = write_into(tmp_path / "missing/new")
    assert (done.returncode, "No such file" in done.stderr) == (2, True)
    done = write_into(tmp_path / "new", "--html", f"{tmp_path}/./m.onnx")
    assert (done.returncode, "cannot both go to" in done.stderr) == (2, True)
    assert write_into(tmp_path / "new", "--html", "/dev/full").returncode == 2
    assert list(tmp_path.iterdir()) == []
