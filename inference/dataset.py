"""All the rows of a fit, in chunks on the device, and the one place where they are added up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mixzoo.data.patterns import MEMORY, Patterns
from mixzoo.data.table import Table
from mixzoo.inference.workers import ALONE, Workers
from mixzoo.models.layout import Layout
from mixzoo.models.rows import Rows

# Far less likely than the best component, but clear of the slow subnormal numbers.
_LEAST_LOG_RATIO = {torch.float32: -60.0, torch.float64: -500.0}


def chunk_rows(layout: Layout, n_components: int = 1) -> int:
    """Rows to a chunk: on a CPU its scores stay in cache, and on a GPU it fills the card."""
    rows, cells = (1 << 16, 1 << 24) if layout.device.type == "cpu" else (1 << 20, 1 << 27)
    return max(1, min(rows, cells // layout.n_columns, cells // (4 * n_components)))


def soften(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From scores [..., K, N], in place: relative odds; their sum and log-sum-exp [..., 1, N]."""
    top = scores.amax(-2, keepdim=True)
    odds = scores.sub_(top).clamp_(min=_LEAST_LOG_RATIO[scores.dtype]).exp_()
    total = odds.sum(-2, keepdim=True)
    return odds, total, total.log().add_(top)


@dataclass(eq=False)
class Dataset:
    """``layout`` must be fitted to the rows. Chunks are kept encoded while ``memory`` lasts."""

    layout: Layout
    patterns: Patterns
    workers: Workers = ALONE
    memory: int = MEMORY
    max_components: int = 1
    _kept: list[Rows] = field(default_factory=list, init=False)
    _all_kept: bool = field(default=False, init=False)

    @cached_property
    def chunk_size(self) -> int:
        return chunk_rows(self.layout, self.max_components)

    @property
    def n_cells(self) -> int:
        return self.patterns.n_patterns * self.layout.n_columns

    def __iter__(self) -> Iterator[Rows]:
        """This worker's share of each chunk."""
        if self._all_kept:
            yield from self._kept
            return
        device = self.layout.device
        room = self.memory // 2 if device.type == "cpu" else torch.cuda.mem_get_info(device)[1] // 2
        for index, table in enumerate(self._shares(self.chunk_size)):
            kept = index < len(self._kept)
            rows = self._kept[index] if kept else Rows(self.layout, table, self.patterns.n_patterns)
            room -= rows.features.nbytes + table.nbytes
            if room >= 0 and not kept:
                self._kept.append(rows)
            yield rows
        self._all_kept = room >= 0

    def expect(
        self,
        coefficients: Tensor,
        dtype: torch.dtype = torch.float64,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The E-step for coefficients [S, K, F]: log-likelihoods [S] and statistics [S, K, F].

        ``weights`` [S, N] give each start its own frequencies, as bootstrap replicates have.
        """
        narrow, totals, passed = coefficients.to(dtype), None, 0
        limit = 1 << 20 if coefficients.is_cpu else 1 << 28  # scores at a time
        for rows in self:
            # Products of fewer than 32 scores a row waste the vector units.
            step = max(limit // len(rows), 32) // narrow.shape[1] + 1
            own = None if weights is None else weights[:, passed : passed + len(rows)]
            value, sums = _expect(rows, narrow, own, step)
            totals = (value, sums) if totals is None else (totals[0] + value, totals[1] + sums)
            passed += len(rows)
        if totals is None:  # a worker with no rows
            totals = coefficients.new_zeros(len(narrow)), torch.zeros_like(coefficients)
        values, statistics = self.workers.add_up(*totals)
        return (values + self.log_base if weights is None else values), statistics

    @cached_property
    def log_base(self) -> float:
        """The sum of ``h(x)``."""
        # Small slices keep the temporaries in cache, and none of them needs its features.
        size = max(1, (1 << 17) // self.layout.n_columns) if self.layout.has_base else 0
        chunks = (Rows(self.layout, table) for table in self._shares(size)) if size else ()
        own = sum(rows.log_base @ rows.frequency for rows in chunks)
        total = torch.as_tensor(own, dtype=torch.float64, device=self.layout.device)
        return float(self.workers.add_up(total)[0])

    def _shares(self, size: int) -> Iterator[Table]:
        return filter(len, map(self.workers.share, self.patterns.chunks(size * self.workers.count)))

    def rows_per_worker(self) -> list[int]:
        totals = np.zeros(self.workers.count)
        for table in self.patterns.chunks(self.chunk_size * self.workers.count):
            totals += [self.workers.share(table, r).frequency.sum() for r in range(len(totals))]
        return [int(total) for total in totals]

    def stand_in(self, size: int) -> "Dataset":
        """Itself if it is small, else a fixed sample that is weighted to stand for all rows."""
        if self.patterns.n_patterns <= 2 * size:
            return self
        sample = self.patterns.sample(size)
        weighted = sample.with_frequency(sample.frequency * self.patterns.n_rows / size)
        patterns = Patterns([weighted], memory=1 << 62)
        return Dataset(self.layout, patterns, self.workers, self.memory, self.max_components)


def _expect(
    rows: Rows, coefficients: Tensor, weights: Tensor | None, step: int
) -> tuple[Tensor, Tensor]:
    """One chunk's share of the E-step, taken ``step`` starts at a time."""
    shape = coefficients.shape
    if shape[0] > step:
        runs = (slice(first, first + step) for first in range(0, shape[0], step))
        parts = [
            _expect(rows, coefficients[r], None if weights is None else weights[r], step)
            for r in runs
        ]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
    scores = rows.features.scores(coefficients.flatten(0, 1)).view(shape[0], shape[1], -1)
    odds, total, log_evidence = soften(scores)
    frequency = rows.frequency if weights is None else weights[:, None]  # [N] or [S, 1, N]
    membership = odds.mul_(frequency.to(odds.dtype) / total)
    statistics = rows.features.sums(membership.flatten(0, 1)).view(shape)
    return (log_evidence * frequency).sum((1, 2)), statistics.double()
