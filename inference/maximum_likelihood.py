"""A fit by EM: search among the starts, then take the winner to the top in double precision."""

from dataclasses import replace
from functools import partial

import torch

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import Ascent, ascend, joined
from mixzoo.inference.algorithms.em import EM
from mixzoo.inference.algorithms.leaps import leap_for
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.search.labelling import by_falling_share, order_by_priors, priors_differ
from mixzoo.inference.search.race import Race
from mixzoo.inference.search.ranking import are_lone
from mixzoo.inference.search.starts import Starts, padded
from mixzoo.inference.search.stopping import stopping_for
from mixzoo.inference.settings import Settings
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, n_components_of, stacked, unstacked


def fit_em(starts: Starts, settings: Settings, monitor: Monitor) -> Fit:
    model, data, label = starts.model, starts.data, f"EM K={starts.model.n_components}"
    searched = data.for_search if settings.n_steps is None else data
    coarse, fine = stopping_for(settings, data), stopping_for(settings, data, polish=True)
    with torch.inference_mode():  # a fifth faster on small data
        race = Race(starts, partial(EM, model, searched), coarse, monitor).run(label)
        # Steps on a sample are no part of the history of the whole data.
        earlier = race.winner.ascent if searched is data else None
        finished = earlier is not None and bool(earlier.converged)
        if earlier is not None:
            steps = fine.max_steps - len(earlier.history["objective"]) + 1
            if finished:  # so it is only scored in double precision, or seeks the last digits
                same = fine.tolerance == coarse.tolerance
                steps = min(steps, 0 if same else thresholds.POLISHING_STEPS)
            fine = replace(fine, max_steps=steps)
        with monitor.bar(label) as bar:
            slot = monitor.checkpoint.slot()
            em, tick = EM(model, data), lambda _: bar.update()
            leap = leap_for(em)
            best = race.winner.states
            best = starts.for_all_rows(best) if earlier is None and race.searches else best
            final = ascend(em, best, fine, slot=slot, tick=tick, leap=leap)
            # What looked converged may have been a plateau on the way to one row.
            if _n_lone(model, data, final) > race.winner.standing.n_lone and race.searches:
                once, slot = replace(fine, max_steps=0), monitor.checkpoint.slot()
                final = ascend(em, race.winner.states, once, slot=slot)
            if (start := _smaller_but_better(starts, settings, final)) is not None:
                earlier, finished = None, False
                fine, slot = stopping_for(settings, data, polish=True), monitor.checkpoint.slot()
                final = ascend(em, start, fine, slot=slot, leap=leap)

    history = joined(earlier.history, final.history) if earlier else final.history
    path = joined(earlier.path, final.path) if earlier else final.path
    parameters = unstacked(final.states)
    order = (order_by_priors if priors_differ(model) else by_falling_share)(model, parameters)
    return Fit(
        method="em",
        schema=starts.schema,
        model=model,
        parameters=model.space.reorder(parameters, order),
        log_likelihood=float(history["log_likelihood"][-1]),
        n_rows=data.patterns.n_rows,
        converged=finished or bool(final.converged[0]),
        n_starts=len(race.objectives),
        n_best=race.n_best,
        records={"log_likelihood": history["log_likelihood"], "q": history["q"]},
        path=model.space.reorder(path, order),
        sizes=tuple((model.shares(parameters)[order] * data.patterns.n_rows).tolist()),
        device=str(model.device),
        patterns=data.patterns,
    )


def _n_lone(model: MixtureModel, data: Dataset, final: Ascent) -> int:
    return int(are_lone(model, model.shares(final.states) * data.patterns.n_rows).sum())


def _smaller_but_better(starts: Starts, settings: Settings, final: Ascent) -> Parameters | None:
    """If a related fit with fewer components did better, a start that is just as good.

    It is that fit with twins of its largest component, so the likelihood never falls as K rises.
    """
    model, data = starts.model, starts.data
    for own in starts.related if settings.n_steps is None else ():
        if (n_twins := model.n_components - n_components_of(own)) <= 0:
            continue
        own = model.completed(own)
        before = data.e_step(data.feature_map.coefficients(stacked(own))).log_likelihood
        if before > final.history["log_likelihood"][-1]:
            order = by_falling_share(model, own)
            shares = model.shares(own)[torch.cat([order, order[:1].expand(n_twins)])]
            shares[0] = shares[len(order) :] = shares[0] / (n_twins + 1)
            return stacked(padded(model, own, order, shares))
    return None
