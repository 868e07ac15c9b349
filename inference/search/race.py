"""Run starts in waves that fit in memory, and keep the best."""

import math
from collections.abc import Callable

import torch

from mixzoo.data.errors import InputError
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import Ascent, Stopping, ascend
from mixzoo.inference.algorithms.base import Algorithm
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.search.labelling import order_by_priors
from mixzoo.inference.search.starts import Starts
from mixzoo.inference.search.stopping import same_optimum
from mixzoo.models.spaces import Parameters, stacked, unstacked


def search_precision(data: Dataset, n_scores: int) -> torch.dtype:
    """Single precision only where it pays. The winner always finishes in double."""
    work = data.for_search.n_cells * n_scores
    pays = any(n_scores >= least and work > needed for least, needed in thresholds.FLOAT32_FROM)
    suits = all(form.suits_float32 for form in data.feature_map.family_forms)
    return torch.float32 if pays and suits else torch.float64


class Race:
    """After :meth:`run`, ``winner`` is the ascent of the best start, which began at ``start``."""

    winner: Ascent
    start: Parameters

    def __init__(
        self,
        starts: Starts,
        algorithm_in: Callable[[torch.dtype], Algorithm],
        stopping: Stopping,
        monitor: Monitor,
    ) -> None:
        self.starts, self.stopping, self.monitor = starts, stopping, monitor
        size = starts.model.n_components
        prescribed = starts.given is not None or stopping.tolerance is None  # so follow it exactly
        dtype = search_precision(starts.data, starts.n_first * size)
        self.algorithm = algorithm_in(torch.float64 if prescribed else dtype)
        self.objectives: list[float] = []
        fitting = thresholds.WAVE_NUMBERS // (size * starts.data.feature_map.n_features)
        self._per_wave = max(1, min(thresholds.MOST_IN_WAVE, fitting))

    @property
    def best(self) -> float:
        return max(self.objectives, default=-math.inf)

    @property
    def margin(self) -> float:
        return same_optimum(self.starts.data.patterns, self.best)

    @property
    def n_best(self) -> int:
        least = self.best - self.margin
        return sum(objective >= least for objective in self.objectives)

    def run(self, label: str, relabel: bool = False) -> "Race":
        """With ``relabel``, the winner also tries the numbering that suits the priors best."""
        starts = self.starts
        with self.monitor.bar(label) as self._bar:
            self._run_up_to(starts.n_first)
            # Far outliers can lead every start to waste a component, while two clusters share one.
            most = starts.cap - thresholds.SPLITS
            while self.stopping.tolerance and len(self.objectives) <= most:
                if not (math.isfinite(self.best) and self._repair()):
                    break
            while self.n_best < thresholds.AUTO_REPEATS and len(self.objectives) < starts.cap:
                self._run_up_to(min(starts.cap, len(self.objectives) + starts.n_first))
            if relabel and math.isfinite(self.best):
                self._relabel()
        if not math.isfinite(self.best):
            raise InputError("no start reached a finite likelihood; check the priors and init")
        return self

    def estimate(self) -> Parameters:
        """The winner's parameters."""
        return unstacked(self.algorithm.estimate(self.winner.states))

    def _enter(self, parameters: Parameters) -> None:
        states, lead = self.algorithm.init(parameters), self.best
        slot, tick = self.monitor.checkpoint.slot(), lambda _: self._bar.update()
        ascent = ascend(self.algorithm, states, self.stopping, lead=lead, slot=slot, tick=tick)
        self.objectives += ascent.objectives.tolist()
        if self.best > lead:
            best = int(ascent.objectives.argmax())
            self.start = stacked(unstacked(states, best))
            self.winner = ascent._replace(
                objectives=ascent.objectives[best, None],
                states=stacked(unstacked(ascent.states, best)),
                converged=ascent.converged[best, None],
            )

    def _run_up_to(self, total: int) -> None:
        while len(self.objectives) < total:
            self._enter(self.starts.draw(min(self._per_wave, total - len(self.objectives))))

    def _relabel(self) -> None:
        """It is no new start: the starts that found the winner's clusters share in its gain."""
        model, estimate, least = self.starts.model, self.estimate(), self.best - self.margin
        self._enter(stacked(model.space.reorder(estimate, order_by_priors(model, estimate))))
        relabelled = self.objectives.pop()
        self.objectives = [max(own, relabelled) if own >= least else own for own in self.objectives]

    def _repair(self) -> bool:
        """Whether putting a wasted component to use found a better optimum."""
        better = self.best + self.margin
        repairs = self.starts.repair(self.estimate(), min(self._per_wave, thresholds.SPLITS))
        if repairs is not None:
            self._enter(repairs)
        return self.best >= better
