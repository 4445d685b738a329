"""Programs and models of a few lines each, around the network of fixtures/small_network.h."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

from helpers import ROOT, TOLERANCE, Result, decompile, run


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype("f4")


SAMPLE, FRESH = normal(24), normal(24, seed=3)
_SHAPES = {
    "w1": (32, 24),
    "b1": (32,),
    "w2": (10, 32),
    "b2": (10,),
    "w3": (32, 32),
    "table": (50, 24),
}
WEIGHTS = {
    name: normal(*shape, seed=100 + i, scale=0.25)
    for i, (name, shape) in enumerate(_SHAPES.items())
}
FIRST = node("Gemm", ["x", "w1", "b1"], ["h"], transB=1)
RELU = node("Relu", ["h"], ["a"])
LAST = node("Gemm", ["a", "w2", "b2"], ["y"], transB=1)


def model_of(
    nodes=(FIRST, RELU, LAST), shape=(1, 24), *, opset=17, kind=onnx.TensorProto.FLOAT, **constants
):
    """A model from `x` to `y`, by default the small network. Nodes may also name WEIGHTS."""
    used = {name for each in nodes for name in each.input}
    tensors = [
        numpy_helper.from_array(np.asarray(value, "f4" if isinstance(value, float) else None), name)
        for name, value in {**WEIGHTS, **constants}.items()
        if name in used
    ]
    ends = (
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_empty_tensor_value_info("y")],
    )
    model = helper.make_model(
        helper.make_graph(nodes, "net", *ends, tensors),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=10,
    )
    return onnx.shape_inference.infer_shapes(model)


@dataclass(frozen=True)
class Program:
    """A program that is called as `EXE IN OUT`, and a folder for those files."""

    exe: Path
    folder: Path

    def command(self, x=SAMPLE):
        x.tofile(self.folder / "in.raw")
        return self.exe, self.folder / "in.raw", self.folder / "out.raw"

    def output(self, x):
        """The floats that it writes, or else prints."""
        (written := self.folder / "out.raw").unlink(missing_ok=True)
        done = run(*self.command(x), cwd=self.folder)
        assert done.returncode == 0, done.stderr
        if written.exists():
            return np.fromfile(written, "f4")
        return np.array(done.stdout.split(), "f4")

    def decompile(self, x=SAMPLE, *options) -> Result:
        return decompile(*self.command(x), options=options, cwd=self.folder)

    def assert_equals(self, model, x):
        expected, actual = self.output(x), predict(model, x)
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max()


def c_program(folder, body="READ; network(); WRITE;", *flags, compiler="cc", **arrays) -> Program:
    """A stripped program with this body for `main`. `arrays` are floats beside WEIGHTS."""
    declarations = "".join(
        f"static float {name}[] = {{{','.join(float(v).hex() for v in values.ravel())}}};\n"
        for name, values in {**WEIGHTS, **arrays}.items()
    )
    source, exe = folder / "program.c", folder / "program"
    source.write_text(
        f'#define _GNU_SOURCE\n{declarations}#include "small_network.h"\n'
        f"int main(int argc, char **argv) {{\n{body}\n}}\n"
    )
    headers = f"-I{ROOT / 'tests/fixtures'}"
    done = run(compiler, "-O2", "-s", "-w", headers, source, *flags, "-lm", "-o", exe)
    assert done.returncode == 0, done.stderr
    return Program(exe, folder)


def predict(model, x):
    """All outputs of a model of one input under onnxruntime, one after the other."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (port,) = session.get_inputs()
    feed = x.astype("f4") if port.type == "tensor(float)" else x
    results = session.run(None, {port.name: feed.reshape(port.shape)})
    return np.concatenate([y.ravel() for y in results])
