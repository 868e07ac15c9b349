"""Find the best of many random starts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.inference.ascent import Rule, ascend
from mixzoo.inference.initial import given_for, with_given
from mixzoo.inference.job import Job
from mixzoo.inference.objectives import Evidence, Likelihood

AUTO_REPEATS = 3  # "auto" adds starts until the best optimum was found this often


@dataclass(frozen=True)
class Winner:
    start: Tensor  # [1, K, P]
    point: Tensor  # [1, K, P]
    value: float
    converged: bool
    trail: dict[str, Tensor]
    n_starts: int
    n_best: int


def auto_starts(job: Job, n_components: int) -> tuple[int, int]:
    """How many starts "auto" begins with, and its cap. Small problems get more."""
    work = (job.search_data.n_cells + 20 * job.search_data.patterns.n_patterns) * n_components
    return (48, 192) if work < 100_000 else (20, 100) if work < 5_000_000 else (10, 30)


def n_starts_wanted(job: Job, n_components: int) -> tuple[int, int]:
    if job.settings.n_init != "auto":
        return job.settings.n_init, job.settings.n_init
    if n_components == 1 or given_for(job, n_components):
        return 1, 1
    return auto_starts(job, n_components)


def draw_starts(job: Job, n_components: int, n_starts: int, wave: int = 0) -> Tensor:
    theta = job.seeder.draw(n_starts, n_components, job.rng(1, n_components, wave))
    given = given_for(job, n_components)
    return with_given(job, theta, given) if given else theta


def same_optimum(job: Job, best: float) -> float:
    """Values this close to the best count as the same optimum.

    Large data has many optima that differ in a few rows, and those count as one.
    """
    if job.patterns.n_patterns > 10_000:
        return 1e-5 * abs(best)
    return max(0.01, 2e-5 * job.patterns.n_patterns, 1e-6 * job.patterns.n_rows)


def search(
    job: Job,
    n_components: int,
    objective_in: Callable[[torch.dtype], Likelihood | Evidence],
    rule: Rule,
    label: str,
) -> Winner:
    """Run the starts in batches that fit in memory, and keep the best."""
    wanted, cap = n_starts_wanted(job, n_components)
    first = wanted
    size = n_components * job.data.layout.n_features
    per_wave = max(1, min(1024, (200_000 if job.device.type == "cpu" else 1_000_000) // size))
    given = given_for(job, n_components) is not None
    objective = objective_in(
        torch.float64 if given else job.search_precision(wanted * n_components)
    )
    values: list[float] = []
    best, wave = -math.inf, 0
    with job.bar(label) as bar:
        while len(values) < wanted:
            n_starts = min(per_wave, wanted - len(values))
            starts = objective.begin(draw_starts(job, n_components, n_starts, wave))
            ascent = ascend(
                objective,
                starts,
                rule,
                lead=best,
                slot=job.checkpoint.slot(),
                tick=lambda _: bar.update(),
            )
            values += ascent.values.tolist()
            if max(values) > best:
                best, place, leader, leader_starts = (
                    max(values),
                    ascent.values.argmax(),
                    ascent,
                    starts,
                )
            margin = same_optimum(job, best)
            n_best = sum(value >= best - margin for value in values)
            if len(values) == wanted and n_best < AUTO_REPEATS:
                wanted = min(cap, wanted + first)
            wave += 1
    if best == -math.inf:
        raise InputError("no start reached a finite likelihood; check the priors and init")
    start, point = leader_starts[place][None], leader.points[place][None]
    converged = bool(leader.converged[place])
    return Winner(start, point, best, converged, leader.trail, len(values), n_best)
