"""Estimates from the assigned clusters, corrected for the errors of assignment.

BCH (Bolck, Croon and Hagenaars, 2004) weights each row by the inverse of the table of errors. ML
(Vermunt, 2010) takes the assignment as the one item of a mixture, with those errors held fixed.
Without a correction, the table of errors is the identity.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import one_hot, pad

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining.classification import Classification, Errors
from mixzoo.analysis.uncertainty.information import inverse
from mixzoo.data.covariates import Covariates, are_complete
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import OUTCOMES, Column, Table
from mixzoo.inference.algorithms.ascent import Stopping, ascend
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.execution.runtime import CPU
from mixzoo.models import newton
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.logit import DEFAULT_SPREAD, RIDGE, Logit
from mixzoo.models.membership.normalizer import CovariateRows
from mixzoo.models.part import Statistics
from mixzoo.models.spaces import Parameters, Space

_ROWS = 1 << 16  # at a time


class Variable:
    """The rows that have the input ``key`` in ``places``, and the errors of their assignment.

    ``overall`` are the errors among all rows, or None if no correction is wanted.
    """

    def __init__(
        self,
        classification: Classification,
        overall: Errors | None,
        key: str,
        places: slice,
        what: str,
    ) -> None:
        self.key, self._places, design = key, places, classification.design
        if not any(self.is_in(table).any() for table in classification.assigned):
            raise InputError(f"no row that counts has {what}")
        self.rows = Patterns(map(self._reduced, classification.assigned))
        self.n_assigned = classification.weights.new_zeros(classification.size)
        for assigned, _, counts in self.chunks():
            self.n_assigned.index_add_(0, assigned, counts)
        if not self.n_assigned.all():
            raise InputError(
                f"no row with {what} is assigned to component {int(self.n_assigned.argmin())}, "
                "so the clusters can't be compared on it"
            )
        self.n_rows, self.degrees_of_freedom = design.size_of(self.is_in)
        if not self.degrees_of_freedom:
            raise InputError(f"the rows with {what} lie in a single sampling unit")
        is_whole = overall is None or self.n_rows == design.n_rows
        self.errors = overall if is_whole else Errors(classification, self.is_in)
        if (
            self.errors
            and torch.linalg.svdvals(self.errors.table).min() < thresholds.LEAST_DISTINCTION
        ):
            raise InputError(
                f"among the rows with {what}, the assignments can't tell some components apart"
            )

    def values(self, table: Table) -> np.ndarray:
        return table.inputs[self.key][:, self._places]

    def is_in(self, table: Table) -> NDArray[np.bool_]:
        return are_complete(self.values(table))

    def _reduced(self, table: Table) -> Table:
        return table.with_inputs({self.key: self.values(table)})[np.flatnonzero(self.is_in(table))]

    def chunks(self) -> Iterator[tuple[Tensor, np.ndarray, Tensor]]:
        """The rows' assignments [n], values [n, V] and counts [n]."""
        for table in self.rows.chunks(_ROWS):
            assigned = torch.from_numpy(table.blocks[0][:, 0]).long()
            yield assigned, table.inputs[self.key], torch.from_numpy(table.frequency)


class _Estimate(ABC):
    """G numbers for each component."""

    value: Tensor  # [K, G]
    by_errors: Tensor  # [K * G, K * K], its derivatives by the table of errors

    def __init__(self, variable: Variable) -> None:
        self.variable, self.rows = variable, variable.rows
        self.errors = (
            variable.errors.table
            if variable.errors
            else torch.ones_like(variable.n_assigned).diag()
        )

    def influence(self, assigned: Tensor, table: Table) -> Tensor:
        """[K * G, n]: how one more copy of each row would move the value."""
        found = self.value.new_zeros(self.value.numel(), len(table))
        if len(used := np.flatnonzero(self.variable.is_in(table))):
            found[:, used] = self._influence(assigned[used], self.variable.values(table)[used])
        return found

    @abstractmethod
    def _influence(self, assigned: Tensor, values: np.ndarray) -> Tensor: ...


def _refuse_if_constant(variable: Variable, column: Column) -> None:
    first = variable.rows.head(1).inputs[variable.key][0, 0]
    if all((values == first).all() for _, values, _ in variable.chunks()):
        raise InputError(f"the outcome {column.name!r} is the same in every row")


class Means(_Estimate):
    """An outcome's mean, or the share of each of its levels, by BCH.

    For levels, ML gives the same wherever those shares are between 0 and 1. Elsewhere it steps in.
    """

    def __init__(self, variable: Variable, column: Column) -> None:
        super().__init__(variable)
        _refuse_if_constant(variable, column)
        errors = self.errors
        self.column = column
        self.n_levels, self.inverse = len(column.levels), torch.linalg.inv(errors)  # [w, k]
        sums = errors.new_zeros(len(errors), max(1, self.n_levels))  # by assignment
        for own, values, counts in self.variable.chunks():
            sums.index_add_(0, own, self._features(values) * counts[:, None])
        corrected, self.sizes = self.inverse.T @ sums, self.inverse.T @ variable.n_assigned
        if (self.sizes <= 0).any():
            raise InputError(
                f"too few rows of component {int(self.sizes.argmin())} have {column.name!r} to "
                "correct for wrong assignments"
            )
        self._means = self.value = corrected / self.sizes[:, None]
        if self.n_levels and (corrected < 0).any():
            joint = self._within_bounds(sums)
            self.value = joint / joint.sum(1, keepdim=True)
        gaps = self.sizes[:, None] * (self._means - self._means[:, None])  # [k, j, G]
        by_errors = torch.einsum("wk,kjg->kgjw", -self.inverse / self.sizes, gaps)
        self.by_errors = by_errors.reshape(self.value.numel(), -1)

    def _features(self, values: np.ndarray) -> Tensor:
        """[n, G]"""
        own = values == np.arange(self.n_levels) if self.n_levels else values
        return torch.from_numpy(own.astype(np.float64))

    def _within_bounds(self, counts: Tensor) -> Tensor:
        """The rows of each component and level [K, L], by EM from those of each assignment."""
        joint: Tensor = counts + 1
        for _ in range(thresholds.THIRD_STEPS):
            expected = (self.errors.T @ joint).clamp(min=1e-300)
            joint, before = joint * (self.errors @ (counts / expected)), joint
            if (joint - before).abs().max() < 1e-9 * counts.sum():
                break
        return joint

    def _influence(self, assigned: Tensor, values: np.ndarray) -> Tensor:
        weights = (self.inverse / self.sizes)[assigned].T  # [K, n]
        residuals = self._features(values).T - self._means[..., None]  # [K, G, n]
        influence: Tensor = weights[:, None] * residuals
        return influence.flatten(end_dim=1)


class _Likeliest(_Estimate):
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
            of_rows = self._e_step(both[:size], both[size:].view_as(self.errors), assigned, values)[
                0
            ]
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
        errors = self.errors
        self.basis, self.by_bch = Basis.of(covariates, self.rows), by_bch
        self.logit = Logit(len(errors), DEFAULT_SPREAD, CPU, self.basis)
        start = self.logit.with_shares(variable.n_assigned / variable.n_assigned.sum())[
            "coefficients"
        ]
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
        _refuse_if_constant(variable, column)
        errors = self.errors
        self.column = column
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
