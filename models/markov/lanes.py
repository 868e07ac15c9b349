"""Sequences laid side by side, so that a recursion takes one step of all of them at a time.

A long sequence is cut into pieces, each with a lane of its own. So the loop over time is short
however long the series is, and a parallel scan hands on what each piece needs of the others.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixzoo.data.sequences.steps import NOTHING, Indices, Sequences, ranges

_LANES = {"cpu": 2048, "cuda": 1 << 15}  # with so many, a step is more than its overhead
_SHORTEST_PIECE = 6


class Steps(NamedTuple):
    """Each is [T], in the order of the sequences."""

    row: Tensor  # U where there is none
    kind: Tensor
    is_first: Tensor


class Lanes:
    """P lanes, the longest first. At time t of the loop, the first ``widths[t]`` are still going.

    ``kinds`` [T] say which of the transition matrices leads into each step, if there are several.
    """

    @torch.inference_mode(False)
    def __init__(self, sequences: Sequences, kinds: Indices | None, device: torch.device) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device)

        lengths, longest = sequences.lengths, int(sequences.lengths.max())
        size = max(_SHORTEST_PIECE, -(-sequences.n_steps // _LANES[device.type]))
        # Cutting takes a further pass with K times the work, which pays only if the lanes are few.
        self.is_cut = longest > 3 * size and sequences.n_steps < longest * _LANES[device.type] // 32
        size = size if self.is_cut else longest
        n_pieces = -(-lengths // size)
        owner = np.arange(len(lengths)).repeat(n_pieces)
        offset = size * ranges(np.zeros_like(n_pieces), n_pieces)
        sizes = np.minimum(size, lengths[owner] - offset)
        piece = np.argsort(-sizes, kind="stable")  # of each lane
        self.widths: list[int] = np.searchsorted(-sizes[piece], -np.arange(size)).tolist()
        firsts = (sequences.firsts[owner] + offset)[piece]
        steps = np.concatenate([firsts[:width] + t for t, width in enumerate(self.widths)])

        self.piece, self.lane = tensor(piece), tensor(np.argsort(piece))
        self.is_first = tensor(offset[piece] == 0)  # [P], of its sequence
        self.counts = tensor(sequences.frequency[owner[piece]])  # [P]
        rows = np.where(sequences.row == NOTHING, len(sequences.rows), sequences.row)
        self.rows = tensor(rows[steps]).split(self.widths)  # the last stands for none
        self.kinds = None if kinds is None else tensor(kinds[steps]).split(self.widths)
        self._places = tensor(steps)  # of the lanes' steps, among those of the sequences
        self._sequences, self._kinds = sequences, kinds

    @cached_property
    @torch.inference_mode(False)
    def steps(self) -> Steps:
        own = self._sequences
        kinds = np.zeros_like(own.row) if self._kinds is None else self._kinds
        arrays = own.row % (len(own.rows) + 1), kinds, own.wave == 0
        return Steps._make(torch.from_numpy(x).to(self._places.device) for x in arrays)

    @cached_property
    @torch.inference_mode(False)
    def exits(self) -> list[tuple[Tensor, Tensor]]:
        """For each time, whether a lane's step ends its sequence, and the kind of the next move."""
        ahead = (own.roll(-1)[self._places] for own in (self.steps.is_first, self.steps.kind))
        is_last, kind = (own.split(self.widths) for own in ahead)
        return list(zip(is_last, kind, strict=True))

    def in_order(self, by_time: list[Tensor]) -> Tensor:
        """From a tensor [..., width] for each time of the loop, one for the steps [..., T]."""
        packed = torch.cat(by_time, -1)
        return torch.empty_like(packed).scatter_(-1, self._places.expand_as(packed), packed)


def scan(combine: Callable[[Tensor, Tensor], Tensor], items: Tensor) -> Tensor:
    """Each item of [S, n, ...] combined with all those before it, in about 2 log n operations."""
    size = items.shape[1]
    if size < 2:
        return items
    pairs = scan(combine, combine(items[:, : size - 1 : 2], items[:, 1::2]))
    found = items.clone()
    found[:, 1::2] = pairs
    found[:, 2::2] = combine(pairs[:, : (size - 1) // 2], items[:, 2::2])
    return found


def followed(pointers: Tensor) -> Tensor:
    """The states [S, T], if ``pointers`` [S, T, K] give each from the one before it.

    A sequence's first pointers all give the same state.
    """
    return scan(lambda earlier, later: later.gather(-1, earlier), pointers)[..., 0]
