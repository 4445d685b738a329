"""Compile seeded networks with the installed compilers, and label their kernels."""

import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import onnx

from classifier.programs import labels_file, write_labels
from classifier.random_networks import random_network
from classifier.vocabulary import MAKER_OF_RECIPE
from compile_model import NNFUSION_VARIABLE, CompileError, compile_model, glow
from compile_model.source import load_source

_LACKS = {
    "tvm-O": ["LayerNormalization"],
    "tvm-relax": ["LRN"],
    "glow": ["LayerNormalization", "Erf", "Resize"],
    "nnfusion": [
        *("grouped", "broadcast", "Split", "LRN", "Pad", "Slice", "Resize", "ConvTranspose"),
        *("Gather", "ReduceMean", "Clip", "HardSwish", "PRelu", "LeakyRelu", "BatchNormalization"),
    ],
}


def compile_labelled(model: Path, recipe: str, program: Path) -> None:
    """Makes whichever of the program and its labels is missing. `program` ends in .symbols."""
    if not program.exists() and recipe == "nnfusion":
        command = [os.environ[NNFUSION_VARIABLE], str(model), str(program.with_suffix(""))]
        if subprocess.run(command, capture_output=True, check=False).returncode != 0:
            raise CompileError("NNFusion cannot compile the model")
    elif not program.exists():
        compile_model(model, recipe, program, keep_symbols=True)
    if not labels_file(program).exists():
        with tempfile.TemporaryDirectory() as work:
            listing = glow.listing(load_source(model).model, Path(work)) if recipe == "glow" else ""
        write_labels(program, MAKER_OF_RECIPE[recipe], listing)


def add_programs(folder: Path, recipe: str, count: int) -> None:
    """The folder's name and the recipe choose the seeds, so each compiler gets other networks."""
    folder.mkdir(parents=True, exist_ok=True)
    first = zlib.crc32(f"{folder.name} {recipe}".encode())
    lacks = next(names for prefix, names in _LACKS.items() if recipe.startswith(prefix))
    for number in range(count):
        program = folder / f"{number}.{recipe}.symbols"
        if labels_file(program).exists():
            continue
        with tempfile.TemporaryDirectory() as work:
            onnx.save(random_network(first + number, lacks), Path(work, "model.onnx"))
            try:
                compile_labelled(Path(work, "model.onnx"), recipe, program)
            except CompileError as error:
                print(f"{program}: left out: {error}", file=sys.stderr)
