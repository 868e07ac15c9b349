"""A fit by SVI: CAVI screens the starts, and Pyro's loop fits the winner."""

import math
from functools import partial

import torch
from pyro.infer import SVI
from torch import Tensor
from torch.nn.functional import normalize

from mixzoo.data.errors import InputError
from mixzoo.guides.mean_field import MeanField
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.ascent import MOVE, Ascent, Stopping, ascend, joined
from mixzoo.inference.algorithms.cavi import CAVI
from mixzoo.inference.algorithms.elbo import ChunkedELBO
from mixzoo.inference.algorithms.leaps import leap_for
from mixzoo.inference.algorithms.noisy import NoisyLoop
from mixzoo.inference.algorithms.optimizers import (
    GRADIENT_NORM,
    Adam,
    NaturalGradient,
    read_store,
    write_store,
)
from mixzoo.inference.algorithms.svi import PyroSVI
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.minibatches import minibatch_size, rows_of_steps
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.inference.search.labelling import by_falling_share, priors_differ
from mixzoo.inference.search.race import Race
from mixzoo.inference.search.ranking import are_lone
from mixzoo.inference.search.starts import Starts
from mixzoo.inference.search.stopping import for_screening, stopping_for
from mixzoo.inference.settings import Settings
from mixzoo.models.batch import Batch
from mixzoo.models.membership.base import SHARES
from mixzoo.models.part import normalized
from mixzoo.models.spaces import Parameters, stacked, unstacked


def fit_svi(starts: Starts, settings: Settings, monitor: Monitor) -> Fit:
    if settings.guide_start == "prior" and settings.optimizer != "adam":
        raise InputError("guide_start: prior needs optimizer: adam, whose noise parts the clusters")
    if settings.optimizer == "natural" and (settings.learning_rate or 1) > 1:
        raise InputError("a natural-gradient learning_rate is a share of a whole step: at most 1")
    model, data = starts.model, starts.data
    whole_steps = settings.optimizer == "natural" and (settings.learning_rate or 1) == 1
    noisy = not whole_steps or minibatch_size(settings, data.patterns) is not None
    relabel = priors_differ(model) and not starts.given
    with isolated(settings.seed, model.device):
        mean_field = MeanField(model, data.feature_map)
        screen = partial(CAVI, MeanField(model, data.for_search.feature_map), data.for_search)
        loop = _run_noisy_svi if noisy else _run_svi
        run_svi = partial(loop, mean_field, data, settings, monitor)
        if settings.guide_start == "prior":
            shape = 1, model.n_components, data.feature_map.n_statistics(model.n_components)
            no_data = torch.full(shape, 1e-300, dtype=torch.float64, device=model.device)
            return _fit(mean_field, starts, run_svi(mean_field.update(no_data)))
        # Steps without a closed form are too slow to repeat a search that EM has just made.
        only = starts.same_size if starts.is_auto and screen().has_inner_steps else None
        prescribed = starts.given is not None or settings.n_steps is not None
        unscreened = prescribed or noisy or data.n_cells <= thresholds.PYRO_ALONE_CELLS
        if (only or (starts.wave_size == 1 and unscreened)) and not relabel:
            fit = _fit(mean_field, starts, run_svi(screen().init(only or starts.draw(1))))
            if prescribed or not are_lone(model, torch.tensor(fit.sizes, device="cpu")).any():
                return fit
        race = Race(starts, screen, for_screening(settings, data), monitor)
        race.run(f"SVI K={model.n_components}, screening starts", relabel)
        winner = race.winner.ascent
        if noisy or settings.n_steps is not None:  # whose history holds only their own steps
            return _fit(mean_field, starts, run_svi(winner.states), race)
        if data.for_search is not data:
            winner = _on_all_rows(CAVI(mean_field, data), winner.states, race.stopping, monitor)
        return _fit(
            mean_field, starts, _finished(winner, mean_field, data, settings, monitor), race
        )


def _on_all_rows(cavi: CAVI, start: Parameters, stopping: Stopping, monitor: Monitor) -> Ascent:
    with monitor.bar(f"SVI K={cavi.model.n_components}, all rows") as bar:
        slot = monitor.checkpoint.slot()
        return ascend(cavi, start, stopping, slot=slot, tick=lambda _: bar.update())


def _finished(
    screened: Ascent, mean_field: MeanField, data: Dataset, settings: Settings, monitor: Monitor
) -> Ascent:
    """The whole ascent: the winner's steps in the screening, and then Pyro's to the top."""
    elbos, space = screened.history["objective"], mean_field.space
    steps_left = settings.model_copy(update={"max_steps": settings.max_steps - len(elbos) + 1})
    gain = float(elbos[-1] - elbos[-4]) if len(elbos) > 3 else None
    final = _run_svi(mean_field, data, steps_left, monitor, screened.states, gain)
    # A whole natural-gradient step is the natural gradient itself.
    moves = space.first(thresholds.MOST_RECORDED).unflatten(screened.history[MOVE])
    norms = {name: own.reshape(len(elbos), -1).norm(dim=1) for name, own in moves.items()}
    unknown = torch.full_like(elbos, math.nan)
    earlier = {"objective": elbos, "loss": -elbos}
    earlier |= {GRADIENT_NORM + name: norms.get(name, unknown) for name in space.shapes}
    history, path = joined(earlier, final.history), joined(screened.path, final.path)
    return final._replace(history=history, path=path)


