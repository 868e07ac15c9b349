"""Many refits at once: the bootstrap likelihood-ratio test, and held-out likelihood.

Replicates that share their distinct rows differ only in frequencies, so they and all their starts
are one batch on the kernel.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.data.blocks import dense, is_missing
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns, distinct
from mixzoo.data.table import Table, concatenate
from mixzoo.inference.algorithms.ascent import ascend
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.assignment import simulate
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import Stream, random_stream
from mixzoo.inference.result import Fit
from mixzoo.inference.search.starts import seeder_for
from mixzoo.inference.search.stopping import until_converged
from mixzoo.inference.settings import Settings
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


class Resampler:
    """Refits of one data set's replicates or folds, each from ``n_starts`` starts."""

    def __init__(self, data: Dataset, settings: Settings, n_starts: int, monitor: Monitor) -> None:
        if data.patterns.n_rows > (most := thresholds.MOST_RESAMPLED_ROWS):
            raise InputError(f"the bootstrap and held-out folds are limited to {most:,} rows")
        self.data, self.seed, self.n_starts, self.monitor = data, settings.seed, n_starts, monitor
        self.table, stopping = data.patterns.head(most), until_converged(settings, data)
        tolerance = max(stopping.tolerance or 0, thresholds.REFIT_TOLERANCE)
        self.stopping = replace(stopping, tolerance=tolerance, record=False)
        self._seeder = seeder_for(data, self.seed)

    def bootstrap_p(self, null: Fit, larger: Fit, n_replicates: int) -> float:
        """The p-value of the larger model's gain, against data drawn from the null model."""
        observed = larger.log_likelihood - null.log_likelihood
        rng, gains = random_stream(self.seed, Stream.BOOTSTRAP, null.n_components), []
        models = [fit.model.to(self.data.feature_map.device) for fit in (null, larger)]
        label = f"Bootstrap K={null.n_components} against {larger.n_components}"
        with self.monitor.bar(label, n_replicates) as bar:
            replicates = self.replicates(null, n_replicates, rng)
            for tables in _batches(replicates, self.n_starts * larger.n_components):
                data, counts = shared_rows(models[0], tables)
                fewer, more = (self.refit(model, data, counts, rng)[0] for model in models)
                gains += (more - fewer).clamp(min=0).tolist()
                bar.update(len(tables))
        n_as_large = sum(gain >= observed - thresholds.REFIT_TOLERANCE for gain in gains)
        return (n_as_large + 1) / (n_replicates + 1)

    def held_out_log_likelihood(self, model: MixtureModel, n_folds: int) -> float:
        """The total over all rows, each scored by the fit that didn't see its fold."""
        if self.data.patterns.n_rows < n_folds:
            raise InputError(f"{n_folds} folds need at least as many rows")
        size = len(self.table)
        pattern = np.arange(size).repeat(self.table.frequency.astype(int))
        fold = random_stream(self.seed, Stream.FOLDS).permutation(len(pattern)) % n_folds
        counts = np.stack([np.bincount(pattern[fold == f], minlength=size) for f in range(n_folds)])
        data = Dataset(self.data.feature_map, self.data.patterns)  # every worker takes all rows
        tests = torch.from_numpy(counts).to(model.device, torch.float64)  # [folds, N]
        total, rng = data.log_base, random_stream(self.seed, Stream.FOLD_STARTS, model.n_components)
        n_scores = size * self.n_starts * model.n_components
        for test in tests.split(max(1, thresholds.REFIT_NUMBERS // n_scores)):
            _, parameters = self.refit(model, data, tests.sum(0) - test, rng)
            coefficients = data.feature_map.coefficients(parameters)
            total += float(data.e_step(coefficients, counts=test).log_likelihood.sum())
        return total

    def replicates(self, fit: Fit, count: int, rng: np.random.Generator) -> Iterator[Table]:
        """Data sets drawn from the fit, with the gaps, covariates and exposures of the real one."""
        rows = self.table[np.arange(len(self.table)).repeat(self.table.frequency.astype(int))]
        mask = torch.from_numpy(np.hstack([is_missing(dense(block)) for block in rows.blocks]))
        for _ in range(count):
            values, _ = simulate(fit, fit.n_rows, int(rng.integers(2**31)), rows)
            drawn = fit.model.table(values.masked_fill(mask, torch.nan))
            yield distinct(replace(rows, blocks=drawn.blocks, frequency=drawn.frequency))[0]

    @torch.inference_mode()
    def refit(
        self, model: MixtureModel, data: Dataset, counts: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Parameters]:
        """The best log-likelihood [R] and its parameters, under each row of ``counts`` [R, N]."""
        n_starts = self.n_starts if model.n_components > 1 else 1
        drawn = self._seeder.draw(n_starts, model.n_components, rng)
        starts = {name: torch.cat([value] * len(counts)) for name, value in drawn.items()}
        groups = torch.arange(len(counts), device=model.device).repeat_interleave(n_starts)
        algorithm, slot = EM(model, data, counts=counts[groups]), self.monitor.checkpoint.slot()
        ascent = ascend(algorithm, starts, self.stopping, groups=groups, slot=slot)
        values, best = ascent.objectives.view(-1, n_starts).max(1)
        winners = best + n_starts * groups[::n_starts]
        return values, {name: value[winners] for name, value in ascent.states.items()}


def _batches(replicates: Iterator[Table], per_replicate: int) -> Iterator[list[Table]]:
    """Runs of replicates whose distinct rows are mostly the same."""
    union = next(replicates)
    batch = [union]
    for table in replicates:
        union = distinct(concatenate([union, table]))[0]
        large = len(union) * per_replicate * (len(batch) + 1) > thresholds.REFIT_NUMBERS
        if large or len(union) > 2 * len(table) + thresholds.SHARED_ROWS_SLACK:
            yield batch
            batch, union = [], table
        batch.append(table)
    yield batch


def shared_rows(model: MixtureModel, tables: list[Table]) -> tuple[Dataset, Tensor]:
    """The distinct rows of all the replicates, and each replicate's counts [R, N]."""
    everything = concatenate(tables)
    union, place = distinct(everything)
    counts: NDArray[np.float64] = np.zeros((len(tables), len(union)))
    owner = np.arange(len(tables)).repeat([len(table) for table in tables])
    counts[owner, place] = everything.frequency
    patterns = Patterns.held(union)
    return Dataset(model.feature_map(patterns), patterns), torch.from_numpy(counts).to(model.device)
