"""Compiled programs whose kernels are known, and what bin2onnx reads from a stripped copy."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from classifier.names import Labels, kernels_of

_SHORTEST_STRING = 8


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


def _overwrite_strings(data: NDArray[np.uint8]) -> None:
    is_text = data - np.uint8(ord(" ")) <= ord("~") - ord(" ")
    ends = np.flatnonzero((data == 0) | (data == ord("\n")))
    for back in range(1, _SHORTEST_STRING + 1):
        ends = ends[(ends >= back) & is_text[ends - back]]
    for end in ends.tolist():
        begin = end - _SHORTEST_STRING
        while begin > 0 and is_text[begin - 1]:
            begin -= 1
        # A vector of equal floats may happen to be printable.
        if data[begin : begin + 4].tobytes() != data[begin + 4 : begin + 8].tobytes():
            data[begin:end] = ord("?")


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
        data = np.memmap(copy, np.uint8)
        for offset, size in places:
            _overwrite_strings(np.asarray(data[int(offset, 16) :][: int(size, 16)]))
        data.flush()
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