def _run_svi(
    mean_field: MeanField,
    data: Dataset,
    settings: Settings,
    monitor: Monitor,
    start: Parameters,
    gain: float | None = None,
) -> Ascent:
    stopping = stopping_for(settings, data)  # no one quotes a variational fit to its last digit
    with monitor.bar(f"SVI K={mean_field.model.n_components}", settings.n_steps, delay=0) as bar:

        def tick(elbo: Tensor) -> None:
            if not bar.disable:  # reading it waits for a GPU
                bar.set_postfix_str(f"ELBO {float(elbo[0]):,.2f}", refresh=False)
            bar.update()

        algorithm = PyroSVI(mean_field, data, settings.seed)
        # Looking ahead would take plain steps, and here all of those are Pyro's.
        slot = monitor.checkpoint.slot()
        leap = leap_for(algorithm) if algorithm.has_inner_steps else None
        return ascend(algorithm, start, stopping, slot=slot, tick=tick, leap=leap, gain=gain)


def _run_noisy_svi(
    mean_field: MeanField, data: Dataset, settings: Settings, monitor: Monitor, start: Parameters
) -> Ascent:
    model, space, size = mean_field.model, mean_field.space, minibatch_size(settings, data.patterns)
    natural, rate = settings.optimizer == "natural", settings.learning_rate
    elbo = ChunkedELBO(mean_field, data, natural)
    optimizer = NaturalGradient(elbo, rate or 1.0) if natural else Adam(rate, settings.betas)
    on_sample = CAVI(mean_field, data.sample(thresholds.JUDGED_ROWS))
    recorded = space.first(thresholds.MOST_RECORDED).shapes

    def judge() -> tuple[float, dict[str, Tensor]]:
        state = read_store(space.shapes)
        return float(on_sample.step(stacked(state)).objective), {n: state[n] for n in recorded}

    write_store(unstacked(start), space)
    svi = SVI(model, MixtureGuide(model), optimizer, elbo)
    loop = NoisyLoop(
        svi, optimizer, rows_of_steps(data, size, settings.seed), judge, settings.seed, model.device
    )
    tolerance = None if settings.tol is None else settings.tol * data.patterns.n_rows
    more_halvings = max(0, round(math.log2(thresholds.QUIET_BATCH / size))) if size else 0
    with monitor.bar(f"SVI K={model.n_components}", settings.n_steps, delay=0) as bar:
        slot = monitor.checkpoint.slot()
        ended = loop.run(settings.n_steps, settings.max_steps, tolerance, more_halvings, slot, bar)

    state: Parameters = stacked(data.workers.agreed(read_store(space.shapes)))
    if size and natural and settings.n_steps is None:
        # The minibatches' noise is many times the posterior's SD, so a few steps take every row.
        state = _on_all_rows(
            CAVI(mean_field, data), state, stopping_for(settings, data), monitor
        ).states
    history, steps = ended.history(model.device), [own.step for own in ended.judgements]
    states = [*(own.parameters for own in ended.judgements[:-1]), unstacked(state)]
    path = {name: torch.stack([own[name] for own in states]) for name in recorded}
    converged = torch.tensor([ended.converged], device=model.device)
    return Ascent(history["objective"][-1:], state, converged, history, path, steps)


def _mean_shares(data: Dataset, coefficients: Tensor, last: Tensor) -> Tensor:
    """[steps, K], which a logit's guide doesn't hold. They are averaged over a sample of rows."""
    rows = Batch(data.feature_map, data.patterns.sample(thresholds.SHARE_ROWS))
    assert rows.covariates is not None
    covariates = rows.covariates.values
    sizes = torch.cat(
        [(own @ covariates).softmax(1) @ rows.counts for own in coefficients.split(64)]
    )
    return normalize(sizes * last / sizes[-1].clamp(min=1e-300), p=1, dim=1)


def _fit(mean_field: MeanField, starts: Starts, final: Ascent, race: Race | None = None) -> Fit:
    if not math.isfinite(final.objectives[0]):
        raise InputError("SVI diverged; lower the learning_rate, or check the priors and init")
    model, data = starts.model, starts.data
    posterior: Parameters = unstacked(final.states)
    parameters = model.project(mean_field.estimate(posterior))
    # One pass over the rows gives both the log-likelihood and the exact ELBO.
    coefficients = [data.feature_map.coefficients(parameters), mean_field.coefficients(posterior)]
    (log_likelihood, expected), statistics = data.e_step(torch.stack(coefficients))
    sizes = data.feature_map.by_part(statistics[1])[0].sums[:, 0]
    elbo = expected - mean_field.divergence(posterior)
    records, path = dict(final.history), mean_field.estimate(final.path)
    if model.membership.keeps_shares:
        parameters = {**parameters, SHARES: normalized(sizes)}
    if model.logit:
        path = {**path, SHARES: _mean_shares(data, path["coefficients"], parameters[SHARES])}
    elbos = torch.cat([records.pop("objective")[:-1], elbo[None]])
    if not priors_differ(model):  # else each component keeps its prior's number
        order = by_falling_share(model, parameters)
        parameters, path = (model.space.reorder(own, order) for own in (parameters, path))
        posterior, sizes = mean_field.reorder(posterior, order, statistics[1]), sizes[order]
    return Fit(
        method="svi",
        schema=starts.schema,
        model=model,
        parameters=parameters,
        log_likelihood=float(log_likelihood),
        n_rows=data.patterns.n_rows,
        converged=bool(final.converged[0]),
        n_starts=1 if race is None else len(race.objectives),
        n_best=1 if race is None else race.n_best,
        records={"loss": records.pop("loss"), "elbo": elbos, **records},
        path=path,
        path_steps=final.path_steps,
        posterior=posterior,
        elbo=float(elbo),
        sizes=tuple(sizes.tolist()),
        device=str(model.device),
        patterns=data.patterns,
    )
