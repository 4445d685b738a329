"""Which folder of src/ may know which."""

import re
from graphlib import TopologicalSorter

import pytest

from helpers import ROOT

SOURCES = ROOT / "src"
# Every folder may also use support/.
MAY_INCLUDE = {
    "support": "",
    "expr": "",
    "graph": "",
    "image": "",
    "runner": "",
    "isa": "image",
    "target": "image isa",
    "shadow": "expr isa target",
    "lift": "expr graph",
    "replay": "expr isa lift shadow target",
    "recording": "expr graph isa lift target",
    "record": "expr lift recording replay shadow target",
    "discover": "record recording shadow target",
    "check": "discover graph recording target",
    "emit": "graph",
    "import": "graph",
    "match": "graph",
    "verify": "check graph import match",
    "host": "graph image runner target",
    "classify": "graph host image isa recording",
    "report": "check classify discover graph host lift target verify",
    "driver": "check classify discover graph host image record target",
    "cli": "driver emit graph host recording report target",
}


def files_of(folder):
    return [path for path in (SOURCES / folder).rglob("*") if path.suffix in (".c", ".h", ".inc")]


def test_the_table_has_every_folder_and_no_cycle():
    uses = {folder: others.split() for folder, others in MAY_INCLUDE.items()}
    assert set(TopologicalSorter(uses).static_order()) == {path.name for path in SOURCES.iterdir()}


@pytest.mark.parametrize("folder", MAY_INCLUDE)
def test_a_folder_includes_what_the_table_says(folder):
    included = {
        name
        for path in files_of(folder)
        for name in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)
    }
    assert included - {folder, "support"} == set(MAY_INCLUDE[folder].split())


@pytest.mark.parametrize(
    ("word", "home"),
    [
        (r"\bptrace\(|PTRACE_|process_vm_", "target/ptrace"),
        (r"/proc/%", "target"),
        (r"Zydis|ZYDIS|isa/x86/(decode|table)\.h", "isa/x86"),
        # A mnemonic in quotes, or a register by its own name.
        (
            r'"v?(p?(add|sub|mul|mov|cmp|cvt|shuf)(p[sd]|s[sd])|fn?m(add|sub)\d\w*|unpck\w*)"',
            "isa/x86",
        ),
        (r"\bR([ABCD]X|[SD]I|[SB]P)\b", "isa/x86"),
        # The one place that makes memory executable.
        (r"PROT_EXEC[,|]|\| PROT_EXEC", "isa/code_memory.c"),
    ],
)
def test_one_folder_knows_a_dependency(word, home):
    users = {path for path in files_of(".") if re.search(word, path.read_text())}
    assert users
    assert users <= {SOURCES / home, *files_of(home)}
