"""Find the best of many random starts."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.inference.ascent import Rule, ascend
from mixzoo.inference.initial import given_for, with_given
from mixzoo.inference.job import MANY_PATTERNS, Job
from mixzoo.inference.objectives import Evidence, Likelihood

AUTO_REPEATS = 3  # "auto" adds starts until the best optimum was found this often
_WAVE_NUMBERS = 250_000  # the same on every device, so that a run can resume on another
_SPLITS, _MOST_TO_REPAIR = 8, 32


@dataclass(frozen=True)
class Winner:
    start: Tensor  # [1, K, P]
    point: Tensor  # [1, K, P]
    value: float
    converged: bool
    trail: dict[str, Tensor]
    n_starts: int = 1
    n_best: int = 1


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
    if job.patterns.n_patterns > MANY_PATTERNS:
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
    first, cap = n_starts_wanted(job, n_components)
    per_wave = max(1, min(1024, _WAVE_NUMBERS // (n_components * job.data.layout.n_features)))
    # A prescribed run is followed exactly.
    given = given_for(job, n_components) is not None or rule.tolerance is None
    objective = objective_in(torch.float64 if given else job.search_precision(first * n_components))
    with job.bar(label) as bar:
        race, waves = _Race(job, objective, rule, bar.update), itertools.count()

        def run_up_to(total: int) -> None:
            while len(race.values) < total:
                n_starts = min(per_wave, total - len(race.values))
                race.run(draw_starts(job, n_components, n_starts, next(waves)))

        run_up_to(first)
        # Far outliers can lead every start to waste a component, while two clusters share one.
        while race.leader and rule.tolerance and len(race.values) + _SPLITS <= cap:
            theta, before = objective.estimate(race.leader.point)[0], race.leader.value
            if (spare := _spare_component(job, theta)) is None:
                break
            rng = job.rng(6, n_components, next(waves))
            race.run(job.seeder.split(theta, spare, min(per_wave, _SPLITS), rng))
            if race.leader.value < before + same_optimum(job, before):
                break
        while race.n_best < AUTO_REPEATS and len(race.values) < cap:
            run_up_to(min(cap, len(race.values) + first))
    if race.leader is None:
        raise InputError("no start reached a finite likelihood; check the priors and init")
    return replace(race.leader, n_starts=len(race.values), n_best=race.n_best)


@dataclass
class _Race:
    job: Job
    objective: Likelihood | Evidence
    rule: Rule
    tick: Callable[[], object]
    values: list[float] = field(default_factory=list)
    leader: Winner | None = None

    def run(self, theta: Tensor) -> None:
        starts, lead = self.objective.begin(theta), max(self.values, default=-math.inf)
        slot = self.job.checkpoint.slot()
        ascent = ascend(
            self.objective, starts, self.rule, lead=lead, slot=slot, tick=lambda _: self.tick()
        )
        self.values += ascent.values.tolist()
        if max(self.values) > lead:
            best = int(ascent.values.argmax())
            ends = starts[best, None], ascent.points[best, None]
            self.leader = Winner(
                *ends, max(self.values), bool(ascent.converged[best]), ascent.trail
            )

    @property
    def n_best(self) -> int:
        best = max(self.values)
        return sum(value >= best - same_optimum(self.job, best) for value in self.values)


def _spare_component(job: Job, theta: Tensor) -> int | None:
    """A component that the likelihood can do without, if there is one."""
    if len(theta) > _MOST_TO_REPAIR:
        return None
    points = theta.repeat(len(theta) + 1, 1, 1)  # the last keeps every component
    coefficients = job.data.layout.coefficients(points)
    coefficients[:-1, :, 0].diagonal().fill_(-1e100)
    points = job.data.layout.maximize(job.search_data.expect(coefficients)[1], points)
    values = job.search_data.expect(job.data.layout.coefficients(points))[0]
    spare = int(values[:-1].argmax())
    worth = job.layout.n_parameters(2) - job.layout.n_parameters(1)  # a nat for each parameter
    return spare if values[spare] > values[-1] - worth else None
