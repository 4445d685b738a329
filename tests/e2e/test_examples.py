"""Each example runs, at a small size."""

import os
import re
import shutil
import sys

from benchmark.pytorch import TORCH_PYTHON
from helpers import PRODUCT, ROOT, run
from models import demo

EXAMPLES = ROOT / "examples"


def test_migration():
    done = run(sys.executable, EXAMPLES / "migrate.py", "--bin2onnx", PRODUCT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"(.*): 100 of 100 labels", done.stdout) == ["tvm-relax", "c-clang"]


def test_white_box_study():
    done = run(TORCH_PYTHON, EXAMPLES / "white_box.py", "--images", 40, "--bin2onnx", PRODUCT)
    assert done.returncode == 0, done.stdout + done.stderr
    right, fooled, _, inverted = map(int, re.findall(r"(\d+)%", done.stdout))
    assert min(right, inverted) >= 90
    assert fooled >= 50


def test_folder_of_programs(compiled, tmp_path):
    program = compiled(demo(), "tvm-relax")
    for name, source in {"a model": program.exe, "no-model": shutil.which("cat")}.items():
        shutil.copy(source, tmp_path / name)
        shutil.copy(program.input, tmp_path / f"{name}.in")
    for stray in ("stray.in", "stray.json"):
        (tmp_path / stray).write_text("mine")
    env = {"PATH": f"{PRODUCT.parent}:{os.environ['PATH']}", "PARALLEL_HOME": str(tmp_path)}
    done = run(EXAMPLES / "folder.sh", tmp_path, "--jobs", 2, env=env)
    rows = ["a model\tverified\ttvm\t18", "no-model\tfailed\t-\t-"]
    assert (done.returncode, done.stdout.splitlines()[1:]) == (1, rows), done.stderr
    assert (tmp_path / "a model.onnx").exists()
    assert (tmp_path / "stray.json").read_text() == "mine"
