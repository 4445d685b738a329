"""A short run of what `tools/soak --hosts` does, and that its judge can be trusted."""

import numpy as np
import pytest
from onnx import numpy_helper

from compile_model import why_unavailable
from helpers import PRODUCT
from random_graphs.host_judge import find_host_difference, fresh_samples
from random_graphs.host_trial import HOST_RECIPES, compile_host, try_host
from random_graphs.hosts import FORMS, READINGS, SHOWINGS, random_host
from random_graphs.plans import build
from random_graphs.trial import Verdict


@pytest.mark.parametrize(
    "seed",
    [
        4,
        5,
        9,
        pytest.param(57, id="pixels that are read channel by channel"),
        pytest.param(29, id="vectors that are loaded past the input's end"),
        pytest.param(43, id="a Relu of half of the outputs on the way to printf"),
        pytest.param(0, id="readv divides a float"),
        pytest.param(12, id="printing straight before the next read"),
        pytest.param(46, id="a few floats written as doubles"),
        pytest.param(8, id="many floats written as doubles"),
    ],
)
def test_random_host(seed, tmp_path):
    recipe = HOST_RECIPES[seed % len(HOST_RECIPES)]
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    host = random_host(seed)
    outcome = try_host(host, recipe, PRODUCT, tmp_path)
    assert outcome.verdict == Verdict.RIGHT, f"{host}: {outcome.detail}"


def test_looking_past_a_frame_whose_buffers_were_numbered(tmp_path):
    outcome = try_host(random_host(1026), "c-gcc", PRODUCT, tmp_path)
    assert outcome.verdict in (Verdict.RIGHT, Verdict.UNVERIFIED), outcome.detail


def test_hosts_are_seeded_and_use_every_feature():
    hosts = [random_host(seed) for seed in range(100)]
    assert hosts[7] == random_host(7) != hosts[8]
    assert {host.reading for host in hosts} == set(READINGS)
    assert {host.form for host in hosts} == set(FORMS)
    assert {host.showing for host in hosts} == set(SHOWINGS)
    assert {host.warm_ups for host in hosts} == {0, 1, 2, 3}


@pytest.mark.parametrize("showing", ["fwrite", "percentages", "best-three"])
def test_the_judge_finds_slightly_changed_weights(showing, tmp_path):
    hosts = map(random_host, range(1000))
    host = next(h for h in hosts if (h.showing, h.form) == (showing, "raw") and h.scaler)
    compile_host(host, "c-gcc", tmp_path)
    model = build(host.plan)
    samples = fresh_samples(host, model, tmp_path / "program")
    buffer = [{"file": None, "offset": 0}]
    assert find_host_difference(host, samples, model, buffer) is None

    for tensor in model.graph.initializer:
        if (values := numpy_helper.to_array(tensor)).ndim > 1:
            tensor.CopyFrom(numpy_helper.from_array(values * np.float32(1.01), tensor.name))
    assert "off by" in find_host_difference(host, samples, model, buffer)
