"""`verify` on sources as people have them. test_import.py compares each operator."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

from helpers import PRODUCT, assert_verified, decompile, decompile_files, run
from small_programs import FIRST, LAST, RELU, SAMPLE, c_program, model_of, normal, predict
from test_portability import upsampling

SAME, DIFFERENT, BAD_INPUT = 0, 1, 2


def verify(source, folder, *words):
    onnx.save(source, folder / "source.onnx")
    return run(PRODUCT, "verify", folder / "source.onnx", *words, cwd=folder)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """`predict` runs the small network on two rows, and has scratch memory as an argument."""
    body = """return 0; }
        void predict(float *scratch, const float *in, float *out) {
            for (int row = 0; row < 2; row++) {
                dense(scratch, in + row * INPUTS, w1, b1, HIDDEN, INPUTS);
                activate(scratch);
                dense(out + row * OUTPUTS, scratch, w2, b2, OUTPUTS, HIDDEN);
            }"""
    return c_program(tmp_path_factory.mktemp("library"), body, "-shared", "-fPIC").exe


@pytest.mark.parametrize("rows", [2, "batch"])
def test_entry_takes_its_shapes_from_the_source(rows, library, tmp_path):
    done = verify(model_of(shape=(rows, 24)), tmp_path, library, "--entry", "predict")
    assert done.returncode == SAME, done.stdout + done.stderr


def test_entry_with_another_model(library, tmp_path):
    other = model_of([FIRST, node("Tanh", ["h"], ["a"]), LAST], (2, 24))
    assert verify(other, tmp_path, library, "--entry", "predict").returncode == DIFFERENT
    done = verify(model_of([FIRST, RELU, LAST]), tmp_path, library, "--entry", "predict")
    assert done.returncode == BAD_INPUT
    assert "the model's input of 1x24 is 24 numbers, but predict reads 48" in done.stderr


@pytest.mark.parametrize(
    "middle",
    [
        node("Einsum", ["h", "w3"], ["a"], equation="bi,ij->bj"),
        node("RMSNormalization", ["h", "b1"], ["a"]),
        node("CumSum", ["h", "axis"], ["a"]),
        node("GatherElements", ["h", "order"], ["a"], axis=1),
    ],
    ids=lambda middle: middle.op_type,
)
def test_an_operator_that_is_spelt_with_others(middle, compiled, tmp_path):
    order = np.random.default_rng(0).integers(0, 32, (1, 32))
    program = compiled(model_of([FIRST, middle, LAST], opset=23, axis=1, order=order), "tvm-relax")
    done = verify(program.source, tmp_path, "--", program.exe, program.input, "out")
    assert done.returncode == SAME, done.stdout + done.stderr


def test_what_we_write_is_a_true_source(compiled, tmp_path):
    """Also where it has Gathers for the program's Resize."""
    program = compiled(upsampling(14, 16), "tvm-relax")
    command = (program.exe, program.input, "out")
    done = verify(decompile(*command).model, tmp_path, "--", *command)
    assert done.returncode == SAME, done.stdout + done.stderr


def test_entry_picks_one_of_a_relax_library_s_functions(tmp_path):
    import tvm
    from tvm import relax

    builder, weights = relax.BlockBuilder(), {"encode": normal(24, 8), "score": normal(24, 5)}
    for name, matrix in weights.items():
        x = relax.Var("x", relax.TensorType((1, 24), "float32"))
        with builder.function(name, [x]):
            builder.emit_func_output(builder.emit(relax.op.matmul(x, relax.const(matrix))))
    library = tmp_path / "two.so"
    relax.build(builder.get(), tvm.target.Target("llvm")).export_library(str(library))
    for options in ((), ("--entry", "absent")):
        refused = decompile_files(library, *options)
        assert refused.status == 2
        assert "has the functions encode, score" in refused.stderr
    for name, matrix in weights.items():
        result = decompile_files(library, "--entry", name)
        assert_verified(result)
        assert predict(result.model, SAMPLE) == pytest.approx(SAMPLE @ matrix, abs=1e-4)
        source = model_of([node("MatMul", ["x", "m"], ["y"])], m=matrix)
        assert verify(source, tmp_path, library, "--entry", name).returncode == 0
