"""Compiled programs whose kernels are known, and what bin2onnx reads from a stripped copy."""

import json
import mmap
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from classifier.names import Labels, kernels_of

_STRING = re.compile(rb"[ -~]{8,}(?=[\0\n])")


@dataclass(frozen=True)
class Program:
    """`path` has its symbols. The labels lie beside it, in PATH.labels."""

    path: Path
    maker: str
    kernels: dict[int, tuple[str, Labels]]


@dataclass(frozen=True)
class Sample:
    """A group of functions. Other code has an empty set of labels."""

    name: str
    maker: str
    labels: Labels
    address: int
    mnemonics: str
    features: list[list[int]]
    """Pairs of a hash and a count."""
    odds: dict[str, float]
    """What the weights in bin2onnx make of it, by label and by maker."""


def labels_file(program: Path) -> Path:
    return program.with_name(program.name + ".labels")


def write_labels(program: Path, maker: str, glow_listing: str = "") -> None:
    kernels = [
        (address, name, labels and sorted(labels))
        for address, (name, labels) in kernels_of(program, glow_listing).items()
    ]
    labels_file(program).write_text(json.dumps({"maker": maker, "kernels": kernels}))


def read_program(path: Path) -> Program:
    facts = json.loads(labels_file(path).read_text())
    kernels = {
        address: (name, labels and frozenset(labels)) for address, name, labels in facts["kernels"]
    }
    return Program(path, facts["maker"], kernels)


@contextmanager
def disguised(program: Path) -> Iterator[Path]:
    """A stripped copy with every string of its data and its imports overwritten. It cannot run."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "program")
        subprocess.run(["strip", "-o", copy, program], check=True)
        sections = subprocess.run(
            ["readelf", "--sections", "--wide", copy], capture_output=True, text=True, check=True
        )
        places = re.findall(r"\.(?:l?rodata|data|dynstr) +\w+ +\w+ (\w+) (\w+)", sections.stdout)
        with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            for offset, size in places:
                for match in list(
                    _STRING.finditer(data, int(offset, 16), int(offset, 16) + int(size, 16))
                ):
                    # A vector of equal floats may happen to be printable.
                    if match[0][:4] != match[0][4:8]:
                        data[match.start() : match.end()] = b"?" * len(match[0])
        yield copy


def inspect(bin2onnx: Path, program: Path) -> Any:
    command: list[str | Path] = [bin2onnx, "inspect", "--json", program]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def samples_of(bin2onnx: Path, stripped: Path, program: Program | None = None) -> list[Sample]:
    """Without `program`, all is other code."""
    command: list[str | Path] = [bin2onnx, "inspect", "--dump", "features", stripped]
    dump = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    samples = []
    for group in map(json.loads, dump.splitlines()):
        addresses = [member["address"] for member in group["members"]]
        known = [at for at in addresses if program and at in program.kernels]
        name, labels = program.kernels[known[0]] if program and known else ("", frozenset())
        samples.append(
            Sample(
                name,
                program.maker if program and known else "none",
                labels,
                addresses[0],
                "".join(member["mnemonics"] for member in group["members"]),
                group["features"],
                group["labels"] | group["makers"],
            )
        )
    return samples
