"""Run waves of random starts, improve each wave's best by growing and merging, and keep one."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import torch

from mixzoo.data.errors import InputError
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import Ascent, Stopping, ascend
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.algorithms.leaps import leap_for
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.search.labelling import order_by_priors
from mixzoo.inference.search.ranking import Standing, is_better, place_of_best, standings
from mixzoo.inference.search.starts import Starts
from mixzoo.inference.search.stopping import same_optimum
from mixzoo.models.spaces import Parameters, stacked, unstacked


class Entry(NamedTuple):
    """Where one start led."""

    ascent: Ascent
    standing: Standing

    @property
    def objective(self) -> float:
        return self.standing.objective

    @property
    def states(self) -> Parameters:
        return self.ascent.states


class Race:
    """After :meth:`run`, ``winner`` is the best entry, and ``objectives`` has each start's end.

    A start that was improved counts once, at the end of its improvements.
    """

    winner: Entry

    def __init__(
        self,
        starts: Starts,
        algorithm_in: Callable[[torch.dtype], EM | CAVI],
        stopping: Stopping,
        monitor: Monitor,
    ) -> None:
        self.starts, self.stopping, self.monitor = starts, stopping, monitor
        size, self._sample = starts.model.n_components, starts.data.for_search
        prescribed = starts.given is not None or stopping.tolerance is None  # so follow it exactly
        dtype = self._sample.precision_for(starts.wave_size * size)
        self._dtype = torch.float64 if prescribed else dtype
        self.algorithm, self.searches = algorithm_in(self._dtype), not prescribed
        self._leap = leap_for(self.algorithm)
        self.objectives: list[float] = []
        fitting = thresholds.BATCH_NUMBERS // (size * starts.data.feature_map.n_statistics(size))
        self._per_batch = max(1, min(thresholds.MOST_IN_BATCH, fitting))

    @property
    def margin(self) -> float:
        starts = self.starts
        return same_optimum(starts.data, starts.model.n_parameters, self.winner.objective)

    @property
    def n_best(self) -> int:
        best, margin = self.winner.objective, self.margin
        return sum(abs(objective - best) <= margin for objective in self.objectives)

    def run(self, label: str, relabel: bool = False) -> "Race":
        """With ``relabel``, the winner also tries the numbering that suits the priors best."""
        with self.monitor.bar(label) as self._bar:
            if self.starts.only_related:
                self._follow()
            else:
                self._search()
            if relabel:
                self._relabel()
        return self

    def _follow(self) -> None:
        starts = map(self.starts.inherited, self.starts.related)
        entries = (self._thinned(self._enter(start, None)[0]) for start in starts)
        self.winner = reduce(self._better, entries)
        self.objectives = [self.winner.objective]

    def _search(self) -> None:
        self.winner = self._wave()
        if not math.isfinite(self.winner.objective):
            raise InputError("no start reached a finite likelihood; check the priors and init")
        rivals = self._inherit() if self.searches else []
        follows_em = self.starts.can_thin and self.starts.same_size is not None
        if rivals and follows_em and self._alike(rivals[0], self.winner):
            # A random start has come to where EM's whole search did.
            self.winner = self._thinned(self.winner)
        elif self.searches and self._needs_growth():
            self.winner = self._improved(self.winner)
        for _ in range(1, self.starts.n_waves):
            if self.n_best < self.starts.n_repeats:
                self._challenge(rivals.pop() if rivals else self._wave())
            elif self._is_close_run():
                holder, self.winner = self.winner, self._better(self.winner, self._wave())
                if self.winner is not holder and self.searches:
                    self.winner = self._improved(self.winner)

    def _wave(self) -> Entry:
        best, size = None, self.starts.wave_size
        for first in range(0, size, self._per_batch):
            drawn = self.starts.draw(min(self._per_batch, size - first))
            entry, objectives = self._enter(
                self.starts.ahead(drawn) if self.searches else drawn, best
            )
            self.objectives += objectives
            best = entry if best is None else self._better(best, entry)
        assert best is not None
        return best

    def _challenge(self, head: Entry) -> None:
        """Let the best of a later wave try for the winner's place, alone and crossed with it."""
        holder, grows = self.winner, self.searches and math.isfinite(head.objective)
        head = self._improved(head, rival=holder) if grows else head
        self.winner = self._better(holder, head)
        if not grows or self._alike(head, holder):
            return
        parents = self._estimate(holder), self._estimate(head)
        child = self._enter(self.starts.crossed(*parents), self.winner)[0]
        self.winner = self._succeeded(self.winner, child)
        if self.starts.have_same_clusters(*parents):  # so they differ only in a few rows
            self._count_as_winner(holder, head)

    def _inherit(self) -> list[Entry]:
        """Enter the starts that related fits give. The losers can stand in for further waves."""
        losers = []
        for parameters in self.starts.related:
            holder, (entry, _) = self.winner, self._enter(self.starts.inherited(parameters), None)
            if self.starts.is_auto:
                self.objectives.append(entry.objective)
                self.winner = self._better(holder, entry)
                losers.append(entry if self.winner is holder else holder)
            else:  # the user has said how many starts there are
                self.winner = self._succeeded(holder, entry)
        return losers

    def _is_close_run(self) -> bool:
        """Optima this near differ in a few rows. Only more random starts find the best of them."""
        gaps = (self.winner.objective - own for own in self.objectives)
        is_near = any(self.margin < gap < thresholds.NEAR_OPTIMUM for gap in gaps)
        return is_near and len(self.objectives) < thresholds.STARTS_IF_NEAR

    def _needs_growth(self) -> bool:
        """It doesn't if many starts agree on an optimum that needs every one of its components."""
        starts = self.starts
        if self.winner.standing.n_lone and starts.model.n_components > 1:
            return True
        least = thresholds.PLAIN_REPEATS_IF_AUTO if starts.is_auto else thresholds.PLAIN_REPEATS
        # Optima that differ in a few rows have the same clusters, and growth is for missing ones.
        best = self.winner.objective
        margin = max(self.margin, thresholds.SAME_SHARE_IF_MANY * abs(best) * (not starts.is_auto))
        n_alike = sum(best - own <= margin for own in self.objectives)
        agreed = n_alike >= max(least, thresholds.PLAIN_SHARE * len(self.objectives))
        return starts.can_grow and (not agreed or starts.has_spare(self._estimate(self.winner)))

    def _improved(self, head: Entry, rival: Entry | None = None) -> Entry:
        """Regrow it until that keeps failing, or until it has come to the rival's optimum."""
        n_returns = n_failures = 0
        for _ in range(thresholds.MOST_ROUNDS):
            if n_returns == thresholds.MOST_RETURNS or n_failures == thresholds.MOST_FAILURES:
                break
            if not math.isfinite(head.objective) or (rival and self._alike(head, rival)):
                break
            entry, _ = self._enter(self.starts.regrown(self._estimate(head)), head)
            returned, before = self._alike(entry, head), head
            head = self._succeeded(head, entry)
            if returned or head is before:
                n_returns, n_failures = n_returns + returned, n_failures + 1
            else:
                n_returns = n_failures = 0
        return self._thinned(head)

    def _thinned(self, head: Entry) -> Entry:
        """With components emptied, for as long as that gains or does away with a lone row."""
        while self.starts.can_thin or head.standing.n_lone:
            if (start := self.starts.thinned(self._estimate(head))) is None:
                break
            head, before = self._succeeded(head, self._enter(start, head)[0]), head
            if head is before:
                break
        return head

    def _relabel(self) -> None:
        """It is no new start: the starts that found the winner's clusters share in its gain."""
        model, before = self.starts.model, self.winner
        estimate = self._estimate(before)
        start = stacked(model.space.reorder(estimate, order_by_priors(model, estimate)))
        self.winner = self._better(before, self._enter(start, before)[0])
        self._count_as_winner(before)

    def _count_as_winner(self, *entries: Entry) -> None:
        """Count the starts that ended where these did among those that found the best."""
        self.objectives = [
            self.winner.objective
            if any(abs(own - entry.objective) <= self.margin for entry in entries)
            else own
            for own in self.objectives
        ]

    def _enter(self, parameters: Parameters, leader: Entry | None) -> tuple[Entry, list[float]]:
        """The best of these starts, and the objectives of all."""
        states = self.algorithm.init(parameters)
        # A flawed leader may be beaten by a lower objective.
        lead = leader.objective if leader and leader.standing.is_sound else -math.inf
        ascent = self._ascend(states, lead)
        ends = standings(ascent, self.algorithm, self.starts.model, self._sample, self._dtype)
        best = place_of_best(ends)
        objectives = [end.objective for end in ends]
        if objectives[best] < max(objectives):
            # It was not the leader, so it may have been dropped, and its path was not kept.
            entry, (objectives[best],) = self._enter(stacked(unstacked(parameters, best)), None)
            return entry, objectives
        own = ascent._replace(
            objectives=ascent.objectives[best, None],
            states=stacked(unstacked(ascent.states, best)),
            converged=ascent.converged[best, None],
        )
        return Entry(own, ends[best]), objectives

    def _ascend(self, states: Parameters, lead: float) -> Ascent:
        slot, tick = self.monitor.checkpoint.slot(), lambda _: self._bar.update()
        return ascend(
            self.algorithm, states, self.stopping, lead=lead, slot=slot, tick=tick, leap=self._leap
        )

    def _estimate(self, entry: Entry) -> Parameters:
        return unstacked(self.algorithm.estimate(entry.states))

    def _alike(self, one: Entry, other: Entry) -> bool:
        return abs(one.objective - other.objective) <= self.margin

    def _better(self, holder: Entry, challenger: Entry) -> Entry:
        least = self.stopping.tolerance or 0.0  # a smaller gain is only a later stop
        return challenger if is_better(challenger.standing, holder.standing, least) else holder

    def _succeeded(self, head: Entry, entry: Entry) -> Entry:
        """The better of a start and what was made from it, which then stands in its place."""
        better = self._better(head, entry)
        if head.objective in self.objectives:
            self.objectives[self.objectives.index(head.objective)] = better.objective
        return better
