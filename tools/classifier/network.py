"""The network that is shipped, and its file. src/classify/network.c is the same network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from classifier.vocabulary import LABELS, MAKERS

Bag = tuple[torch.Tensor, torch.Tensor]
"""The rows of a group's features, and their weights."""


class FeatureNetwork(nn.Module):  # type: ignore[misc]
    """Sums one part of its features' rows, takes the largest of the other, and has two layers."""

    def __init__(self, hashes: NDArray[np.uint32], width: int, summed: int, hidden: int) -> None:
        super().__init__()
        self.hashes = hashes
        self.sums = nn.EmbeddingBag(len(hashes), summed, mode="sum")
        self.peaks = nn.EmbeddingBag(len(hashes), width - summed, mode="max")
        self.row_bias = nn.Parameter(torch.zeros(width))
        self.hidden = nn.Linear(width, hidden)
        self.output = nn.Linear(hidden, len(LABELS) + len(MAKERS))
        nn.init.normal_(self.sums.weight, std=0.005)
        nn.init.normal_(self.peaks.weight, std=0.05)

    def bag(self, features: NDArray[np.uint32]) -> Bag:
        rows = np.searchsorted(self.hashes, features[:, 0]).clip(max=len(self.hashes) - 1)
        is_known = self.hashes[rows] == features[:, 0]
        weights = np.log1p(features[is_known, 1].astype(np.float64))
        return torch.from_numpy(rows[is_known]), torch.from_numpy(weights).to(self.row_bias.dtype)

    def forward(self, bags: Sequence[Bag], dropout: float = 0.0) -> torch.Tensor:
        rows, weights = (torch.cat(part) for part in zip(*bags, strict=True))
        offsets = torch.tensor([0, *(len(bag[0]) for bag in bags)]).cumsum(0)[:-1]
        if dropout:
            is_kept = torch.rand(len(rows)) >= dropout
            offsets = torch.cat([torch.zeros(1, dtype=torch.long), is_kept.cumsum(0)])[offsets]
            rows, weights = rows[is_kept], weights[is_kept] / (1 - dropout)
        pooled = torch.cat([self.sums(rows, offsets, weights), self.peaks(rows, offsets).relu()], 1)
        return self.output(self.hidden((pooled + self.row_bias).relu()).relu())

    def dense_parts(self) -> list[torch.Tensor]:
        """In the file's order. A layer's weights lie input by input."""
        layers = (self.hidden, self.output)
        return [self.row_bias, *(part for layer in layers for part in (layer.weight.T, layer.bias))]


def probabilities(scores: torch.Tensor) -> torch.Tensor:
    """Those of the labels, then those of the makers."""
    return torch.cat([scores[:, : len(LABELS)].sigmoid(), scores[:, len(LABELS) :].softmax(1)], 1)


def save(network: FeatureNetwork, path: Path) -> None:
    """Each row is rounded to bytes, with a scale of its own."""
    rows = torch.cat([network.sums.weight, network.peaks.weight], 1).detach().numpy()
    scales = np.abs(rows).max(axis=1) / 127
    sizes = (*rows.shape, network.sums.embedding_dim, *network.output.weight.T.shape)
    parts = [
        np.array(sizes, "<u4"),
        network.hashes.astype("<u4"),
        scales.astype("<f4"),
        *(part.detach().numpy().astype("<f4") for part in network.dense_parts()),
        np.round(rows / scales[:, None]).astype(np.int8),
    ]
    path.write_bytes(b"".join(part.tobytes() for part in parts))


def load(path: Path) -> FeatureNetwork:
    with path.open("rb") as file, torch.no_grad():
        count, width, summed, hidden, _ = map(int, np.fromfile(file, "<u4", 5))
        network = FeatureNetwork(np.fromfile(file, "<u4", count), width, summed, hidden)
        scales = np.fromfile(file, "<f4", count)
        for part in network.dense_parts():
            part.copy_(torch.from_numpy(np.fromfile(file, "<f4", part.numel())).view(part.shape))
        rows = torch.from_numpy(np.fromfile(file, np.int8).reshape(count, width) * scales[:, None])
        network.sums.weight.copy_(rows[:, :summed])
        network.peaks.weight.copy_(rows[:, summed:])
    return network
