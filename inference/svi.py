"""Variational inference: ``pyro.infer.SVI`` on the public model and guide."""

import math
from dataclasses import dataclass

import torch
from pyro.infer import SVI
from torch import Tensor

from mixzoo.data.errors import InputError
from mixzoo.guides.mixture import MixtureGuide
from mixzoo.guides.posterior import Posterior
from mixzoo.inference.ascent import Ascent, Step, ascend
from mixzoo.inference.job import Job
from mixzoo.inference.minibatches import batch_size
from mixzoo.inference.natural_gradient import ChunkedELBO, NaturalGradient, write_store
from mixzoo.inference.noisy_svi import GRADIENT, descend_noisily
from mixzoo.inference.objectives import Evidence
from mixzoo.inference.result import Outcome
from mixzoo.inference.runtime import isolated, reseed
from mixzoo.inference.search import draw_starts, n_starts_wanted, same_optimum, search
from mixzoo.models.mixture import MixtureModel

_RETRACED_STEPS, _RETRACED_WORK = 120, 3e9


def fit_svi(job: Job, n_components: int) -> Outcome:
    settings, model = job.settings, job.model(n_components)
    if settings.guide_start == "prior" and settings.optimizer != "adam":
        raise InputError("guide_start: prior needs optimizer: adam, whose noise parts the clusters")
    if settings.optimizer == "natural" and (settings.learning_rate or 1) > 1:
        raise InputError("a natural-gradient learning_rate is a share of a whole step: at most 1")
    with isolated(job.seed, job.device):
        posterior = Posterior(job.data.layout, model.weight_concentration)
        exact = settings.optimizer == "natural" and (settings.learning_rate or 1) == 1
        noisy = not exact or batch_size(job) is not None
        n_starts, n_best, retraced = 1, 1, False
        if settings.guide_start == "prior":
            nothing = model.weight_concentration.new_full((1, n_components, 1), 1e-300)
            start = posterior.update(nothing.expand(-1, -1, job.data.layout.n_features))
        elif n_starts_wanted(job, n_components)[0] == 1:
            start = Evidence(job.search_data, posterior).begin(draw_starts(job, n_components, 1))
        else:
            screened = search(
                job,
                n_components,
                lambda dtype: Evidence(job.search_data, posterior, dtype),
                job.rule(final=False, screening=True),
                f"SVI K={n_components}, screening starts",
            )
            n_starts, n_best = screened.n_starts, screened.n_best
            # SVI retraces the winner from its random start, unless that would take long.
            steps = len(screened.trail["value"])
            quick = (
                steps <= _RETRACED_STEPS
                and steps * job.data.n_cells * n_components < _RETRACED_WORK
            )
            quick = quick and job.search_data is job.data
            retraced = quick and not noisy and settings.n_steps is None
            start = screened.start if retraced else screened.point

        if noisy:
            final = descend_noisily(job, model, posterior, start[0])
        else:
            final = _descend(job, model, posterior, start)
            if retraced:
                # Rounding can tip a start that lay between two optima.
                margin = same_optimum(job, screened.value)
                if float(final.values[0]) < screened.value - margin:
                    final = _descend(job, model, posterior, screened.point)
        return _outcome(job, posterior, final, n_starts, n_best)


@dataclass
class _PyroSteps:
    """Presents ``SVI.step`` as a step that :func:`ascend` can repeat and speed up."""

    job: Job
    model: MixtureModel
    posterior: Posterior

    def __post_init__(self) -> None:
        self.elbo = ChunkedELBO(self.posterior, self.model.n_components, self.job.workers)
        self.optimizer = NaturalGradient(self.elbo)
        self.svi = SVI(self.model, MixtureGuide(self.model), self.optimizer, self.elbo)

    def step(self, points: Tensor, starts: Tensor) -> Step:
        phi, data = points[0], self.job.data
        write_store(self.posterior, phi)
        # The same draws at every step: the loss then moves only when the guide does.
        reseed(self.job.seed, self.job.device)
        loss = self.svi.step(data, data.patterns.n_patterns)
        # The loss is at a draw of the parameters. Their expectation gives the ELBO exactly.
        expected = (self.elbo.statistics * self.posterior.coefficients(phi)).sum() + data.log_base
        elbo = expected + self.elbo.entropy - self.posterior.divergence(phi)
        notes = {"loss": elbo.new_full((1,), loss), GRADIENT: self.optimizer.gradient_norms[None]}
        return Step(elbo[None], self.optimizer.latest[None], notes)

    def project(self, points: Tensor) -> Tensor:
        return points

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.posterior.bounds


def _descend(job: Job, model: MixtureModel, posterior: Posterior, start: Tensor) -> Ascent:
    rule = job.rule(final=False)  # no one quotes a variational fit to its last digit
    with job.bar(f"SVI K={model.n_components}", job.settings.n_steps, delay=0) as bar:

        def tick(elbo: Tensor) -> None:
            bar.set_postfix_str(f"ELBO {float(elbo[0]):,.2f}", refresh=False)
            bar.update()

        steps = _PyroSteps(job, model, posterior)
        return ascend(steps, start, rule, slot=job.checkpoint.slot(), tick=tick)


def _outcome(job: Job, posterior: Posterior, final: Ascent, n_starts: int, n_best: int) -> Outcome:
    phi, trail = final.points[0], final.trail
    if not math.isfinite(final.values[0]):
        raise InputError("SVI diverged; lower the learning_rate, or check the priors and init")
    theta = posterior.estimate(phi)
    # One pass over the rows gives both the log-likelihood and the exact ELBO.
    coefficients = [job.data.layout.coefficients(theta), posterior.coefficients(phi)]
    log_likelihood, expected = job.data.expect(torch.stack(coefficients))[0]
    elbos = torch.cat([trail["value"][:-1], (expected - posterior.divergence(phi))[None]])
    path = trail["point"]
    whole = path.shape[-1] == phi.shape[-1]
    norms = zip(posterior.constraints, trail[GRADIENT].unbind(-1), strict=True)
    return Outcome(
        theta=theta,
        log_likelihood=float(log_likelihood),
        converged=bool(final.converged[0]),
        n_starts=n_starts,
        n_best=n_best,
        path=posterior.estimate(path) if whole else path / path.sum(-2, keepdim=True),
        records={"loss": trail["loss"], "elbo": elbos}
        | {f"{GRADIENT}:{name}": norm for name, norm in norms},
        phi=phi,
        elbo=float(elbos[-1]),
        path_steps=trail.get("point_step", torch.arange(len(path), device="cpu")).tolist(),
    )
