"""What a confined program may open without being named."""

import shutil
import stat
from pathlib import Path

import pytest

from helpers import compile_c, decompile, decompile_files

PROGRAM_FAILED = 3
# Says which of the paths in the file `wanted`, beside its executable, it can open. It reads none.
OPENER = r"""
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    char self[4096] = "", path[4096];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || fork() != 0)
        return wait(NULL), 1;
    FILE *wanted = fopen(strcat(dirname(self), "/wanted"), "r");
    for (fputs("opened:", stderr); fscanf(wanted, "%4095s", path) == 1;)
        fputc(open(path, O_RDONLY | O_NONBLOCK) >= 0 ? 'y' : 'n', stderr);
    return fputc('\n', stderr) < 0;
}
"""


@pytest.fixture(scope="module")
def opener(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opener")
    (folder / "opener.c").write_text(OPENER)
    return compile_c(folder / "opener.c", folder / "opener")


class App:
    """An unpacked archive, `unpacked/app`, and a private folder of the user's."""

    def __init__(self, root: Path, opener: Path):
        self.root, self.top, self.private = root, root / "unpacked/app", root / "home/private"
        (self.top / "bin").mkdir(parents=True)
        self.private.mkdir(parents=True)
        (self.private / "note").write_text("mine")
        self.program = Path(shutil.copy(opener, self.top / "bin"))

    def opens(self, *paths, command=None, options=()) -> list[bool]:
        self.program.with_name("wanted").write_text("\n".join(map(str, paths)))
        result = decompile(*command or [self.program], options=options, cwd=self.root)
        assert result.status == PROGRAM_FAILED, result
        return [letter == "y" for letter in result.stderr.split("opened:")[1].split()[0]]


@pytest.fixture
def app(tmp_path, opener):
    return App(tmp_path, opener)


@pytest.mark.parametrize("name", ["lib", "lib64", "pyvenv.cfg", "bin/data"])
def test_a_link_near_the_program_grants_nothing(name, app):
    (app.top / name).symlink_to(app.private)
    assert app.opens(app.top / name / "note", app.private / "note") == [False, False]


def test_a_real_lib_is_readable_but_not_what_its_links_lead_to(app):
    (app.top / "lib").mkdir()
    (app.top / "lib/weights").write_text("its own")
    (app.top / "lib/note").symlink_to(app.private / "note")
    (app.top / "lib64").symlink_to("lib")
    paths = [app.top / name for name in ("lib/weights", "lib64/weights", "lib/note")]
    assert app.opens(*paths, command=[app.program, paths[2]]) == [True, True, False]


def test_a_link_named_bin_brings_no_lib(app):
    (app.top / "bin").rename(app.top / "code")
    (app.top / "lib").mkdir()
    (app.top / "lib/note").write_text("mine")
    app.program = app.top / "code/opener"
    (app.top / "code/bin").symlink_to(".")
    assert app.opens(app.top / "lib/note", command=[app.top / "code/bin/opener"]) == [False]


@pytest.mark.parametrize("link", ["bin/sample", "sample"])
@pytest.mark.parametrize("word", ["{}", "{}/", "--input={}/note", "a,{}/note"])
def test_an_argument_through_such_a_link_needs_allow_read(link, word, app):
    (app.top / link).symlink_to(app.private)
    note, command = app.top / link / "note", [app.program, word.format(app.top / link)]
    assert app.opens(note, command=command) == [False]
    assert app.opens(note, command=command, options=["--allow-read", app.top / link]) == [True]


def test_a_link_to_a_program_brings_no_folder(app):
    shutil.copy(app.program, app.private / "tool")
    (app.top / "bin/helper").symlink_to(app.private / "tool")
    command = ["env", app.program, app.top / "bin/helper"]
    assert app.opens(app.private / "note", command=command) == [False]


def test_the_users_own_links_are_followed(app):
    (app.root / "sample").symlink_to(app.private / "note")
    (app.root / "home/start").symlink_to(app.program)
    assert app.opens("sample", command=[app.program, "sample"]) == [True]
    assert app.opens(app.program.with_name("wanted"), command=["home/start"]) == [True]


def test_companions_are_not_found_through_links(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "library.c").write_text("void f(void) {}")
    library = compile_c(tmp_path / "library.c", tmp_path / "library.so", "-shared", "-fPIC")
    (tmp_path / "model/library.so").symlink_to(library)
    assert "library.so" not in decompile_files(tmp_path / "model").stderr
    (tmp_path / "model/library.so").unlink()
    shutil.copy(library, tmp_path / "model")
    assert "library.so" in decompile_files(tmp_path / "model").stderr


def private_files_of_proc():
    for path in (*Path("/proc").glob("[a-z]*"), *Path("/proc/sys/kernel").iterdir()):
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IRUSR and not mode & stat.S_IROTH:
            yield path


def test_files_of_proc_that_are_for_root_cannot_be_opened(app):
    paths = [*private_files_of_proc()][:20]
    if not paths:
        pytest.skip("this /proc has no private files")
    (app.top / "bin/link").symlink_to(paths[0])
    indirect = [app.top / "bin/link", f"/proc/sys/../../{paths[0]}", f"/proc/self/root{paths[0]}"]
    assert not any(app.opens(*paths, *indirect, command=[app.program, paths[0], "/"]))


def test_ordinary_files_of_proc_can_be_opened(app):
    names = "cpuinfo meminfo mounts self/maps self/status self/task thread-self/stat self/exe"
    assert all(app.opens(*(f"/proc/{name}" for name in [*names.split(), "sys/kernel/osrelease"])))
