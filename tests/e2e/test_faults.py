"""What goes wrong around a run leaves no half-written file, no process and no scratch file."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from helpers import PRODUCT, ROOT, compile_c, processes_of, run

BAD_INPUT, PROGRAM_FAILED = 2, 3
OLD = b"the old model"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    compile_c(ROOT / "tests/fixtures/mischief.c", folder / "mischief")
    compile_c(ROOT / "tests/fixtures/plain.c", folder / "plain.so", "-shared", "-fPIC")
    return folder


@pytest.fixture
def place(built, tmp_path):
    """A folder with an old model, a program of its own, and room for scratch files."""
    (tmp_path / "model.onnx").write_bytes(OLD)
    (tmp_path / "scratch").mkdir()
    shutil.copytree(built, tmp_path / "code")
    return tmp_path


def library(place):
    return [place / "code/plain.so", "--entry", "predict", "--input-shape", "1x11"]


def start(place, *words):
    # A signal that is ignored here, as under nohup, would stay ignored there.
    command = ["env", "--default-signal", PRODUCT, "decompile", "-o", place / "model.onnx", *words]
    environment = {"TMPDIR": str(place / "scratch")}
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def assert_nothing_is_left(place):
    wait_until(lambda: not processes_of(place))
    assert (place / "model.onnx").read_bytes() == OLD
    assert [*(place / "scratch").iterdir(), *place.glob(".*")] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_while_the_program_runs(number, place):
    with start(place, "--", place / "code/mischief", "waits") as process:
        wait_until(lambda: processes_of(place))
        process.send_signal(number)
    assert process.returncode == -number
    assert_nothing_is_left(place)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_while_the_results_are_written(number, place):
    # Nobody reads the report, so bin2onnx waits with the model written and not yet in place.
    os.mkfifo(place / "report")
    with start(place, "--report", place / "report", *library(place)) as process:
        wait_until(lambda: [file for file in place.glob(".*") if file.stat().st_size])
        process.send_signal(number)
    assert process.returncode == -number
    assert_nothing_is_left(place)


def test_killed_program(place):
    with start(place, "--", place / "code/mischief", "waits") as process:
        os.kill(wait_until(lambda: processes_of(place))[0], signal.SIGKILL)
        assert "Killed" in process.stderr.read()
    assert process.returncode == PROGRAM_FAILED
    assert_nothing_is_left(place)


def test_full_disk(place):
    with start(place, "--report", "/dev/full", *library(place)) as process:
        assert "cannot write /dev/full: No space left on device" in process.stderr.read()
    assert process.returncode == BAD_INPUT
    assert_nothing_is_left(place)


def test_full_standard_output(place):
    words = [PRODUCT, "decompile", "-o", place / "new.onnx", *library(place)]
    done = run("sh", "-c", '"$@" > /dev/full', "sh", *words)
    assert done.returncode == BAD_INPUT
    assert "cannot write to standard output: No space left on device" in done.stderr


def test_unwritable_folder(built):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        product, program = shutil.copy(PRODUCT, folder), shutil.copy(built / "mischief", folder)
        folder.chmod(0o555)
        # Root may write anywhere.
        how = {"user": os.getuid() or 65534, "cwd": folder, "capture_output": True, "text": True}
        done = subprocess.run([product, "decompile", "--", program], **how)
        assert done.returncode == BAD_INPUT
        assert "cannot write mischief.onnx: Permission denied" in done.stderr
        assert len(list(folder.iterdir())) == 2
