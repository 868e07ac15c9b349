"""Sequences end to end, as the steps of each and the distinct rows that were seen at them.

B stands for the sequences, T for the steps of all, U for the distinct rows, and G for the distinct
values of the covariates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.table import Table

Indices = NDArray[np.int64]
NOTHING = -1  # the row of a step at which nothing was observed
_LONG, _WINDOW = 100, 25  # steps; for a sample, long sequences are cut into windows


def ranges(firsts: Indices, lengths: Indices) -> Indices:
    """The runs ``first, first + 1, ...`` of these lengths, end to end."""
    return np.arange(lengths.sum()) + (firsts - lengths.cumsum() + lengths).repeat(lengths)


@dataclass(frozen=True, eq=False)
class Sequences:
    rows: Table
    row: Indices  # [T]
    lengths: Indices  # [B]
    frequency: NDArray[np.float64]  # [B]
    start: NDArray[np.float64]  # [B], the time of the first step
    covariates: NDArray[np.float64] | None = None  # [G, V]
    kind: Indices | None = None  # [T], the place of each step's covariates

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def n_steps(self) -> int:
        return len(self.row)

    @cached_property
    def firsts(self) -> Indices:
        """The place of each sequence's first step [B]."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def wave(self) -> Indices:
        """Each step's number within its sequence [T]."""
        return ranges(np.zeros_like(self.lengths), self.lengths)

    @property
    def empty_waves(self) -> Indices:
        """Those in which nothing was observed of anyone."""
        return np.flatnonzero(np.bincount(self.wave, self.row != NOTHING) == 0)

    @property
    def of_steps(self) -> NDArray[np.float64]:
        """The frequency of each step [T]."""
        return self.frequency.repeat(self.lengths)

    @property
    def counted_rows(self) -> Table:
        """With how often each was seen."""
        counts = np.bincount(self.row + 1, self.of_steps, len(self.rows) + 1)
        return self.rows.with_frequency(counts[1:])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """All that tells these from others with the same rows."""
        known = [] if self.covariates is None else [self.covariates, self.kind]
        return [self.row, self.lengths, self.frequency, *known]  # type: ignore[list-item]

    def __getitem__(self, some: slice | Indices) -> "Sequences":
        return self._runs(self.firsts[some], self.lengths[some], np.arange(len(self))[some])

    def _runs(self, firsts: Indices, lengths: Indices, owners: Indices) -> "Sequences":
        """Runs of steps as sequences, with only the rows that they need."""
        steps = ranges(firsts, lengths)
        is_used = np.zeros(len(self.rows) + 1, bool)
        is_used[self.row[steps]], is_used[NOTHING] = True, False
        is_used[0] |= not is_used.any()  # a table has at least one row
        return replace(
            self,
            rows=self.rows[np.flatnonzero(is_used)],
            row=np.append(is_used[:-1].cumsum() - 1, NOTHING)[self.row[steps]],
            lengths=lengths,
            frequency=self.frequency[owners],
            start=self.start[owners],
            kind=None if self.kind is None else self.kind[steps],
        )

    def chunks(self, n_steps: int) -> Iterator["Sequences"]:
        """Whole sequences, with about so many steps at a time."""
        ends = [0, *np.flatnonzero(np.diff(self.firsts // n_steps)) + 1, len(self)]
        return iter([self]) if len(ends) == 2 else (self[a:b] for a, b in pairwise(ends))

    def sample(self, n_steps: int) -> "Sequences":
        """About so many steps from all over, which are weighted to stand for all."""
        window = _WINDOW if self.lengths.max() > _LONG else _LONG
        counts = -(-self.lengths // window)
        owners = np.arange(len(self)).repeat(counts)
        offsets = window * ranges(np.zeros_like(counts), counts)
        firsts, lengths = self.firsts[owners] + offsets, self.lengths[owners] - offsets
        size = -(-len(owners) * n_steps // self.n_steps)
        some = np.random.default_rng(0).permutation(len(owners))[:size]
        sample = self._runs(firsts[some], lengths[some].clip(max=window), owners[some])
        scale = self.of_steps.sum() / sample.of_steps.sum()
        return sample.with_frequency(scale * sample.frequency)

    def resized(self, lengths: Indices) -> "Sequences":
        """Cut short, or gone on with steps that have nothing but the last covariates."""
        waves, own = ranges(np.zeros_like(lengths), lengths), self.lengths.repeat(lengths)
        steps = self.firsts.repeat(lengths) + np.minimum(waves, own - 1)
        row, kind = np.where(waves < own, self.row[steps], NOTHING), self.kind
        return replace(self, row=row, lengths=lengths, kind=None if kind is None else kind[steps])

    def with_frequency(self, frequency: NDArray[np.float64]) -> "Sequences":
        return replace(self, frequency=frequency)

    def copies(self) -> "Sequences":
        """With each sequence as often as it occurred."""
        each = self[np.arange(len(self)).repeat(self.frequency.round().astype(np.int64))]
        return each.with_frequency(np.ones(len(each)))

    def distinct(self) -> tuple["Sequences", Indices]:
        """Each once, in an order that their content sets, and the place [B] of each among those."""
        keys = self.row if self.kind is None else self.row + self.kind * (len(self.rows) + 1)
        place, kept, n_found = np.empty(len(self), np.int64), [], 0
        for length in np.unique(self.lengths):
            alike = np.flatnonzero(self.lengths == length)
            whole = keys[self.firsts[alike, None] + np.arange(length)].view(f"V{8 * length}")
            _, first, inverse = np.unique(whole.ravel(), return_index=True, return_inverse=True)
            place[alike], n_found = n_found + inverse, n_found + len(first)
            kept.append(alike[first])
        frequency = np.bincount(place, self.frequency).astype(np.float64)
        return self[np.concatenate(kept)].with_frequency(frequency), place
