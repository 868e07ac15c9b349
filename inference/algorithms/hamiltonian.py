"""Hamiltonian Monte Carlo on all the parameters at once, with the rows' components summed out.

Where clusters overlap in a large table, the assignments pin the parameters and the parameters pin
the assignments, so Gibbs creeps along the posterior's ridges. This takes long strides there.
The likelihood's gradient is the E-step's statistics, so it runs on the kernel too.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


class Stride(NamedTuple):
    following: Parameters
    acceptance: Tensor  # the mean chance, over the chains


class Hamiltonian:
    """It moves in the shape of the earlier ``draws`` [M, ...], on the unconstrained scale."""

    def __init__(self, model: MixtureModel, data: Dataset, draws: Parameters) -> None:
        self.model, self.data = model, data
        # For each part: which of its numbers a position holds, and where each of them stands.
        self._held, self._places = zip(
            *(
                part.numbering(model.n_components).unique(return_inverse=True)
                for part in model.parts
            ),
            strict=True,
        )
        covariance = torch.atleast_2d(self._free(draws).T.cov())  # [U, U]
        ridge = thresholds.METRIC_RIDGE * covariance.diagonal() + 1e-300
        self.root: Tensor = torch.linalg.cholesky_ex(covariance + ridge.diag()).L

    def step(self, state: Parameters, step_size: float) -> Stride:
        position = first = self._free(state)  # [C, U]
        # Each chain has its own step size, so that some suit wherever the posterior is narrow.
        size = step_size * (0.2 + 1.2 * torch.rand_like(first[:, :1]))
        momentum = torch.randn_like(first)
        log_density, slope = self._log_density(position)
        energy = momentum.square().sum(1) / 2 - log_density
        for _ in range(thresholds.LEAPFROGS):
            momentum = momentum + size / 2 * slope
            position = position + size * momentum @ self.root.T
            log_density, slope = self._log_density(position)
            momentum = momentum + size / 2 * slope
        gain = energy - (momentum.square().sum(1) / 2 - log_density)
        chance = gain.nan_to_num(-math.inf).clamp(max=0).exp() * self._is_valid(position)
        position = position.where((torch.rand_like(chance) < chance)[:, None], first)
        return Stride({**state, **self._parameters(position)}, chance.mean())

    def _log_density(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """[C], and its gradient [C, U] in the units of the metric."""
        with torch.enable_grad():
            position = position.detach().requires_grad_()
            log_prior = sum(
                part.prior_unconstrained.log_prior(own).reshape(len(own), -1).sum(1)
                for part, own in zip(self.model.parts, self._by_part(position), strict=True)
            )
            coefficients = self.data.feature_map.coefficients(self._parameters(position))
            log_likelihood, statistics = self.data.e_step(coefficients.detach())
            same_slope = log_prior + self.data.feature_map.expected_log_joint(
                coefficients, statistics
            )
            (slope,) = torch.autograd.grad(same_slope.sum(), position)
        return (log_likelihood + log_prior).detach(), slope.nan_to_num(0.0, 0.0, 0.0) @ self.root

    def _is_valid(self, position: Tensor) -> Tensor:
        """[C]: whether it is within every limit, such as the floor of a variance."""
        allowed = self._free(self.model.project(self._parameters(position)))
        return torch.isclose(allowed, position, rtol=1e-6, atol=1e-3).all(1)

    def _free(self, parameters: Parameters) -> Tensor:
        pieces = (part.prior_unconstrained.free(part.own(parameters)) for part in self.model.parts)
        return torch.cat(
            [own.flatten(1)[:, held] for own, held in zip(pieces, self._held, strict=True)], 1
        )

    def _by_part(self, position: Tensor) -> list[Tensor]:
        pieces = position.split([len(held) for held in self._held], 1)
        return [
            part.prior_unconstrained.within_reach(own[:, places])
            for part, own, places in zip(self.model.parts, pieces, self._places, strict=True)
        ]

    def _parameters(self, position: Tensor) -> Parameters:
        found: dict[str, Tensor] = {}
        for part, own in zip(self.model.parts, self._by_part(position), strict=True):
            found |= part.qualified(part.tied(part.prior_unconstrained.constrained(own), 1))
        return found
