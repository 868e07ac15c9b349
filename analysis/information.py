"""The observed information of a mixture, by Louis's formula, and the SDs that follow from it.

It is what the rows would tell if their clusters were known, less what is lost by not knowing them.
The matrix is held as [K, 1 + U, K, 1 + U], for components with U unconstrained numbers each. The
first place of each component is the membership's.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.result import SHARES
from mixzoo.models import newton
from mixzoo.models.batch import Batch
from mixzoo.models.families.forms import Tabulated
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters, Unconstrained, stacked

_SCORES = 1 << 24  # at a time


class _Derivatives(NamedTuple):
    """Of one part, by its unconstrained numbers. Each Jacobian has W as its first dimension."""

    hessian: Tensor  # [*batch shape, W, W], of the log-posterior if the clusters were known
    natural: Natural
    parameters: Parameters


def standard_deviations(
    model: MixtureModel, data: Dataset, mode: Parameters, power: float
) -> Parameters:
    """Of the shares and of each family's parameters, under a prior that is raised to ``power``."""
    feature_map, size = data.feature_map, model.n_components
    expected = data.e_step(feature_map.coefficients(stacked(mode)))
    statistics = feature_map.by_part(expected.statistics[0])
    forms = [model.membership, *feature_map.family_forms]
    of_z, *of_cells = (
        _derivatives(part, form, mode, own, power)
        for part, form, own in zip(model.parts, forms, statistics, strict=True)
    )
    # Where each family's numbers [D, W] stand among a component's.
    shapes = [own.hessian.shape[1:3] for own in of_cells]
    numbers = torch.arange(1, width := 1 + sum(s.numel() for s in shapes), device=model.device)
    places = [
        own.view(s)
        for own, s in zip(numbers.split([s.numel() for s in shapes]), shapes, strict=True)
    ]
    k = torch.arange(size, device=model.device)[:, None, None, None]

    slopes = [_slopes(feature_map, of_cells, places, width, own) for own in range(size)]
    information = _lost_information(data, mode, slopes).neg_()
    # So far the first places are the log-shares. The membership has one number fewer than those.
    by_own = torch.cat([of_z.natural.eta[..., 0], information.new_zeros(1, size)])  # [K, K]
    information[:, 0] = torch.tensordot(by_own, information[:, 0], dims=1)
    information[..., 0] = information[..., 0] @ by_own.T
    information[:-1, 0, :-1, 0] -= of_z.hessian
    information[-1, 0, -1, 0] = 1.0
    for own, at in zip(of_cells, places, strict=True):
        information[k, at[..., None], k, at[:, None]] -= own.hessian
    covariance = _invert(information.view(size * width, -1)).reshape(information.shape)

    # The delta method.
    slope = of_z.natural.eta[..., 0] * model.shares(mode)
    variances = {SHARES: (covariance[:-1, 0, :-1, 0] @ slope * slope).sum(0)}
    for family, own, at in zip(model.families, of_cells, places, strict=True):
        block = covariance[k, at[..., None], k, at[:, None]]  # [K, D, W, W]
        for name, slope in family.qualified(own.parameters).items():
            variances[name] = torch.einsum("wkd...,kdwv,vkd...->kd...", slope, block, slope)
    return {name: variance.clamp(min=0).sqrt() for name, variance in variances.items()}


def _derivatives(
    part: Part, form: KernelForm, mode: Parameters, statistics: Statistics, power: float
) -> _Derivatives:
    unconstrained = part.prior_unconstrained
    free = unconstrained.free(part.own(mode)).requires_grad_()
    own = unconstrained.constrained(free)
    eta, log_normalizer = natural = form.natural(**own)
    fit = form.expected_log_likelihood(natural, statistics)
    log_posterior = fit + power * unconstrained.log_prior(free)
    hessian = newton.hessian(newton.gradient(log_posterior, free), free)
    of_eta = newton.jacobian(eta, free)
    of_normalizer = None if log_normalizer is None else newton.jacobian(log_normalizer, free)
    if type(form) is Tabulated:
        # At a kink, as in a Laplace's centre, all the curvature lies between the values, where
        # autograd sees none. The squared scores measure the same information.
        squares = form.total(statistics.sums * of_eta**2).movedim(0, -1)  # [K, D, W]
        hessian = hessian - torch.diag_embed(squares * _has_no_curvature(fit, own, unconstrained))
    jacobians = {name: newton.jacobian(value, free) for name, value in own.items()}
    return _Derivatives(hessian, Natural(of_eta, of_normalizer), jacobians)


def _has_no_curvature(fit: Tensor, own: Parameters, unconstrained: Unconstrained) -> Tensor:
    """[K, D, W], from the log-likelihood [K, D] of these parameters."""
    flat = {}
    for name, value in own.items():
        curvature = newton.gradient(newton.gradient(fit, value), value)
        is_flat = (curvature == 0).reshape(*fit.shape, -1).all(-1, keepdim=True)
        flat[name] = is_flat.expand(*fit.shape, math.prod(unconstrained.shapes[name]))
    return torch.cat(list(flat.values()), -1)


def _slopes(
    feature_map: FeatureMap,
    derivatives: list[_Derivatives],
    places: list[Tensor],
    width: int,
    k: int,
) -> Tensor:
    """[1 + U, F]: how each number of component k moves its coefficients."""

    def spread(jacobian: Tensor, rows: Tensor) -> Tensor:
        return jacobian.new_zeros(width, len(rows)).scatter_(0, rows.T, jacobian[:, k])

    naturals = [Natural(torch.eye(width, 1, dtype=torch.float64, device=feature_map.device))]
    for form, own, at in zip(feature_map.family_forms, derivatives, places, strict=True):
        eta, log_normalizer = own.natural
        column = torch.from_numpy(form.column_of_features(len(at))).to(at.device)
        naturals.append(
            Natural(
                spread(eta, at[column]),
                None if log_normalizer is None else spread(log_normalizer, at),
            )
        )
    return feature_map.assemble(naturals)


def _lost_information(data: Dataset, mode: Parameters, slopes: list[Tensor]) -> Tensor:
    """The variance, over each row's cluster, of that row's score."""
    size, width = len(slopes), len(slopes[0])
    lost = slopes[0].new_zeros(size, width, size, width)
    for chunk in data:
        responsibilities = chunk.responsibilities(mode).values
        unsure = (responsibilities.amax(0) < 1 - thresholds.CERTAIN).nonzero()[:, 0]
        for places in unsure.split(max(64, _SCORES // (size * width))) if len(unsure) else ():
            batch = Batch(chunk.feature_map, chunk.table[places.cpu().numpy()])
            scores = [batch.scores(slope) for slope in slopes]  # each [1 + U, n]
            r = responsibilities[:, places]
            for k in range(size):
                for j in range(k + 1):
                    covariance = r[k] * (float(j == k) - r[j])
                    used = (covariance.abs() > thresholds.CERTAIN).nonzero()[:, 0]
                    left = scores[k][:, used] * (covariance * batch.counts)[used]
                    block = left @ scores[j][:, used].T
                    lost[k, :, j] += block
                    if j < k:
                        lost[j, :, k] += block.T
    return lost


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
