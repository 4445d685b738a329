"""`--max-time` ends the job in any stage, and the user gets the model so far.

The program waits for ever at a chosen place, so no test depends on how fast the machine is, beyond
its doing a tenth of a second's work within the limit.
"""

import json

import numpy as np
import onnx
import pytest

from helpers import PRODUCT, ROOT, assert_verified, compile_c, decompile, op_counts, run, shape_of
from small_programs import predict

LIMIT = 4
SAMPLE = np.linspace(1, 2, 12, dtype=np.float32)
PARTIAL, BAD_INPUT, INCONCLUSIVE = 1, 2, 4


@pytest.fixture(scope="module")
def exe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("max-time")
    SAMPLE.tofile(folder / "in.raw")
    return compile_c(ROOT / "tests/fixtures/stalling.c", folder / "program")


@pytest.fixture(scope="module")
def whole(exe):
    result = decompile(exe, "in.raw", "out.raw", "never", cwd=exe.parent)
    assert_verified(result)
    return result.model


def stall(exe, where, limit=LIMIT, *options):
    options = ["--max-time", limit, *options]
    result = decompile(exe, "in.raw", "out.raw", where, options=options, cwd=exe.parent, timeout=25)
    assert result.status == PARTIAL, result
    problem = result.report["problems"][0]
    assert (result.report["verdict"], problem["kind"]) == ("partial", "time_limit")
    assert f"the limit of {limit} s (--max-time) ran out" in problem["message"]
    assert problem["message"] in result.stdout + result.stderr
    onnx.checker.check_model(result.model, full_check=True)
    return result


@pytest.mark.parametrize(("where", "limit"), [("start", 0.5), ("never", 1e-06)])
def test_before_any_layer_the_model_is_empty(exe, where, limit, tmp_path):
    result = stall(exe, where, limit, "--html", tmp_path / "page.html", "--dump", "formulas")
    assert (len(result.model.graph.node), result.report["calls"]) == (0, [])
    assert "--max-time" in (tmp_path / "page.html").read_text()


def test_while_recording_the_layers_so_far_are_written(exe, whole, tmp_path):
    result = stall(exe, "layer", LIMIT, "--html", tmp_path / "page.html", "--torch", tmp_path / "t")
    assert result.report["ending"] == "time_limit"
    assert op_counts(result.model) == {"Gemm": 3}
    beginning = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(whole)).extract_model(
        ["input"], [whole.graph.node[2].output[0]]
    )
    np.testing.assert_array_equal(predict(result.model, SAMPLE), predict(beginning, SAMPLE))


def test_an_input_of_ids_keeps_its_type(tmp_path):
    np.array([3, 9, 0], np.int32).tofile(tmp_path / "in.raw")
    exe = compile_c(ROOT / "tests/fixtures/stalling.c", tmp_path / "program", "-DIDS")
    model = stall(exe, "layer").model
    assert (op_counts(model)["Gather"], op_counts(model)["Gemm"]) == (1, 3)
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.INT32
    assert np.prod(shape_of(model.graph.input[0])) == 3


def test_while_checking_the_whole_model_is_written_unverified(exe, whole):
    result = stall(exe, "check", LIMIT, "--quiet")
    assert (result.report["ending"], result.report["model_check"]) == ("exit", None)
    assert all(call["check"] is None for call in result.report["calls"])
    np.testing.assert_array_equal(predict(result.model, SAMPLE), predict(whole, SAMPLE))


@pytest.mark.parametrize(("where", "limit"), [("start", 0.5), ("layer", LIMIT)])
def test_verify_is_inconclusive(exe, whole, where, limit, tmp_path):
    onnx.save(whole, tmp_path / "source.onnx")
    command = ["verify", tmp_path / "source.onnx", "--json", "--max-time", limit]
    done = run(PRODUCT, *command, "--", exe, "in.raw", "out.raw", where, cwd=exe.parent)
    assert done.returncode == INCONCLUSIVE, done.stderr
    assert "(--max-time)" in json.loads(done.stdout)["doubts"][0]


def test_the_timeout_still_fails_the_job(exe):
    options = ["--timeout", 1, "--max-time", 100]
    result = decompile(exe, "in.raw", "out.raw", "layer", options=options, cwd=exe.parent)
    assert (result.status, result.model) == (3, None)
    assert "(--timeout)" in result.stderr


def test_a_file_that_the_program_had_no_time_to_read_is_not_overwritten(exe):
    options = ["--max-time", 0.2, "-o", "in.raw"]
    done = run(PRODUCT, "decompile", *options, "--", exe, "in.raw", "o", "start", cwd=exe.parent)
    assert done.returncode == BAD_INPUT
    assert (exe.parent / "in.raw").read_bytes() == SAMPLE.tobytes()


@pytest.mark.parametrize("value", ["0", "-1", "nan", "soon", ""])
def test_a_bad_limit_is_refused(exe, value):
    result = decompile(exe, options=["--max-time", value])
    assert result.status == BAD_INPUT
    assert "--max-time takes a positive number of seconds" in result.stderr
