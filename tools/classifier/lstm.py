"""The classifier of the BTD paper, to compare with: byte-pair encoding, an LSTM and attention."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import nn

from classifier.vocabulary import LABELS, MAKERS

HIDDEN = 128
_END = " "


def learn_merges(words: Counter[str], count: int) -> list[tuple[str, str]]:
    """Starting from letters, joins the most frequent pair of neighbours again and again."""
    spellings = {word: [*word, _END] for word in words}
    merges: list[tuple[str, str]] = []
    for _ in range(count):
        pairs: defaultdict[tuple[str, str], int] = defaultdict(int)
        for word, pieces in spellings.items():
            for pair in pairwise(pieces):
                pairs[pair] += words[word]
        merges += heapq.nlargest(1, pairs, key=lambda pair: (pairs[pair], pair))
        spellings = {word: _merge(pieces, merges[-1:]) for word, pieces in spellings.items()}
    return merges


def _merge(pieces: list[str], merges: Iterable[tuple[str, str]]) -> list[str]:
    for pair in merges:
        merged: list[str] = []
        for piece in pieces:
            if merged and (merged[-1], piece) == pair:
                merged[-1] += piece
            else:
                merged.append(piece)
        pieces = merged
    return pieces


class MnemonicNetwork(nn.Module):  # type: ignore[misc]
    def __init__(self, merges: list[tuple[str, str]], longest: int) -> None:
        super().__init__()
        self._merges = merges
        self._longest = longest
        pieces = dict.fromkeys([*"abcdefghijklmnopqrstuvwxyz0123456789_ ", *map("".join, merges)])
        self._numbers = {piece: number for number, piece in enumerate(pieces)}
        self._spelt: dict[str, list[int]] = {}
        self.embedding = nn.Embedding(len(pieces), 48)
        self.lstm = nn.LSTM(48, HIDDEN, batch_first=True)
        self.attention = nn.Linear(HIDDEN, 1)
        self.output = nn.Linear(HIDDEN, len(LABELS) + len(MAKERS))

    def tokens(self, mnemonics: str) -> torch.Tensor:
        """Of a long function, the end is kept: a wrapper comes first, and an activation last."""
        words = mnemonics.split()[-self._longest :] or ["nop"]
        for word in set(words) - self._spelt.keys():
            self._spelt[word] = [self._numbers[p] for p in _merge([*word, _END], self._merges)]
        return torch.tensor([number for word in words for number in self._spelt[word]])

    def forward(self, sequences: Sequence[torch.Tensor]) -> torch.Tensor:
        padded = nn.utils.rnn.pad_sequence(list(sequences), batch_first=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        states, _ = self.lstm(self.embedding(padded))
        is_padding = torch.arange(padded.shape[1]) >= lengths[:, None]
        focus = self.attention(states).squeeze(2).masked_fill(is_padding, -1e9).softmax(1)
        return self.output((states * focus[:, :, None]).sum(1))
