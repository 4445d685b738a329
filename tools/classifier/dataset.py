"""Gather the training set from a corpus into one file, which needs only numpy to read."""

import hashlib
import pickle
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from classifier.negatives import numeric_libraries, system_files
from classifier.programs import Sample, disguised, read_program, samples_of

_SYSTEM_FILES = 250
_LARGEST_SYSTEM_FILE = 3 << 20
_NUMERIC_NAMES = ("blas", "libm.", "libmvec", "umath", "onnxruntime", "jpeg", "fftw", "lapack")
_PLAIN_PER_FILE = 25
_NUMERIC_PER_FILE = 600
_FLOAT_MNEMONICS = ("ps ", "ss ")


@dataclass(frozen=True)
class Example:
    maker: str
    labels: frozenset[str]
    mnemonics: str
    features: NDArray[np.uint32]
    """A row for each: its hash and its count."""


def example_of(sample: Sample) -> Example:
    features = np.array(sample.features, np.uint32)
    return Example(sample.maker, sample.labels or frozenset(), sample.mnemonics, features)


def fingerprint(mnemonics: str) -> bytes:
    """Functions count as the same if their mnemonics are, whatever their operands."""
    return hashlib.blake2b(mnemonics.encode(), digest_size=12).digest()


def _compiled(bin2onnx: Path, corpus: Path) -> Iterator[Sample]:
    for path in sorted(corpus.glob("*/*.symbols.labels")):
        program = read_program(path.with_suffix(""))
        with disguised(program.path) as copy:
            yield from samples_of(bin2onnx, copy, program)


def _ordinary(bin2onnx: Path, corpus: Path) -> Iterator[Sample]:
    """Code with floats is the harder to tell from kernels, so more of it is taken."""
    rng = random.Random(0)
    files = system_files(for_training=True)
    numeric = [path for path in files if any(name in path.name for name in _NUMERIC_NAMES)]
    small = [path for path in files if path.stat().st_size < _LARGEST_SYSTEM_FILE]
    own = [path for seed in range(3) for path in numeric_libraries(corpus / "numeric", seed)]
    for path in dict.fromkeys([*numeric, *rng.sample(small, min(_SYSTEM_FILES, len(small))), *own]):
        plain: list[Sample] = []
        with_floats: list[Sample] = []
        for sample in samples_of(bin2onnx, path):
            floats = sum(map(sample.mnemonics.count, _FLOAT_MNEMONICS))
            (with_floats if 8 * floats > sample.mnemonics.count(" ") else plain).append(sample)
        yield from rng.sample(plain, min(_PLAIN_PER_FILE, len(plain)))
        yield from rng.sample(with_floats, min(_NUMERIC_PER_FILE, len(with_floats)))


def write_dataset(bin2onnx: Path, corpus: Path) -> None:
    examples = {}
    for source in (_compiled, _ordinary):
        for sample in source(bin2onnx, corpus):
            if sample.labels is not None:
                example = example_of(sample)
                examples[example.maker, example.labels, example.features.tobytes()] = example
    (corpus / "dataset.pickle").write_bytes(pickle.dumps(list(examples.values())))


def read_dataset(corpus: Path) -> list[Example]:
    examples: list[Example] = pickle.loads((corpus / "dataset.pickle").read_bytes())
    return examples
