"""Standard deviations and 95% intervals that allow for the overlap of clusters.

A mean-field guide acts as if each row's cluster were known, and is too sure. Here the posterior is
approximated at its mode by a normal on the logit or log scale, with Louis's observed information:
what the rows would tell if their clusters were known, less what is lost by not knowing them.

On that scale the prior keeps the mode off the boundary, so an estimate of 0 still gets an interval.
The mode is reached from the fit itself, so components never swap labels.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import biject_to

from mixzoo.data.errors import InputError
from mixzoo.guides.posterior import Posterior
from mixzoo.inference.ascent import Rule, Step, ascend
from mixzoo.inference.assignment import Scorer, memberships
from mixzoo.inference.dataset import Dataset
from mixzoo.inference.result import Fit
from mixzoo.inference.runtime import isolated
from mixzoo.models.layout import Layout
from mixzoo.models.rows import Rows

MAX_PARAMETERS = 12_000  # the information matrix is square
ROUTINE_PARAMETERS, ROUTINE_WORK = 1_500, 2e10
Z = 1.959963984540054
_EM_PRIOR_POWER = 0.5  # half a count for each level, as in Jeffreys' interval
_CERTAIN = 1e-9  # a row this sure of its cluster hides nothing


def is_routine(fit: Fit) -> bool:
    """Whether intervals take no more than a few seconds."""
    work = fit.training_data().n_patterns * max(fit.n_parameters, 100) ** 2
    return fit.n_parameters <= ROUTINE_PARAMETERS and work <= ROUTINE_WORK


def add_intervals(fit: Fit) -> None:
    if fit.intervals is not None:
        return
    if fit.n_parameters > MAX_PARAMETERS:
        raise InputError(
            f"intervals are limited to {MAX_PARAMETERS:,} parameters, "
            f"and the model has {fit.n_parameters:,}"
        )
    scorer, patterns = Scorer(fit), fit.training_data()
    with isolated(device=scorer.device):
        layout = scorer.model.layout.for_rows(patterns)
        posterior = Posterior(layout, scorer.model.weight_concentration)
        power = _EM_PRIOR_POWER if fit.method == "em" else 1.0
        mode = _Mode(Dataset(layout, patterns), posterior, _Coordinates(layout), power)
        theta = mode.find(scorer.theta)
        sd = mode.standard_deviations(theta)
        fit.intervals = _bounds(layout, scorer.theta, theta, sd)


class _Coordinates:
    """One component's parameters, less its weight, as U unconstrained numbers."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.factors = [
            (prior, biject_to(prior.support))
            for family in layout.families
            for prior in family.prior().values()
        ]
        self.shapes = [link.inverse_shape(prior.shape()) for prior, link in self.factors]

    def free(self, theta: Tensor) -> Tensor:
        pairs = zip(self.layout.families, self.layout.split(theta)[1], strict=True)
        values = [value for family, part in pairs for value in family.unpack(part)]
        free = [link.inv(value) for (_, link), value in zip(self.factors, values, strict=True)]
        return torch.cat([part.flatten(theta.dim() - 1) for part in free], dim=-1)

    def constrained(self, free: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each family's ``theta``, and the prior's log-density on the free scale [...]."""
        lead, values = free.shape[:-1], []
        log_prior = free.new_zeros(lead)
        parts = free.split([int(np.prod(shape)) for shape in self.shapes], dim=-1)
        for (prior, link), part, shape in zip(self.factors, parts, self.shapes, strict=True):
            part = part.reshape(*lead, *shape)
            values.append(link(part))
            density = prior.log_prob(values[-1]) + link.log_abs_det_jacobian(part, values[-1])
            log_prior = log_prior + density.sum(-1)
        each = iter(values)
        return [f.pack([next(each) for _ in f.parameters]) for f in self.layout.families], log_prior


@dataclass
class _Mode:
    """The log-posterior on the free scale, with the prior raised to ``power``.

    Its M-step is the guide's: on that scale, a conjugate posterior's mode is its mean.
    """

    data: Dataset
    posterior: Posterior
    coordinates: _Coordinates
    power: float

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.posterior.bounds

    def project(self, points: Tensor) -> Tensor:
        return points

    def step(self, points: Tensor, starts: Tensor) -> Step:
        theta = self.posterior.estimate(points)
        value, statistics = self.data.expect(self.data.layout.coefficients(theta))
        log_prior = self.coordinates.constrained(self.coordinates.free(theta))[1]
        log_prior = log_prior + self.posterior.weight_prior.concentration * theta[..., 0].log()
        following = self.posterior.update(statistics / self.power, points)
        return Step(value + self.power * log_prior.sum(-1), following, {})

    def find(self, estimate: Tensor) -> Tensor:
        _, statistics = self.data.expect(self.data.layout.coefficients(estimate)[None])
        start = self.posterior.update(statistics / self.power)
        tolerance = max(1e-5, 1e-7 * self.data.patterns.n_patterns)
        ascent = ascend(self, start, Rule(tolerance, 1000, record=False))
        return self.posterior.estimate(ascent.points[0])

    def standard_deviations(self, theta: Tensor) -> Tensor:
        """[K, P], by the delta method."""
        layout, free = self.data.layout, self.coordinates.free(theta)
        (n_components, n_free), weights = free.shape, theta[:, 0]
        statistics = self.data.expect(layout.coefficients(theta)[None])[1][0]
        # Place 0 of each component is its log-weight.
        information = theta.new_zeros(n_components, 1 + n_free, n_components, 1 + n_free)
        by_weights = weights.diag() - weights.outer(weights)  # d weights / d log-weights
        total = (
            statistics[:, 0].sum() + self.power * self.posterior.weight_prior.concentration.sum()
        )
        # Adding a constant to all log-weights changes nothing; the last term pins that down.
        information[:, 0, :, 0] = total * (by_weights + 1 / n_components**2)
        slopes, spreads = [], []
        for k in range(n_components):
            curvature, slope, spread = self._derivatives(free[k], statistics[k])
            information[k, 1:, k, 1:] = -curvature
            slopes.append(slope)
            spreads.append(spread)
        self._subtract_unknown_clusters(information, theta, slopes)

        size = n_components * (1 + n_free)
        covariance = _invert(information.view(size, size)).reshape(information.shape)
        variance = torch.empty_like(theta)
        variance[:, 0] = ((by_weights @ covariance[:, 0, :, 0]) * by_weights).sum(1)
        for k, spread in enumerate(spreads):
            variance[k, 1:] = ((covariance[k, 1:, k, 1:] @ spread) * spread).sum(0)
        return variance.clamp(min=0).sqrt()

    def _derivatives(self, free: Tensor, statistics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For one component: the Hessian [U, U] of its log-posterior if clusters were known, and
        the Jacobians of its coefficients [1 + U, F] and of its parameters [U, P - 1].

        Row u of each comes from copy u of the parameters, so one backward pass gives all rows.
        """
        layout = self.data.layout
        copies = free.expand(len(free), -1).clone().requires_grad_()
        thetas, log_prior = self.coordinates.constrained(copies)
        coefficients = layout.assemble(layout.naturals(thetas), torch.zeros_like(log_prior))
        parameters = torch.cat([part.flatten(-2) for part in thetas], dim=-1)

        def along_own_axis(output: Tensor) -> Tensor:
            probe = torch.zeros_like(output, requires_grad=True)
            (back,) = torch.autograd.grad(output, copies, probe, create_graph=True)
            return torch.autograd.grad(back.diagonal().sum(), probe, retain_graph=True)[0]

        known = (coefficients @ statistics + self.power * log_prior).sum()
        (gradient,) = torch.autograd.grad(known, copies, create_graph=True)
        (hessian,) = torch.autograd.grad(gradient.diagonal().sum(), copies, retain_graph=True)
        of_weight = torch.eye(1, len(statistics), dtype=free.dtype, device=free.device)
        slope = torch.cat([of_weight, along_own_axis(coefficients)])
        return hessian, slope, along_own_axis(parameters)

    def _subtract_unknown_clusters(
        self, information: Tensor, theta: Tensor, slopes: list[Tensor]
    ) -> None:
        """Subtract the variance, over each row's cluster, of that row's score."""
        step = max(64, (1 << 24) // (len(slopes) * len(slopes[0])))
        for chunk in self.data:
            membership = memberships(chunk, theta)[0]
            unsure = (membership.amax(0) < 1 - _CERTAIN).nonzero()[:, 0]
            for places in unsure.split(step) if len(unsure) else ():
                rows = Rows(chunk.layout, chunk.table[places.cpu().numpy()])
                scores = [rows.features.scores(slope) for slope in slopes]  # each [1 + U, n]
                r = membership[:, places]
                for k in range(len(slopes)):
                    for j in range(k + 1):
                        covariance = r[k] * (float(j == k) - r[j])
                        used = (covariance.abs() > _CERTAIN).nonzero()[:, 0]
                        left = scores[k][:, used] * (covariance * rows.frequency)[used]
                        block = left @ scores[j][:, used].T
                        information[k, :, j] -= block
                        if j < k:
                            information[j, :, k] -= block.T


def _invert(information: Tensor) -> Tensor:
    scale = information.diagonal().abs().clamp(min=1e-300).rsqrt()
    information.mul_(scale).mul_(scale[:, None])
    factor, failed = torch.linalg.cholesky_ex(information)
    if failed:  # directions that the data doesn't determine get a very large variance
        values, vectors = torch.linalg.eigh(information)
        inverse: Tensor = (vectors / values.abs().clamp(min=1e-8)) @ vectors.T
    else:
        inverse = torch.cholesky_inverse(factor)
    return inverse.mul_(scale).mul_(scale[:, None])


def _bounds(layout: Layout, estimate: Tensor, mode: Tensor, sd: Tensor) -> NDArray[np.float64]:
    """[3, K, P]: the SD, and an interval that is symmetric on the logit or log scale."""
    lower, upper = layout.bounds
    reach = Z * sd * sd.new_tensor([-1, 1])[:, None, None]
    inside = mode.clamp(1e-15, 1 - 1e-15)
    of_probability = (inside.logit() + reach / (inside * (1 - inside))).sigmoid()
    of_positive = mode * (reach / mode).clamp(max=200).exp()
    ends = torch.where(
        upper == 1, of_probability, torch.where(lower == 0, of_positive, mode + reach)
    )
    sd = torch.where(upper == 1, sd.clamp(max=0.5), sd)
    # An estimate on the boundary, where the mode never is, belongs to its own interval.
    return torch.stack([sd, ends[0].minimum(estimate), ends[1].maximum(estimate)]).cpu().numpy()
