"""Train either network on a dataset. The same dataset gives the same weights."""

import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from classifier.dataset import Example
from classifier.lstm import MnemonicNetwork, learn_merges
from classifier.network import FeatureNetwork
from classifier.vocabulary import LABELS, MAKERS

FEATURES, WIDTH, SUMMED, HIDDEN = 10000, 160, 80, 256


def _loss(scores: torch.Tensor, batch: Sequence[Example]) -> torch.Tensor:
    """Other code has no say in the labels; the maker `none` takes them all away."""
    labels = torch.tensor([[label in one.labels for label in LABELS] for one in batch]).float()
    makers = torch.tensor([MAKERS.index(one.maker) for one in batch])
    misses = functional.binary_cross_entropy_with_logits(
        scores[:, : len(LABELS)], labels, reduction="none"
    )
    of_labels = (misses.sum(1) * (makers != 0)).mean()
    return of_labels + functional.cross_entropy(scores[:, len(LABELS) :], makers)


def _draw(examples: Sequence[Example], rng: random.Random) -> list[int]:
    """One pass: each kernel, rare kinds several times, and half as much other code."""
    kinds = Counter((one.maker, one.labels) for one in examples)
    kernels = [
        index
        for index, one in enumerate(examples)
        if one.labels
        for _ in range(1 + min(2, 20 // kinds[one.maker, one.labels]))
    ]
    others = [index for index, one in enumerate(examples) if not one.labels]
    order = kernels + rng.sample(others, min(len(others), len(kernels) // 2))
    rng.shuffle(order)
    return order


def _fit(
    network: torch.nn.Module,
    examples: Sequence[Example],
    passes: Sequence[Sequence[Sequence[int]]],
    run: Callable[[Sequence[int]], torch.Tensor],
    rate: float,
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=sum(map(len, passes)), pct_start=0.1
    )
    for number, batches in enumerate(passes, 1):
        total = 0.0
        for batch in batches:
            loss = _loss(run(batch), [examples[index] for index in batch])
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"pass {number} of {len(passes)}: loss {total / len(batches):.4f}", file=sys.stderr)


def _batches(order: list[int], size: int) -> list[list[int]]:
    return [order[at : at + size] for at in range(0, len(order), size)]


def _commonest_features(examples: Sequence[Example]) -> NDArray[np.uint32]:
    """Each kind of kernel has a say, so that the signs of a rare operator are kept."""
    kinds = Counter((one.maker, one.labels) for one in examples)
    hashes = np.concatenate([one.features[:, 0] for one in examples])
    says = [kinds[one.maker, one.labels] ** -0.5 for one in examples]
    distinct, where, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    scores = np.bincount(where, np.repeat(says, [len(one.features) for one in examples]))
    chosen: NDArray[np.uint32] = distinct[
        np.argsort(-scores * (counts > 2), kind="stable")[:FEATURES]
    ]
    return np.sort(chosen)


def _seeded() -> random.Random:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return random.Random(0)


def train_features(examples: Sequence[Example], passes: int) -> FeatureNetwork:
    rng = _seeded()
    network = FeatureNetwork(_commonest_features(examples), WIDTH, SUMMED, HIDDEN)
    bags = [network.bag(one.features) for one in examples]
    batches = [_batches(_draw(examples, rng), 96) for _ in range(passes)]

    def run(batch: Sequence[int]) -> torch.Tensor:
        return network([bags[index] for index in batch], dropout=rng.uniform(0.01, 0.5))

    _fit(network, examples, batches, run, 4e-3)
    return network


def train_lstm(examples: Sequence[Example], passes: int) -> MnemonicNetwork:
    rng = _seeded()
    words = Counter(word for one in examples for word in one.mnemonics.split())
    network = MnemonicNetwork(learn_merges(words, 300), longest=1000)
    tokens = [network.tokens(one.mnemonics) for one in examples]
    # Batches of like lengths waste little on padding.
    orders = (sorted(_draw(examples, rng), key=lambda at: len(tokens[at])) for _ in range(passes))
    batches = [_batches(order, 32) for order in orders]
    for one_pass in batches:
        rng.shuffle(one_pass)
    _fit(network, examples, batches, lambda batch: network([tokens[at] for at in batch]), 8e-3)
    return network
