"""The Debian package, the man page, the completion, and what only a terminal gets."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

from helpers import PRODUCT, ROOT, assert_verified, decompile, run
from models import demo

OPTIONS = set(re.findall(r'\{"([a-z-]+)", \w+_argument', (ROOT / "src/cli/options.c").read_text()))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    done = run("cpack", "-B", folder, cwd=PRODUCT.parent)
    assert done.returncode == 0, done.stderr
    (package,) = folder.glob("bin2onnx_*_amd64.deb")
    assert run("dpkg-deb", "--raw-extract", package, folder / "root").returncode == 0
    return folder / "root"


def test_the_package_is_whole(unpacked, compiled, tmp_path):
    needs = re.search(r"^Depends: (.*)", (unpacked / "DEBIAN/control").read_text(), re.M)[1]
    assert "libzydis" in needs
    assert "python" not in needs
    product = unpacked / "usr/bin/bin2onnx"
    assert bytes(ROOT) not in product.read_bytes()
    program = compiled(demo(), "tvm-relax")
    options = ["--html", tmp_path / "page.html"]
    assert_verified(decompile(program.exe, program.input, options=options, product=product))

    (page,) = unpacked.glob("usr/share/man/man1/bin2onnx.1*")
    shown = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", page)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert set(re.findall(r"--([a-z-]+)", shown.stdout)) == OPTIONS
    assert (unpacked / "usr/share/bash-completion/completions/bin2onnx").exists()


def test_help_and_manual_have_every_option():
    assert set(re.findall(r"--([a-z-]+)", run(PRODUCT, "--help").stdout)) == OPTIONS
    manual = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    assert OPTIONS - {"help", "version"} <= set(re.findall(r"--([a-z-]+)", manual))


def complete(line):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($#-1)); _bin2onnx; echo ${COMPREPLY[*]}'
    words = ["bin2onnx", *line.split(" ")]
    return run("bash", "-c", script, ROOT / "packaging/bin2onnx.bash", *words).stdout.split()


def test_completion():
    assert complete("de") == ["decompile"]
    assert complete("decompile --dump f") == ["formulas"]
    assert complete("decompile -o ") == complete("decompile -- ./program --") == []
    offered = [*complete("--"), *complete("decompile --"), *complete("verify --")]
    assert {word[2:] for word in offered} == OPTIONS


def on_terminal(*command, **variables):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    shown = b""
    with subprocess.Popen(command, env=env, **streams), open(ours, "rb", 0) as screen:
        os.close(theirs)
        # Reading fails once the other side is closed.
        with contextlib.suppress(OSError):
            while part := screen.read(4096):
                shown += part
    return shown.decode()


def test_colour_and_progress_are_for_terminals(compiled, tmp_path):
    program = compiled(demo(), "tvm-relax")
    command = (PRODUCT, "decompile", "-o", tmp_path / "m.onnx", "--", program.exe, program.input)
    coloured, plain = on_terminal(*command), on_terminal(*command, NO_COLOR="1")
    assert "\033[1;32mVerified\033[0m" in coloured
    assert "\r[" + 30 * "#" + "]" in plain
    assert not re.search("\033[^K]*m", plain.replace("\033[K", ""))
    piped = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert not re.search(b"[\033\r]", piped.stdout + piped.stderr)
