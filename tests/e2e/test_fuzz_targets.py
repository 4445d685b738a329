"""Each fuzz target takes its seeds, and survives the inputs on which it once failed."""

import pytest

from fuzzing.seeds import SEEDS
from helpers import ROOT, TEST_BUILD, run


def replay(target, files):
    done = run(TEST_BUILD / f"tests/fuzz/fuzz_{target}", *files)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@pytest.mark.parametrize("target", SEEDS)
def test_seeds_are_accepted_and_their_halves_are_not(target, tmp_path):
    seeds = list(SEEDS[target]())
    for number, seed in enumerate(seeds):
        (tmp_path / f"whole-{number}").write_bytes(seed)
        (tmp_path / f"half-{number}").write_bytes(seed[: len(seed) // 2])
    assert replay(target, tmp_path.glob("whole-*")) == len(seeds) > 0
    assert replay(target, tmp_path.glob("half-*")) < len(seeds)


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("tests/fuzz/found/*")), ids=lambda file: file.name
)
def test_input_that_once_failed(file):
    assert replay(file.name.partition("-")[0], [file]) in (0, 1)
