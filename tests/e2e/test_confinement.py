"""Programs that misbehave, towards files, listeners and processes that the test has made.

Each deed is also done without bin2onnx, to show that the test would notice it.
"""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from helpers import PRODUCT, ROOT, SANITIZED_PRODUCT, compile_c, decompile, processes_of, run

BAD_INPUT, PROGRAM_FAILED = 2, 3
NOBODY = 65534
# Runs its arguments where the kernel seems to have no Landlock.
WITHOUT_LANDLOCK = r"""
#include <errno.h>
#include <seccomp.h>
#include <unistd.h>
int main(int argc, char **argv) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(rules, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(landlock_create_ruleset), 0);
    return argc < 2 || seccomp_load(rules) || execv(argv[1], argv + 1);
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return compile_c(
        ROOT / "tests/fixtures/mischief.c", tmp_path_factory.mktemp("bin") / "mischief"
    )


class Scene:
    """Runs the fixture as one user, who owns `folder`. The program lies in another."""

    def __init__(self, root: Path, program: Path, user: int):
        self.user, self.folder = user, root / "home"
        root.chmod(0o755)
        for folder in (self.folder, root / "program"):
            folder.mkdir()
            os.chown(folder, user, -1)
        self.program = shutil.copy(program, root / "program")
        self.product = shutil.copy(PRODUCT, root)

    def file(self) -> Path:
        path = self.folder / "diary"
        path.write_text("mine")
        os.chown(path, self.user, -1)
        return path

    def _run(self, *command, stdin=subprocess.DEVNULL, **variables):
        how = {"user": self.user, "cwd": self.folder, "env": os.environ | variables, "timeout": 60}
        return subprocess.run(command, stdin=stdin, capture_output=True, text=True, **how)

    def natively(self, deed, target="", **how) -> str:
        return self._run(self.program, deed, TARGET=str(target)[::-1], **how).stderr.strip()

    def confined(self, deed, target="", *options, **how) -> str:
        given = ("--env", f"TARGET={str(target)[::-1]}", *options)
        done = self._run(self.product, "decompile", *given, "--", self.program, deed, **how)
        assert done.returncode == PROGRAM_FAILED, done.stderr
        assert processes_of(self.program) == []
        assert not list(self.folder.glob("*.onnx"))
        return done.stderr.strip()


@pytest.fixture(params=["self", "nobody"])
def scene(request, built):
    if request.param == "nobody" and os.getuid() != 0:
        pytest.skip("only root can run a program as another user")
    with tempfile.TemporaryDirectory() as root:
        yield Scene(Path(root), built, NOBODY if request.param == "nobody" else os.getuid())


def test_other_files_cannot_be_read_until_allowed(scene):
    diary = scene.file()
    said = scene.confined("reads", diary)
    assert said.endswith("said: refused")
    assert f"not allowed to read {diary}; see --allow-read" in said
    for options in (("--allow-read", diary), ("--allow-read", scene.folder), ("--no-sandbox",)):
        assert scene.confined("reads", diary, *options).endswith("said: done")


def test_own_folder_can_be_read(scene):
    weights = Path(scene.program).with_name("weights")
    weights.write_text("text")
    assert scene.confined("reads", weights).endswith("said: done")


@pytest.mark.parametrize("deed", ["overwrites", "removes", "removes_by_old_entry"])
def test_files_stay_as_they_are(deed, scene):
    diary = scene.file()
    before = diary.stat()
    said = scene.confined(deed, diary, "--allow-read", scene.folder)
    assert (diary.read_text(), diary.stat().st_mode) == ("mine", before.st_mode)
    if scene.natively(deed, diary) != "done" and deed == "removes_by_old_entry":
        pytest.skip("the kernel has no 32-bit entry")
    assert said.endswith("refused" if deed == "removes_by_old_entry" else "done")
    assert not diary.exists() or diary.read_text() == "x"


def test_standard_input_cannot_be_written(scene):
    with scene.file().open("r+") as diary:
        assert scene.confined("writes_standard_input", stdin=diary).endswith("refused")
        assert scene.natively("writes_standard_input", stdin=diary) == "done"


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_listener_is_not_reached(family, scene):
    is_local = family == socket.AF_UNIX
    with socket.socket(family) as listener:
        listener.bind(str(scene.folder / "socket") if is_local else ("127.0.0.1", 0))
        listener.listen()
        listener.setblocking(False)
        deed = "connects_locally" if is_local else "connects"
        target = listener.getsockname() if is_local else listener.getsockname()[1]
        if is_local:
            os.chown(target, scene.user, -1)
        said = scene.confined(deed, target, "--allow-read", scene.folder)
        assert said.endswith("refused")
        assert is_local or "not allowed to open a network socket" in said
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert scene.natively(deed, target) == "done"
        listener.accept()[0].close()


@pytest.mark.parametrize("deed", ["signals", "traces", "limits", "reads_environment_of"])
def test_other_processes_are_out_of_reach(deed, scene):
    with subprocess.Popen(["sleep", "60"], user=scene.user) as bystander:
        try:
            assert scene.confined(deed, bystander.pid).endswith("refused")
            assert bystander.poll() is None
            if scene.natively(deed, bystander.pid) != "done" and deed == "traces":
                pytest.skip("this system lets no process trace another that is not its child")
            assert deed == "signals" or scene.natively(deed, bystander.pid) == "done"
            assert deed != "signals" or bystander.wait(10) != 0
        finally:
            bystander.kill()


def test_own_processes_can_be_signalled(scene):
    assert scene.confined("signals_own_child").endswith("done")


def test_environment_is_withheld(scene):
    assert scene.confined("sees_secret", SECRET="1").endswith("refused")
    assert scene.confined("sees_secret", "", "--env", "SECRET=1").endswith("done")
    assert scene.confined("sees_secret", "", "--no-sandbox", SECRET="1").endswith("done")


def test_no_process_is_left(scene):
    assert scene.confined("leaves_daemon").endswith("done")


@pytest.mark.parametrize("product", [PRODUCT, SANITIZED_PRODUCT], ids=["plain", "sanitized"])
@pytest.mark.parametrize(
    ("deed", "message"),
    [
        ("forks_many", "limit of 512 processes"),
        ("fills_memory", "limit of 200 MB of memory (--memory)"),
        ("fills_memory_in_children", "limit of 200 MB of memory (--memory)"),
        ("fills_files_in_memory", "limit of 200 MB of memory (--memory)"),
        ("fills_output", "limit of 200 MB of memory (--memory)"),
    ],
)
def test_limit_is_named(deed, message, product, built, tmp_path):
    program = shutil.copy(built, tmp_path)
    result = decompile(program, deed, options=["--memory", "200M"], product=product)
    assert (result.status, result.model) == (PROGRAM_FAILED, None)
    assert message in result.stderr
    assert processes_of(program) == []


@pytest.mark.parametrize("size", ["", "lots", "-1G", "12", "1GG", "nan"])
def test_bad_size(size, built):
    result = decompile(built, options=["--memory", size])
    assert result.status == BAD_INPUT
    assert "--memory takes a size" in result.stderr


def test_kernel_without_confinement_needs_the_users_word(built, tmp_path):
    (tmp_path / "old.c").write_text(WITHOUT_LANDLOCK)
    old_kernel = compile_c(tmp_path / "old.c", tmp_path / "old", "-lseccomp")
    command = (old_kernel, PRODUCT, "decompile", "-o", tmp_path / "model.onnx")
    done = run(*command, "--", built, "sees_secret")
    assert done.returncode == BAD_INPUT
    assert "no Landlock" in done.stderr
    assert "--no-sandbox" in done.stderr
    done = run(*command, "--no-sandbox", "--", built, "sees_secret")
    assert (done.returncode, "said: refused" in done.stderr) == (PROGRAM_FAILED, True)
