"""The forward and the backward pass of a hidden Markov model, for S starts at once.

They work on probabilities, which are scaled to a sum of 1 at each step. No chance of a transition
is under the floor, so that sum never underflows, however long the sequence.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.models.markov.lanes import Lanes, scan


class Counts(NamedTuple):
    """How often each row was seen in each state, and each move was made."""

    of_rows: Tensor  # [S, K, U + 1]
    of_moves: Tensor  # [S, 1 + K, K, G]


class _Forward(NamedTuple):
    """A tensor for each time of the loop."""

    filtered: list[Tensor]  # [S, K, width]: the state's chances, given the steps so far
    ratios: list[Tensor]  # [S, K, width]: each state's chance of the row, over the total
    totals: list[Tensor]  # [S, 1, width]: the chance of the row, given those before it


class Trellis:
    """``emissions`` [S, K, U + 1] are the rows' chances in each state, and last a 1 for no row.

    ``moves`` [S, 1 + K, K, G] are the chances of each state: at a start, and then after each state.
    For Viterbi's algorithm, ``likeliest`` keeps the best path into a state in place of their sum.
    """

    def __init__(
        self, lanes: Lanes, emissions: Tensor, moves: Tensor, likeliest: bool = False
    ) -> None:
        self.lanes, self.emissions, self.moves = lanes, emissions, moves
        self._merged: Callable[..., Tensor] = torch.amax if likeliest else torch.sum
        self._likeliest, self._matrices = likeliest, moves[:, 1:]
        self._matrix = moves[:, 1:, :, 0] if lanes.kinds is None else None  # if there is only one

    @cached_property
    def forward(self) -> _Forward:
        found = _Forward([], [], [])
        belief = self._entries
        for t, rows in enumerate(self.lanes.rows):
            ratio = _picked(self.emissions, rows)
            belief = self._ahead(belief, t).mul_(ratio)
            total = belief.sum(1, keepdim=True)
            found.filtered.append(belief.div_(total))
            found.ratios.append(ratio.div_(total))
            found.totals.append(total)
        return found

    def log_likelihood(self) -> Tensor:
        """[S], of all the sequences."""
        counts = torch.cat([self.lanes.counts[:width] for width in self.lanes.widths])
        return torch.cat(self.forward.totals, -1)[:, 0].log_().double() @ counts

    def counts(self) -> Counts:
        """Their expectation, given all the rows."""
        lanes, (filtered, ratios, _) = self.lanes, self.forward
        found = Counts(torch.zeros_like(self.emissions), torch.zeros_like(self.moves))
        starts, pairs = found.of_moves[:, 0], found.of_moves[:, 1:]
        future = self._exits * lanes.counts.to(self.emissions.dtype)
        for t, width in reversed(list(enumerate(lanes.widths))):
            smoothed, onward = filtered[t] * future[..., :width], ratios[t] * future[..., :width]
            _add_at(found.of_rows, lanes.rows[t], smoothed)
            before = filtered[t - 1][..., :width] if t else self._entries * ~lanes.is_first
            if lanes.kinds is None:
                pairs[..., 0] += before @ onward.mT
            else:
                _add_at(pairs, lanes.kinds[t], before[:, :, None] * onward[:, None])
            future = self._back(future, onward, t)
        first = lanes.kinds[0] if lanes.kinds else torch.zeros_like(lanes.piece)
        _add_at(starts, first, smoothed * lanes.is_first)
        pairs *= self._matrices
        return found

    def smoothed(self) -> Tensor:
        """The chance of each state at each step [S, K, T], given all the rows."""
        (filtered, ratios, _), future, found = self.forward, self._exits.clone(), []
        for t, width in reversed(list(enumerate(self.lanes.widths))):
            found.append(filtered[t] * future[..., :width])
            future = self._back(future, ratios[t] * future[..., :width], t)
        return self.lanes.in_order(found[::-1])

    def _ahead(self, belief: Tensor, t: int) -> Tensor:
        """[S, K, ..., lanes]: the chances of the state at time t, from those of the one before."""
        belief, kinds = belief[..., : self.lanes.widths[t]], self.lanes.kinds
        between = [None] * (belief.dim() - 3)
        if self._matrix is not None and not self._likeliest:
            ahead = torch.bmm(self._matrix.mT, belief.flatten(2)).view_as(belief)
        else:
            matrices = self._matrices if kinds is None else _picked(self._matrices, kinds[t])
            ahead = self._merged(belief[:, :, None] * matrices[..., *between, :], 1)
        if t:
            return ahead
        initial = self.moves[:, 0] if kinds is None else _picked(self.moves[:, 0], kinds[0])
        return torch.where(self.lanes.is_first, initial[..., *between, :], ahead)

    def _back(self, future: Tensor, onward: Tensor, t: int) -> Tensor:
        """[S, K, P]: how likely each state before time t makes the rest, from ``onward`` at t."""
        if self._matrix is not None:
            earlier = torch.bmm(self._matrix, onward)
        else:
            assert self.lanes.kinds is not None
            earlier = (_picked(self._matrices, self.lanes.kinds[t]) * onward[:, None]).sum(2)
        if earlier.shape == future.shape:
            return earlier
        future[..., : earlier.shape[-1]] = earlier
        return future

    @property
    def _entries(self) -> Tensor:
        """The filtered chances [S, K, P] just before each lane."""
        return self._joins[0]

    @property
    def _exits(self) -> Tensor:
        """[S, K, P]: how likely each state at a lane's end makes the rest of its sequence."""
        return self._joins[1]

    @cached_property
    def _joins(self) -> tuple[Tensor, Tensor]:
        """A sequence's first piece forgets the state before it, so one scan serves all of them."""
        lanes, (n_starts, size, _) = self.lanes, self.emissions.shape
        if not lanes.is_cut:
            ones = self.emissions.new_ones(n_starts, size, lanes.widths[0])
            return ones, ones
        across = self._across_pieces()  # [S, P, from, to]
        products = scan(self._product, torch.cat([across, across.flip(1).mT]))
        ends, rests = products[:n_starts, :, 0], products[n_starts:].flip(1).sum(2)  # [S, P, K]
        ends = ends / ends.sum(-1, keepdim=True)
        exits = torch.cat([rests[:, 1:], torch.ones_like(rests[:, :1])], 1)
        exits = exits / (exits * ends).sum(-1, keepdim=True)
        entries, exits = (own[:, lanes.piece].mT.contiguous() for own in (ends.roll(1, 1), exits))
        return entries, exits

    def _across_pieces(self) -> Tensor:
        """For each piece, the chance of its rows and its last state, given the state before it."""
        lanes, (n_starts, size, _) = self.lanes, self.emissions.shape
        eye = torch.eye(size, dtype=self.emissions.dtype, device=self.emissions.device)
        belief, ended = eye[..., None].expand(n_starts, -1, -1, lanes.widths[0]), []
        for t, rows in enumerate(lanes.rows):
            ended += [belief[..., len(rows) :]] * (len(rows) < belief.shape[-1])
            belief = self._ahead(belief, t).mul_(_picked(self.emissions, rows)[:, :, None])
            belief /= belief.sum((1, 2), keepdim=True)
        return torch.cat([belief, *ended[::-1]], -1).permute(0, 3, 2, 1)[:, lanes.lane]

    def _product(self, earlier: Tensor, later: Tensor) -> Tensor:
        if self._likeliest:
            product = (earlier[..., None] * later[..., None, :, :]).amax(-2)
        else:
            product = earlier @ later
        return product / product.sum((-1, -2), keepdim=True)


def _picked(table: Tensor, places: Tensor) -> Tensor:
    """``table[..., places]``, several times as fast."""
    return table.gather(-1, places.expand(*table.shape[:-1], -1))


def _add_at(totals: Tensor, places: Tensor, values: Tensor) -> None:
    totals.scatter_add_(-1, places.expand_as(values), values)
