"""The docs point to things that exist, and their example prints what they say."""

import re
import struct

import pytest

from helpers import PRODUCT, ROOT, compile_c, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    paths = re.findall(r"`((?:src|tests|tools|examples)/[\w./-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists() and "NAME" not in path] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[(.*\.md)\]", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == sorted(PAGES[1:])


def test_the_architecture_has_every_folder_and_remedy():
    folders = [f"{path.name}/" for path in (ROOT / "src").iterdir()]
    table = (ROOT / "src/driver/remedies.c").read_text()
    remedies = re.findall(r'^    \{"([a-z-]+)", "', table, re.MULTILINE)
    assert remedies
    assert [name for name in folders + remedies if f"`{name}`" not in ARCHITECTURE] == []


def test_the_small_conv_prints_what_the_architecture_shows(tmp_path):
    compile_c(ROOT / "tests/fixtures/conv.c", tmp_path / "conv", "-mfma", compiler="gcc")
    (tmp_path / "in.raw").write_bytes(struct.pack("36f", *range(36)))
    command = re.search(r"^    build/bin2onnx (.*)", ARCHITECTURE, re.MULTILINE)[1]
    done = run(PRODUCT, *command.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    dumps = re.findall(r"^```text\n(.*?)^```", ARCHITECTURE, re.MULTILINE | re.DOTALL)
    assert len(dumps) == 3
    for line in re.sub(r"0x\w+", "", "".join(dumps)).splitlines():
        assert line in re.sub(r"0x\w+", "", done.stdout).splitlines()
