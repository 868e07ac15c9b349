"""Third steps that maximise a likelihood (Vermunt, 2010).

The assignment is the one item of a mixture, whose chances are the table of errors. A logit can be
weighted as in BCH instead.
"""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import one_hot, pad

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining.third_step import Estimate, Variable
from mixzoo.analysis.uncertainty.information import inverse
from mixzoo.data.covariates import Covariates
from mixzoo.data.table import OUTCOMES, Column
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.execution.runtime import CPU
from mixzoo.models import newton
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.logit import DEFAULT_SPREAD, RIDGE, Logit
from mixzoo.models.membership.normalizer import CovariateRows
from mixzoo.models.part import Statistics
from mixzoo.models.spaces import Parameters, Space


class _Likeliest(Estimate):
    """The maximum of a likelihood, which EM finds. The first K * G of its numbers are the value."""

    by_bch = False
    ridge = 0.0

    @abstractmethod
    def log_joint(self, free: Tensor, values: np.ndarray) -> Tensor:
        """Of each component and the values [K, n]."""

    @abstractmethod
    def maximize(self, free: Tensor, rows: Iterator[tuple[Tensor, np.ndarray, Tensor]]) -> Tensor:
        """The M-step, from chunks of weighted memberships [K, n], values and counts."""

    def members(self, free: Tensor, assigned: Tensor, values: np.ndarray) -> Tensor:
        """[K, n]"""
        return self._e_step(free, self.errors, assigned, values)[1]

    def _e_step(
        self, free: Tensor, errors: Tensor, assigned: Tensor, values: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Each row's log-likelihood [n], and its memberships [K, n]."""
        log_joint = self.log_joint(free, values)
        if self.by_bch:
            weights = torch.linalg.inv(errors)[assigned].T
            return (weights * log_joint).sum(0), weights
        top = log_joint.detach().amax(0)
        joint = (log_joint - top).clamp(min=-500).exp() * errors[:, assigned]
        total = joint.sum(0)
        return total.log() + top, joint / total

    def find(self, start: Tensor, n_values: int) -> None:
        self.space = Space({"free": tuple(start.shape)}, {"free": constraints.real}, CPU)
        tolerance = thresholds.THIRD_TOLERANCE * self.rows.n_rows
        stopping = Stopping(tolerance, thresholds.THIRD_STEPS, record=False)
        self.free = ascend(self, {"free": start[None]}, stopping).states["free"][0]  # type: ignore[arg-type]
        self.value = self.free[:n_values].view(len(self.errors), -1)

        both = torch.cat([self.free, self.errors.flatten()]).requires_grad_()
        size = len(self.free)
        hessian = both.new_zeros(size, len(both))
        for assigned, values, counts in self.variable.chunks():
            free, errors = both[:size], both[size:].view_as(self.errors)
            of_rows = self._e_step(free, errors, assigned, values)[0]
            hessian += newton.hessian(newton.gradient(of_rows * counts, both)[:size], both).T
        hessian.diagonal().sub_(self.ridge)
        self.by_scores = inverse(-hessian[:, :size])[:n_values]
        self.by_errors = self.by_scores @ hessian[:, size:]

    def step(self, state: Parameters, starts: Tensor) -> Step:
        free, terms = state["free"][0], []

        def rows() -> Iterator[tuple[Tensor, np.ndarray, Tensor]]:
            for assigned, values, counts in self.variable.chunks():
                of_rows, members = self._e_step(free, self.errors, assigned, values)
                terms.append(of_rows @ counts)
                yield members * counts, values, counts

        following = self.maximize(free, rows())
        objective = torch.stack(terms).sum() - self.ridge / 2 * free.square().sum()
        return Step(objective[None], {"free": following[None]}, {})

    def project(self, state: Parameters) -> Parameters:
        return state

    def _influence(self, assigned: Tensor, values: np.ndarray) -> Tensor:
        free = self.free.clone().requires_grad_()
        of_rows = self._e_step(free, self.errors, assigned, values)[0]
        return self.by_scores @ newton.jacobian(of_rows, free)


class LogitCoefficients(_Likeliest):
    """The coefficients of membership on covariates, on the standard scale."""

    ridge = RIDGE

    def __init__(self, variable: Variable, covariates: Covariates, by_bch: bool) -> None:
        super().__init__(variable)
        self.basis, self.by_bch = Basis.of(covariates, self.rows), by_bch
        self.logit = Logit(len(self.errors), DEFAULT_SPREAD, CPU, self.basis)
        shares = variable.n_assigned / variable.n_assigned.sum()
        start = self.logit.with_shares(shares)["coefficients"]
        self.find(start.flatten(), start.numel())

    def log_joint(self, free: Tensor, values: np.ndarray) -> Tensor:
        standard = torch.from_numpy(self.basis.standardised(values))
        return (free.view(-1, len(standard)) @ standard).log_softmax(0)

    def maximize(self, free: Tensor, rows: Iterator[tuple[Tensor, np.ndarray, Tensor]]) -> Tensor:
        at = free.view(1, len(self.errors), -1)
        sums, normalizer = torch.zeros_like(at), at.new_zeros(())
        for members, values, counts in rows:
            standard = CovariateRows(torch.from_numpy(self.basis.standardised(values)), None, None)
            sums += members @ standard.values.T
            normalizer = normalizer + standard.expansion(at, torch.zeros_like(at), counts).packed()
        found = self.logit.maximize(Statistics(sums, sums, normalizer), {"coefficients": at})
        return found["coefficients"].flatten()


class NormalMeans(_Likeliest):
    """An amount's means by ML, as if it were normal with one variance in all the clusters.

    Its numbers are the means, the log-shares against the first, and the log of the SD.
    """

    def __init__(self, variable: Variable, column: Column) -> None:
        super().__init__(variable)
        variable.refuse_if_constant(column)
        self.column, errors = column, self.errors
        self._centre = float(self.rows.head(1).inputs[OUTCOMES][0, 0])
        hard = ((one_hot(own, len(errors)).T * n, y, n) for own, y, n in self.variable.chunks())
        self.find(self.maximize(errors, hard), len(errors))
        self.value = self.value + self._centre

    def log_joint(self, free: Tensor, values: np.ndarray) -> Tensor:
        means, log_odds, log_sd = free.tensor_split([len(self.errors), -1])
        z = (torch.from_numpy(values[:, 0] - self._centre) - means[:, None]) / log_sd.exp()
        log_shares = pad(log_odds, (1, 0)).log_softmax(0)
        return log_shares[:, None] - log_sd - z**2 / 2

    def maximize(self, free: Tensor, rows: Iterator[tuple[Tensor, np.ndarray, Tensor]]) -> Tensor:
        powers = (own @ torch.from_numpy((y - self._centre) ** np.arange(3)) for own, y, _ in rows)
        sizes, first, second = torch.stack(list(powers)).sum(0).T
        variance = (second - first**2 / sizes).sum() / sizes.sum()
        log_sd = variance.clamp(min=1e-12 * float(second.sum() / sizes.sum()) + 1e-200).log() / 2
        return torch.cat([first / sizes, (sizes[1:] / sizes[0]).log(), log_sd[None]])
