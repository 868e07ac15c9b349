"""All the rows of a fit, as batches on the device, and the one place where they are added up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Generator, Tensor

from mixzoo.data.patterns import Patterns, distinct
from mixzoo.data.table import COVARIATES, Table
from mixzoo.inference import thresholds
from mixzoo.inference.execution.memory import Budget, chunk_rows
from mixzoo.inference.execution.workers import ALONE, Workers
from mixzoo.models.batch import Batch, Expectation
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.kernel import row_bytes
from mixzoo.models.part import Natural


@dataclass(eq=False)
class Dataset:
    """``feature_map`` must be made for these rows. Batches are kept while ``memory`` lasts."""

    feature_map: FeatureMap
    patterns: Patterns
    workers: Workers = ALONE
    memory: int | None = None
    max_components: int = 1
    row_weight: float = 1.0  # in a sample, the rows that each stands for
    _kept: list[Batch] = field(default_factory=list, init=False)
    _all_kept: bool = field(default=False, init=False)

    @cached_property
    def budget(self) -> Budget:
        return Budget.of(self.feature_map.device, self.memory)

    @cached_property
    def chunk_size(self) -> int:
        """Of one worker's share of a chunk."""
        own = self.feature_map
        width = own.row_width + own.membership.n_features - 1
        return chunk_rows(width, self.max_components, own.device)

    def batches(self, table: Table, population: int) -> Iterator[Batch]:
        """These rows, in as few batches as fit on the device."""
        own = self.feature_map
        of_row = row_bytes(own.row_width, own.device, own.n_features)
        size = self.budget.n_rows(self.chunk_size, of_row, self.max_components)
        for first in range(0, len(table), size):
            yield Batch(own, table[first : first + size], population)

    def attempt[T](self, work: Callable[[], T]) -> T:
        """``work`` goes through the batches, which get smaller if a GPU runs out of memory."""
        return self.budget.attempt(work, self._release)

    def _release(self) -> None:
        self._kept, self._all_kept = [], False

    @property
    def n_patterns(self) -> int:
        """The distinct rows, on which a step spends its time."""
        return self.patterns.n_patterns

    @property
    def n_drawn(self) -> int:
        """And those on which a sweep of the sampler does."""
        return self.n_patterns

    @property
    def n_cells(self) -> int:
        return self.n_patterns * self.feature_map.row_width

    def __iter__(self) -> Iterator[Batch]:
        """This worker's share of each chunk."""
        if self._all_kept:
            yield from self._kept
            return
        room = self.budget.for_keeping
        for index, new in enumerate(self._new_batches()):
            kept = index < len(self._kept)
            batch = self._kept[index] if kept else new
            room -= batch.nbytes
            if room >= 0 and not kept:
                self._kept.append(batch)
            yield batch
        self._all_kept = room >= 0

    def _new_batches(self) -> Iterator[Batch]:
        for table in self._shares(self.chunk_size):
            yield from self.batches(table, self.n_patterns)

    def e_step(
        self,
        coefficients: Tensor,
        dtype: torch.dtype = torch.float64,
        counts: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Expectation:
        """The E-step under the coefficients [S, K, F] of S starts.

        ``counts`` [S, N] give each start its own data, as bootstrap replicates have. The
        log-likelihoods then lack ``h(x)``. With a ``generator``, the statistics are those of one
        draw of the rows' components.
        """
        totals = self.attempt(lambda: self._own_e_step(coefficients.to(dtype), counts, generator))
        values, statistics = self.workers.add_up(*totals)
        return Expectation(values + self.log_base if counts is None else values, statistics)

    def _own_e_step(
        self, coefficients: Tensor, counts: Tensor | None, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        (n_starts, size), totals, passed = coefficients.shape[:2], None, 0
        for batch in self:
            n_scores = batch.scores_at_a_time(self.budget.n_scores)
            own = None if counts is None else counts[:, None, passed : passed + len(batch)]
            value, sums = _e_step(batch, coefficients, own, n_scores // size + 1, generator)
            totals = (value, sums) if totals is None else (totals[0] + value, totals[1] + sums)
            passed += len(batch)
        if totals is None:  # a worker with no rows
            zeros = coefficients.double().new_zeros
            return zeros(n_starts), zeros(n_starts, size, self.feature_map.n_statistics(size))
        return totals

    def normalizer(self, of_z: Natural) -> Tensor:
        """What :meth:`e_step` adds up for a logit's normalizer, without the rest."""
        n_chains, size = of_z.eta.shape[:2]
        width = self.feature_map.n_statistics(size) - self.feature_map.n_features
        nothing = of_z.eta.new_zeros(n_chains, size, width)
        own = self.attempt(lambda: sum((own.normalizer(of_z).packed() for own in self), nothing))
        return self.workers.add_up(own)[0]

    @cached_property
    def log_base(self) -> float:
        """The sum of ``h(x)``."""
        batches = self._kept if self._all_kept else self._new_batches()
        of_batches = (float(own.log_base @ own.counts) for own in batches)
        return float(sum(self.workers.gather(sum(of_batches) if self.feature_map.has_base else 0)))

    def _shares(self, size: int) -> Iterator[Table]:
        return filter(len, map(self.workers.share, self.patterns.chunks(size * self.workers.count)))

    def rows_per_worker(self) -> list[int]:
        totals = np.zeros(self.workers.count)
        for table in self.patterns.chunks(self.chunk_size * self.workers.count):
            totals += [self.workers.share(table, r).frequency.sum() for r in range(len(totals))]
        return [int(total) for total in totals]

    def sample(self, size: int) -> "Dataset":
        """Itself if it is small, else a fixed sample that is weighted to stand for all rows."""
        if self.patterns.n_patterns <= 2 * size:
            return self
        sample = self.patterns.sample(size)
        weighted = sample.with_frequency(sample.frequency * self.patterns.n_rows / size)
        patterns = Patterns.held(weighted)
        return replace(self, patterns=patterns, row_weight=self.patterns.n_rows / size)

    def as_batch(self, size: int) -> Batch:
        """Every worker's items or, past ``size`` patterns, a sample. Each counts as a real row."""
        plain = self.feature_map.overall
        is_whole = [len(own) for own in self._kept] == [self.patterns.n_patterns]
        if self.patterns.n_patterns > size:
            rows = self.patterns.sample(size)
        elif is_whole and self.row_weight == 1 and plain is self.feature_map:
            return self._kept[0]
        else:
            rows = self.patterns.head(size)
            rows = rows.with_frequency(rows.frequency / self.row_weight)
        if plain is not self.feature_map:  # many rows may differ only in their covariates
            rows = distinct(rows.without_input(COVARIATES))[0]
        return Batch(plain, rows)

    def precision_for(self, n_scores: int) -> torch.dtype:
        """Single precision for a search with so many scores a row, but only where it pays."""
        work = self.n_cells * n_scores
        pays = any(n_scores >= least and work > needed for least, needed in thresholds.FLOAT32_FROM)
        suits = all(form.suits_float32 for form in self.feature_map.family_forms)
        return torch.float32 if pays and suits else torch.float64

    @property
    def for_search(self) -> "Dataset":
        """The rows on which starts are compared. They may have a feature map of their own."""
        return self._search_sample or self

    @cached_property
    def _search_sample(self) -> "Dataset | None":
        """None in place of itself, for a cycle would keep the batches alive after the fit."""
        whole = self.feature_map
        costly = sum(whole.n_tabulated.values()) > thresholds.MANY_TABULATED
        size = thresholds.TABULATED_SEARCH_ROWS if costly else thresholds.SEARCH_ROWS
        if any(family.correlates for family in whole.families):  # whose rows are far wider
            enough = thresholds.SEARCH_ROWS_PER_FEATURE * whole.n_features * self.max_components
            size = min(size, max(enough, thresholds.FEWEST_SEARCH_ROWS))
        sample = self.sample(size)
        if sample is not self and costly:  # its table holds only its own values
            sample.feature_map = FeatureMap(whole.membership, whole.families, sample.patterns)
        return None if sample is self else sample


def _e_step(
    batch: Batch,
    coefficients: Tensor,
    counts: Tensor | None,
    n_starts: int,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    """One batch's share, ``n_starts`` at a time. ``counts`` are [S, 1, N]."""
    if len(coefficients) <= n_starts:
        return batch.expectation(
            coefficients, batch.counts if counts is None else counts, generator
        )
    runs = (slice(first, first + n_starts) for first in range(0, len(coefficients), n_starts))
    parts = [
        _e_step(batch, coefficients[r], None if counts is None else counts[r], n_starts, generator)
        for r in runs
    ]
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
