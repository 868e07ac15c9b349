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

from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns, distinct
from mixzoo.data.table import Table, concatenate, gaps
from mixzoo.inference.ascent import ascend
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.dataset import Dataset
from mixzoo.inference.job import Job
from mixzoo.inference.objectives import Likelihood
from mixzoo.inference.result import Fit

MAX_ROWS = 1_000_000
_BATCH_NUMBERS = 2_000_000
_REPLICATE_TOLERANCE = 1e-3  # nats; far below what could move a p-value


def bootstrap_test(job: Job, null: Fit, larger: Fit, n_replicates: int, n_starts: int) -> float:
    """The p-value of the larger model's gain, against data drawn from the null model."""
    observed = larger.outcome.log_likelihood - null.outcome.log_likelihood
    rng = job.rng(3, null.n_components)
    per_replicate = n_starts * larger.n_components
    gains = []
    with job.bar(
        f"Bootstrap K={null.n_components} against {larger.n_components}", n_replicates
    ) as bar:
        for batch in _batches(_replicates(job, null, n_replicates, rng), per_replicate):
            data, weights = _shared(job, batch)
            best = [
                _refit(job, data, weights, fit.n_components, n_starts, rng)[0]
                for fit in (null, larger)
            ]
            gains += (best[1] - best[0]).clamp(min=0).tolist()
            bar.update(len(batch))
    return (sum(gain >= observed - _REPLICATE_TOLERANCE for gain in gains) + 1) / (n_replicates + 1)


def held_out_log_likelihood(job: Job, n_components: int, n_folds: int, n_starts: int) -> float:
    """The total over all rows, each scored by the fit that didn't see its fold."""
    table = _all_patterns(job)
    if job.patterns.n_rows < n_folds:
        raise InputError(f"{n_folds} folds need at least as many rows")
    pattern = np.arange(len(table)).repeat(table.frequency.astype(int))
    fold = job.rng(4).permutation(len(pattern)) % n_folds  # the same for every K
    counts = np.stack(
        [np.bincount(pattern[fold == f], minlength=len(table)) for f in range(n_folds)]
    )
    data = Dataset(job.data.layout, job.patterns)
    tests = torch.from_numpy(counts).to(job.device, torch.float64)  # [folds, N]
    total, rng = data.log_base, job.rng(5, n_components)
    for test in tests.split(max(1, _BATCH_NUMBERS // (len(table) * n_starts * n_components))):
        _, theta = _refit(job, data, tests.sum(0) - test, n_components, n_starts, rng)
        total += float(data.expect(data.layout.coefficients(theta), weights=test)[0].sum())
    return total


def _all_patterns(job: Job) -> Table:
    if job.patterns.n_rows > MAX_ROWS:
        raise InputError(f"the bootstrap and held-out folds are limited to {MAX_ROWS:,} rows")
    return job.patterns.head(MAX_ROWS)


def _replicates(job: Job, fit: Fit, count: int, rng: np.random.Generator) -> Iterator[Table]:
    """Data sets drawn from the fit, with the gaps of the real one."""
    table, scorer = _all_patterns(job), Scorer(fit)
    holes = np.hstack([gaps(block) for block in table.blocks])
    mask = torch.from_numpy(holes.repeat(table.frequency.astype(int), axis=0))
    for _ in range(count):
        values, _ = scorer.simulate(fit.n_rows, int(rng.integers(2**31)))
        yield distinct(fit.layout.table(values.masked_fill(mask, torch.nan)))[0]


def _batches(replicates: Iterator[Table], per_replicate: int) -> Iterator[list[Table]]:
    """Runs of replicates whose distinct rows are mostly the same."""
    union = next(replicates)
    batch = [union]
    for table in replicates:
        union = distinct(concatenate([union, table]))[0]
        large = len(union) * per_replicate * (len(batch) + 1) > _BATCH_NUMBERS
        if large or len(union) > 2 * len(table) + 200:
            yield batch
            batch, union = [], table
        batch.append(table)
    yield batch


def _shared(job: Job, batch: list[Table]) -> tuple[Dataset, Tensor]:
    """The distinct rows of all the replicates, and each replicate's frequencies [R, N]."""
    stacked = concatenate(batch)
    union, place = distinct(stacked)
    weights: NDArray[np.float64] = np.zeros((len(batch), len(union)))
    owner = np.arange(len(batch)).repeat([len(table) for table in batch])
    weights[owner, place] = stacked.frequency
    patterns = Patterns([union], memory=1 << 62)
    return Dataset(job.layout.for_rows(patterns), patterns), torch.from_numpy(weights).to(
        job.device
    )


@torch.inference_mode()
def _refit(
    job: Job,
    data: Dataset,
    weights: Tensor,
    n_components: int,
    n_starts: int,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """The best log-likelihood [R] and parameters [R, K, P] under each row of ``weights``."""
    n_starts = n_starts if n_components > 1 else 1
    starts = job.seeder.draw(n_starts, n_components, rng).repeat(len(weights), 1, 1)
    groups = torch.arange(len(weights), device=job.device).repeat_interleave(n_starts)
    rule = job.rule(final=False, screening=True)
    rule = replace(rule, tolerance=max(rule.tolerance or 0, _REPLICATE_TOLERANCE), record=False)
    objective = Likelihood(data, weights=weights[groups])
    ascent = ascend(objective, starts, rule, groups=groups, slot=job.checkpoint.slot())
    values, best = ascent.values.view(-1, n_starts).max(1)
    return values, ascent.points[best + n_starts * groups[::n_starts]]
