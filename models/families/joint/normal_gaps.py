"""The gaps of a multivariate normal, integrated out exactly.

With its gaps e, a row y + e scores ``pull . e - e . P e / 2`` more than y does, where P is the
precision and ``pull`` is the slope at y. So the gaps are normal, with the inverse of their own part
of P as the covariance. That part is only m x m for a row with m gaps, and serves its whole pattern.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from mixzoo.models.gaps import Filled, Gaps
from mixzoo.models.matrices import cholesky, inverse_and_log_det, outer, times, triangle

_RUN_NUMBERS = 1 << 16  # for each component, so that the temporaries stay small


class _Run(NamedTuple):
    """Rows with about as many gaps. Those with fewer than m are padded with observed columns."""

    values: Tensor  # [n, D], with 0 in the gaps
    pattern: Tensor  # [n], of G
    columns: Tensor  # [G, m]
    is_gap: Tensor  # [G, m], as numbers


class _Conditional(NamedTuple):
    """The distribution of a run's gaps, given the rest of their rows."""

    mean: Tensor  # [M, n, m]
    covariance: Tensor  # [M, G, m, m], which is not 0 for the padding
    log_integral: Tensor  # [M, n]


class NormalGaps(Gaps):
    def __init__(
        self, centred: NDArray[np.float64], missing: NDArray[np.bool_], device: torch.device
    ) -> None:
        self._n_columns, self._triangle = centred.shape[1], triangle(centred.shape[1], device)
        n_gaps = missing.sum(axis=1)
        rows = np.lexsort([*np.packbits(missing, axis=1).T, n_gaps])[np.sum(n_gaps == 0) :]
        numbers = np.maximum(n_gaps[rows] ** 2, self._n_columns).cumsum()
        runs = np.split(rows, np.flatnonzero(np.diff(numbers // _RUN_NUMBERS)) + 1)
        self._runs = [_run_of(centred[own], missing[own], device) for own in runs]
        self._lengths = list(map(len, runs))
        self.rows, self.size = torch.from_numpy(rows).to(device), int(numbers[-1])

    def filled(self, eta: Tensor) -> Filled:
        given = self._conditionals(eta)

        def sums(weights: Tensor, rng: np.random.Generator | None) -> Tensor:
            runs = zip(self._runs, given, weights.split(self._lengths, 1), strict=True)
            return torch.stack([self._sums(*own, rng) for own in runs]).sum(0)

        return Filled(torch.cat([own.log_integral for own in given], 1), sums)

    def _conditionals(self, eta: Tensor) -> list[_Conditional]:
        pull, of_pairs = eta.tensor_split([self._n_columns], -1)
        precision = -self._triangle.unpacked(of_pairs) * (1 + self._triangle.eye)
        return [_conditional(run, pull, precision) for run in self._runs]

    def _sums(
        self, run: _Run, given: _Conditional, weights: Tensor, rng: np.random.Generator | None
    ) -> Tensor:
        if rng is None:
            mean, by_pattern = given.mean, weights.new_zeros(given.covariance.shape[:2])
            by_pattern.index_add_(1, run.pattern, weights)
            scatter = given.covariance * by_pattern[..., None, None]
        else:
            mean, scatter = _drawn(run, given, weights, rng)
        gaps = self._in_place(run, mean)  # [M, n, D]
        weighted = gaps * weights[..., None]
        half = weighted.mT @ gaps.mul_(0.5).add_(run.values)
        second = (half + half.mT).flatten(1)
        scatter = scatter * outer(run.is_gap, run.is_gap)
        second.index_add_(1, self._pairs(run).flatten(), scatter.flatten(1))
        return torch.cat([weighted.sum(1), self._triangle.packed(second.view_as(half))], 1)

    def _in_place(self, run: _Run, of_gaps: Tensor) -> Tensor:
        """[M, n, m] to [M, n, D]"""
        zeros = of_gaps.new_zeros(len(of_gaps), *run.values.shape)
        return zeros.scatter_(2, run.columns[run.pattern].expand_as(of_gaps), of_gaps)

    def _pairs(self, run: _Run) -> Tensor:
        """The places [G, m, m] of a pattern's columns in a flat matrix."""
        return torch.add(
            run.columns.unsqueeze(-2), run.columns.unsqueeze(-1), alpha=self._n_columns
        )

    def mean_features(self, eta: Tensor) -> Tensor:
        values, (rows, covariance) = torch.cat([own.values for own in self._runs]), self._whole(eta)
        second = outer(rows, rows) + covariance - outer(values, values)
        return torch.cat([rows - values, self._triangle.packed(second)], 1).T

    def variance(self, eta: Tensor, weights: Tensor) -> Tensor:
        """By Isserlis's theorem. With a 1 before each row, every feature is a product of two."""
        rows, covariance = self._whole(eta)
        rows, covariance = pad(rows, (1, 0), value=1.0), pad(covariance, (1, 0, 1, 0))
        others = (outer(rows, rows) + covariance / 2).flatten(1)
        half = (covariance.flatten(1).T * weights) @ others
        products = (half + half.T).view([rows.shape[1]] * 4)
        linear = torch.arange(1, rows.shape[1], device=rows.device)
        i = torch.cat([linear, self._triangle.rows + 1])
        j = torch.cat([0 * linear, self._triangle.columns + 1])
        alike: Tensor = products[i[:, None], i, j[:, None], j]
        crossed: Tensor = products[i[:, None], j, j[:, None], i]
        return alike + crossed

    def _whole(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The mean [n, D] and the covariance [n, D, D] of each whole row, in one component."""
        means, covariances = [], []
        for run, given in zip(self._runs, self._conditionals(eta[None]), strict=True):
            means.append(run.values + self._in_place(run, given.mean)[0])
            of_gaps = (given.covariance[0] * outer(run.is_gap, run.is_gap)).flatten(1)
            flat = of_gaps.new_zeros(len(of_gaps), self._n_columns**2)
            covariances.append(flat.scatter_(1, self._pairs(run).flatten(1), of_gaps)[run.pattern])
        return torch.cat(means), torch.cat(covariances).view(-1, *self._triangle.eye.shape)


def _run_of(values: NDArray[np.float64], missing: NDArray[np.bool_], device: torch.device) -> _Run:
    """For rows in the order of their patterns, of which the last has the most gaps."""
    is_new = np.append(True, (missing[1:] != missing[:-1]).any(axis=1))
    patterns = missing[is_new]
    columns = np.argsort(~patterns, axis=1, kind="stable")[:, : patterns[-1].sum()]
    is_gap = np.take_along_axis(patterns, columns, axis=1).astype(np.float64)
    arrays = values, is_new.cumsum() - 1, columns.copy(), is_gap
    return _Run._make(torch.from_numpy(own).to(device) for own in arrays)


def _conditional(run: _Run, pull: Tensor, precision: Tensor) -> _Conditional:
    own = precision[:, run.columns.unsqueeze(-1), run.columns.unsqueeze(-2)]
    # The padding's integral is 1.
    own = own * outer(run.is_gap, run.is_gap) + (2 * math.pi * (1 - run.is_gap)).diag_embed()
    covariance, log_det = inverse_and_log_det(own)
    slope = torch.baddbmm(pull[:, None], run.values.expand(len(pull), -1, -1), precision, alpha=-1)
    slope = slope.gather(2, run.columns[run.pattern].expand(len(pull), -1, -1))
    slope = slope * run.is_gap[run.pattern]  # [M, n, m]
    mean = times(covariance[:, run.pattern], slope)
    constant = run.columns.shape[1] * math.log(2 * math.pi) - log_det
    return _Conditional(mean, covariance, ((mean * slope).sum(-1) + constant[:, run.pattern]) / 2)


def _drawn(
    run: _Run, given: _Conditional, copies: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The mean of the draws for each row's ``copies``, and each pattern's scatter about those."""
    root = cholesky(given.covariance)[:, run.pattern]
    noise = root.new_tensor(rng.standard_normal(given.mean.shape)) * run.is_gap[run.pattern]
    mean = given.mean + times(root, noise) / copies.clamp(min=1).sqrt()[..., None]
    scatter = torch.zeros_like(given.covariance)
    if (copies > 1).any():  # Bartlett's decomposition of a Wishart, which may be singular
        df = (copies.cpu().numpy()[..., None] - np.arange(1, mean.shape[-1] + 1)).clip(min=0)
        below = np.tril(rng.standard_normal(root.shape), -1) * (df > 0)[..., None, :]
        squares = root.new_tensor(2 * rng.gamma(df / 2))
        factor = root @ (root.new_tensor(below) + squares.sqrt().diag_embed())
        scatter.index_add_(1, run.pattern, factor @ factor.mT)
    return mean, scatter
