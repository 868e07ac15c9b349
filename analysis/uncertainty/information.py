"""The observed information of a mixture, by Louis's formula, and the SDs that follow from it.

It is what the rows would tell if their clusters were known, less what is lost by not knowing them.
The matrix is held as [K, C + U, K, C + U], for components with U unconstrained numbers each. The
first C places of each component are the membership's: a log-share, or a logit's coefficients.
A shared parameter has a place in every component, and those are tied together at the end.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mixzoo.analysis import thresholds
from mixzoo.analysis.uncertainty.sandwich import design_covariances, where_measured
from mixzoo.data.design import Design
from mixzoo.data.table import Table
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models import newton
from mixzoo.models.batch import Batch
from mixzoo.models.families.base import Family
from mixzoo.models.families.forms import Tabulated
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.membership.base import SHARES
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters, Unconstrained

_SCORES, _FEWEST_ROWS = 1 << 21, 4096  # at a time
_PICKING = 250


class _Derivatives(NamedTuple):
    """Of one part, by its unconstrained numbers. Each Jacobian has W as its first dimension."""

    hessian: Tensor  # [W, W] or a family's [K, D, W, W], if the clusters were known
    natural: Natural
    parameters: Parameters


class Spread(NamedTuple):
    sds: Parameters  # of the shares and of each family's parameters
    of_membership: Tensor  # the covariance [K * C, K * C]
    of_families: list[Tensor]  # each block's covariances [K, D, W, W]


class Information:
    """At the posterior's ``mode`` under a prior that is raised to ``power``."""

    def __init__(self, model: MixtureModel, data: Dataset, mode: Parameters, power: float) -> None:
        self.model, self.data, self.mode, self.power = model, data, mode, power
        feature_map, size = data.feature_map, model.n_components
        self._coefficients = feature_map.coefficients(mode)
        expected = data.e_step(self._coefficients[None])
        statistics = feature_map.by_part(expected.statistics[0])
        self._statistics_of_z, forms = statistics[0], [model.membership, *feature_map.family_forms]
        self._of_z, *self._of_cells = (
            derivatives(part, form, mode, own, power)
            for part, form, own in zip(model.parts, forms, statistics, strict=True)
        )
        # Where each family's numbers [D, W] stand among a component's.
        self._first = model.membership.n_features
        shapes = [own.hessian.shape[1:3] for own in self._of_cells]
        width = self._first + sum(shape.numel() for shape in shapes)
        numbers = torch.arange(self._first, width, device=model.device)
        pieces = numbers.split([shape.numel() for shape in shapes])
        self._places = [own.view(shape) for own, shape in zip(pieces, shapes, strict=True)]
        self._slopes = [
            _slopes(feature_map, self._of_cells, self._places, width, k) for k in range(size)
        ]
        lost = _lost_information(data, mode, self._slopes)
        _add_lost_in_gaps(lost, data, mode, self._slopes)
        self.covariance = self._inverted(lost.neg_())

    def _inverted(self, information: Tensor) -> Tensor:
        """From what is lost, with a minus sign."""
        size, width = information.shape[:2]
        k = torch.arange(size, device=information.device)[:, None, None, None]
        for own, at in zip(self._of_cells, self._places, strict=True):
            information[k, at[..., None], k, at[:, None]] -= own.hessian
        # The membership's own numbers may be fewer than its places, as K - 1 give K log-shares.
        flat = information.view(size * width, -1)
        z = torch.arange(len(flat), device=flat.device).view(size, -1)[:, : self._first].flatten()
        n_own = len(self._of_z.hessian)
        by_own = pad(self._of_z.natural.eta.view(n_own, len(z)), (0, 0, 0, len(z) - n_own))
        flat[z] = by_own @ flat[z]
        flat[:, z] = flat[:, z] @ by_own.T
        flat[z[:n_own, None], z[:n_own]] -= self._of_z.hessian
        flat[z[n_own:], z[n_own:]] = 1.0
        covariance = self._tied_inverse(flat, width).contiguous()
        covariance[z] = by_own.T @ covariance[z]
        covariance[:, z] = covariance[:, z] @ by_own
        return covariance.view_as(information)

    def _tied_inverse(self, flat: Tensor, width: int) -> Tensor:
        if not self.model.space.shared:
            return inverse(flat)
        places = torch.arange(len(flat), device=flat.device).view(-1, width)
        for family, at in zip(self.model.families, self._places, strict=True):
            own = places[:, at]  # [K, D, W]
            places[:, at] = own.flatten()[family.numbering(len(places))].view_as(own)
        free, places = places.flatten().unique(return_inverse=True)
        tied = flat.new_zeros(len(free), len(flat)).index_add_(0, places, flat)
        tied = flat.new_zeros(len(free), len(free)).index_add_(1, places, tied)
        return inverse(tied)[places[:, None], places]

    def batch(self, table: Table) -> Batch:
        return Batch(self.data.feature_map, table)

    def complete_scores(self, batch: Batch) -> Tensor:
        """[K, C + U, n]: a row's score if it were in each component, less a logit's normalizer."""
        return torch.stack(list(map(batch.slopes_of_scores, self._coefficients, self._slopes)))

    def scores(self, batch: Batch) -> Tensor:
        """The same, averaged over the row's component."""
        return self.complete_scores(batch).mul_(batch.responsibilities(self.mode).values[:, None])

    def spread(self) -> Spread:
        """Between samples of the rows' own design, if they have one."""
        design = self.data.patterns.design
        return self.spread_of_model() if design is None else self._spread_under(design)

    def spread_of_model(self) -> Spread:
        first, n_rows = self._first, self.data.patterns.n_rows
        slope = self._slope_of_shares
        variance = (slope @ self._of_membership(self.covariance) * slope).sum(1)
        if self.model.logit:  # the covariates are a sample too
            shares, own = self.mode[SHARES], slope[:, ::first].diagonal()
            variance = variance + (shares * (1 - shares) - own) / n_rows
        return self._spread(self.covariance, variance)

    def design_effect(self, design: Design) -> float:
        """The variance of the scores under the design over that of independent rows, on average."""
        size = self.covariance.shape[:2].numel()
        bread, independent = self.covariance.view(size, size), 0.0
        for table in self.data.patterns.chunks(max(_FEWEST_ROWS, _SCORES // size)):
            scores = self._terms(table)[0][:size]
            counts = scores.new_tensor(table.frequency)
            independent += float((bread @ scores * scores).sum(0) @ counts)
        meat = design_covariances(design, self._terms, size)[0][:size, :size]
        return float((bread.cpu() * meat).sum()) / independent if independent > 0 else 1.0

    def _terms(self, table: Table) -> list[Tensor]:
        """The rows' whole scores, and then what their covariates add to the shares."""
        scores = self.scores(batch := self.batch(table))
        added = scores.new_zeros(len(scores), len(table))
        if batch.covariates is not None:
            chances = batch.membership(self.mode).probs.T  # type: ignore[attr-defined]
            scores[:, : self._first] -= chances[:, None] * batch.covariates.values
            added = (chances - self.mode[SHARES][:, None]) / self.data.patterns.n_rows
        return [torch.cat([scores.flatten(end_dim=1), added])]

    def _spread_under(self, design: Design) -> Spread:
        first, shape = self._first, self.covariance.shape
        bread = self.covariance.view(size := shape[:2].numel(), -1)
        meat = design_covariances(design, self._terms, size)[0].to(bread.device)
        of_shares = self._slope_of_shares @ self.covariance[:, :first].reshape(-1, size)
        of_shares = torch.cat([of_shares, torch.ones_like(of_shares[:, 0]).diag()], 1)
        covariance = (bread @ meat[:size, :size] @ bread).view(shape)
        spread = self._spread(covariance, (of_shares @ meat * of_shares).sum(1))
        if (logit := self.model.logit) is None:
            return spread
        of_model, precision = self.spread_of_model().of_membership, self.power * logit.precision
        return spread._replace(
            of_membership=where_measured(spread.of_membership, of_model, precision)
        )

    @property
    def _slope_of_shares(self) -> Tensor:
        """[K, K * C]"""
        if (logit := self.model.logit) is None:
            return self.mode[SHARES].diag()
        curvature = logit.expansion(self._statistics_of_z).curvature
        return curvature[:: self._first] / self.data.patterns.n_rows

    def _spread(self, covariance: Tensor, of_shares: Tensor) -> Spread:
        """By the delta method."""
        k = torch.arange(len(covariance), device=covariance.device)[:, None, None, None]
        blocks = [covariance[k, at[..., None], k, at[:, None]] for at in self._places]
        sds = {SHARES: of_shares.clamp(min=0).sqrt(), **self._sds_of_families(blocks)}
        return Spread(sds, self._of_membership(covariance), blocks)

    def _sds_of_families(self, blocks: list[Tensor]) -> Parameters:
        sds: dict[str, Tensor] = {}
        for family, own, block in zip(self.model.families, self._of_cells, blocks, strict=True):
            of_family = {name: _sd(slope, block) for name, slope in own.parameters.items()}
            sds |= family.qualified(family.tied(of_family, 0))
        return sds

    def derived(
        self, function: Callable[[Parameters], Tensor], index: int, spread: Spread
    ) -> tuple[Tensor, Tensor]:
        """The value at the mode and the SD [K, D, ...] of a function of one block's parameters."""
        slopes, mode = self._of_cells[index].parameters, self.model.families[index].own(self.mode)
        if not spread.of_families[index].numel():  # an item with one answer has nothing free
            return (value := function(mode)), torch.zeros_like(value)
        # Each of the W directions gets its own copy of the components.
        copies = {n: mode[n].expand_as(x).flatten(end_dim=1).clone() for n, x in slopes.items()}
        value = function({name: own.requires_grad_() for name, own in copies.items()})
        slope = newton.along(value, [(copies[n], x.flatten(end_dim=1)) for n, x in slopes.items()])
        size = self.model.n_components
        sd = _sd(torch.unflatten(slope, 0, (-1, size)), spread.of_families[index])
        return value[:size].detach(), sd

    def _of_membership(self, covariance: Tensor) -> Tensor:
        size = len(covariance) * self._first
        return covariance[:, : self._first, :, : self._first].reshape(size, size).clone()


def _sd(slope: Tensor, covariance: Tensor) -> Tensor:
    """[K, ...], from the slopes [W, K, ...] by numbers that have this covariance [K, D, W, W]."""
    n_numbers = math.prod(slope.shape[1:]) // covariance.shape[:2].numel()
    by_copy = slope.reshape(len(slope), *covariance.shape[:2], n_numbers)
    variance = (torch.einsum("wkdp,kdwv->vkdp", by_copy, covariance) * by_copy).sum(0)
    return variance.reshape(slope.shape[1:]).clamp(min=0).sqrt()


def derivatives(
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
    of_normalizer = None
    if log_normalizer is not None and isinstance(part, Family):
        of_normalizer = newton.jacobian(log_normalizer, free)
    if type(form) is Tabulated:
        # At a kink, as in a Laplace's centre, all the curvature lies between the values, where
        # autograd sees none. The squared scores measure the same information.
        squares = form.total(statistics.sums * of_eta**2).movedim(0, -1)  # [K, D, W]
        hessian = hessian - torch.diag_embed(squares * _has_no_curvature(fit, own, unconstrained))
    if isinstance(part, Family) and part.is_joint:  # whose block counts as one column
        hessian = hessian[:, None]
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
    of_cells: list[_Derivatives],
    places: list[Tensor],
    width: int,
    k: int,
) -> Tensor:
    """[C + U, F]: how each number of component k moves its coefficients."""

    def spread(jacobian: Tensor, rows: Tensor) -> Tensor:
        return jacobian.new_zeros(width, len(rows)).scatter_(0, rows.T, jacobian[:, k])

    first = feature_map.membership.n_features
    naturals = [Natural(torch.eye(width, first, dtype=torch.float64, device=feature_map.device))]
    for form, own, at in zip(feature_map.family_forms, of_cells, places, strict=True):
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
    picking_cost = 1 + _PICKING / width  # of a row and its product, against the product alone
    lost = slopes[0].new_zeros(size, width, size, width)
    coefficients = data.feature_map.coefficients(mode)
    for chunk in data:
        responsibilities = chunk.responsibilities(mode).values
        unsure = (responsibilities.amax(0) < 1 - thresholds.CERTAIN).nonzero()[:, 0]
        for places in (
            unsure.split(max(_FEWEST_ROWS, _SCORES // (size * width))) if len(unsure) else ()
        ):
            batch = Batch(chunk.feature_map, chunk.table[places.cpu().numpy()])
            scores = list(map(batch.slopes_of_scores, coefficients, slopes))  # each [C + U, n]
            r = responsibilities[:, places]
            for k in range(size):
                for j in range(k + 1):
                    covariance = r[k] * (float(j == k) - r[j])
                    doubted = (covariance.abs() > thresholds.CERTAIN).nonzero()[:, 0]
                    used = doubted if picking_cost * len(doubted) < len(places) else slice(None)
                    left = scores[k][:, used] * (covariance * batch.counts)[used]
                    block = left @ scores[j][:, used].T
                    lost[k, :, j] += block
                    if j < k:
                        lost[j, :, k] += block.T
    return lost


def _add_lost_in_gaps(lost: Tensor, data: Dataset, mode: Parameters, slopes: list[Tensor]) -> None:
    """Add the variance of each row's score over what the gaps of a joint block could hold."""
    coefficients = data.feature_map.coefficients(mode)
    if not any(chunk.gaps for chunk in data):
        return
    for table in data.patterns.chunks(max(1, _SCORES // coefficients.shape[1])):
        batch = Batch(data.feature_map, table)
        weights = batch.responsibilities(mode, batch.counts).values
        for (features, gaps), (k, slope) in product(batch.gaps, enumerate(slopes)):
            variance = gaps.variance(coefficients[k, features], weights[k, gaps.rows])
            lost[k, :, k] += slope[:, features] @ variance @ slope[:, features].T


def inverse(information: Tensor) -> Tensor:
    """It overwrites its argument."""
    scale = information.diagonal().abs().clamp(min=1e-300).rsqrt()
    information.mul_(scale).mul_(scale[:, None])
    factor, failed = torch.linalg.cholesky_ex(information)
    if failed:  # directions that the data doesn't determine get a very large variance
        values, vectors = torch.linalg.eigh(information)
        found: Tensor = (vectors / values.abs().clamp(min=1e-8)) @ vectors.T
    else:
        found = torch.cholesky_inverse(factor)
    return found.mul_(scale).mul_(scale[:, None])
