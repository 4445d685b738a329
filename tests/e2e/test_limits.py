"""Programs and files that are too large in some way."""

import os
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import (
    PRODUCT,
    ROOT,
    TOLERANCE,
    compile_c,
    decompile,
    decompile_files,
    native_output,
    run,
)

BAD_INPUT, PROGRAM_FAILED = 2, 3
SAMPLE = np.linspace(-1, 1, 8, dtype=np.float32)


def excess(folder, kind, count):
    SAMPLE.tofile(folder / "in.raw")
    flags = ("-O3", "-ffast-math") if kind == "WEIGHTS" else ()
    macros = (f"-DEXCESS={kind}", f"-DCOUNT={count}")
    program = compile_c(ROOT / "tests/fixtures/excess.c", folder / "program", *macros, *flags)
    return program, folder / "in.raw", folder / "out.raw"


def test_too_many_calls(tmp_path):
    result = decompile(*excess(tmp_path, "CALLS", 11000))
    assert (result.status, result.model) == (PROGRAM_FAILED, None)
    assert "limit of 10000 kernel calls" in result.stderr


def test_a_formula_of_very_many_steps_is_not_lifted(tmp_path):
    result = decompile(*excess(tmp_path, "DEEP_FORMULA", 100_000))
    assert result.status == 1, result
    assert "limit of 2000 operations in a row" in result.report["problems"][0]["message"]


def test_json_that_is_too_deep(tmp_path):
    compile_c(ROOT / "tests/fixtures/packed.c", tmp_path / "lib.so", "-shared", "-fPIC")
    (tmp_path / "graph.json").write_text('{"nodes": ' + "[" * 1_000_000)
    result = decompile_files(tmp_path / "lib.so", tmp_path / "graph.json")
    assert result.status == BAD_INPUT
    assert "deeper than the limit of 2048 levels" in result.stderr


@pytest.mark.parametrize("command", ["decompile", "inspect"])
def test_archive_that_unpacks_to_too_much(command, tmp_path):
    with (
        zipfile.ZipFile(
            tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open("lib0.o", "w") as member,
    ):
        for _ in range(500):
            member.write(bytes(1 << 20))
    done = run(PRODUCT, command, "bomb.zip", cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    assert done.returncode == BAD_INPUT
    assert "unpacks to more than the limit of" in done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["bomb.zip"]


@pytest.mark.skipif(
    "BIN2ONNX_TEST_LARGE" not in os.environ,
    reason="takes minutes and 12 GB of memory; set BIN2ONNX_TEST_LARGE=1",
)
def test_model_of_more_than_2_gb(tmp_path):
    program, *arguments = excess(tmp_path, "WEIGHTS", 33)
    model = tmp_path / "model.onnx"
    done = run(PRODUCT, "decompile", "-o", model, "--", program, *arguments, timeout=1200)
    assert done.returncode == 0, done.stderr
    assert model.stat().st_size < 1 << 20
    assert (tmp_path / "model.onnx.data").stat().st_size > 1 << 31
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    actual = session.run(None, {port.name: -SAMPLE.reshape(port.shape)})[0].ravel()
    expected = native_output(program, (-SAMPLE).tobytes())
    assert np.abs(actual - expected).max() <= TOLERANCE * np.abs(expected).max()
