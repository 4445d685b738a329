"""Migration: decompile a program, compile the result again, and compare the programs.

    .venv/bin/python examples/migrate.py --model resnet18 --with tvm-relax --other iree

The test is that of the BTD paper: equal labels and confidences on 100 inputs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TOOLS = Path(__file__).resolve().parents[1] / "tools"
TOLERANCE = 1e-4


def run(*command: str | Path) -> None:
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)


def confidences(program: Path, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    rows = []
    for one in inputs:
        one.tofile(program.with_name("in"))
        run(program, program.with_name("in"), program.with_name("out"))
        rows.append(np.fromfile(program.with_name("out"), np.float32))
    scores = np.array(rows)
    if scores.min() >= 0 and np.allclose(scores.sum(1), 1):
        return scores
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return np.asarray(powers / powers.sum(1, keepdims=True))


def migrate(options: argparse.Namespace, work: Path) -> bool:
    # Stands in for the program whose source is lost.
    source, sample, old = work / "source.onnx", work / "sample", work / "old"
    run(TOOLS / "make-model", options.model, "-o", source, "--input", sample)
    run(TOOLS / "compile-model", source, "--with", options.recipe, "-o", old)
    source.unlink()

    recovered = work / "recovered.onnx"
    run(options.bin2onnx, "decompile", "-q", "-o", recovered, "--", old, sample, work / "out")

    shape = (options.inputs, sample.stat().st_size // 4)
    inputs = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = confidences(old, inputs)
    are_equal = True
    for recipe in (options.recipe, options.other):
        run(TOOLS / "compile-model", recovered, "--with", recipe, "-o", work / "new")
        actual = confidences(work / "new", inputs)
        labels = int((actual.argmax(1) == expected.argmax(1)).sum())
        error = np.abs(actual - expected).max()
        print(f"{recipe}: {labels} of {len(inputs)} labels equal, confidences within {error:.1e}")
        are_equal &= labels == len(inputs) and error <= TOLERANCE
    return are_equal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="demo", help="an image model of tools/make-model")
    parser.add_argument("--with", dest="recipe", default="tvm-relax", help="the old compiler")
    parser.add_argument("--other", default="c-clang", help="the new compiler")
    parser.add_argument("--inputs", type=int, default=100)
    parser.add_argument("--bin2onnx", default=TOOLS.parent / "build/bin2onnx")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if migrate(parser.parse_args(), Path(folder)) else 1)
