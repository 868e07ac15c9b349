"""Hamiltonian Monte Carlo on all the parameters at once, with the rows' components summed out.

Where clusters overlap in a large table, the assignments pin the parameters and the parameters pin
the assignments, so Gibbs creeps along the posterior's ridges. This takes long strides there.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.posterior import LogPosterior
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


class Stride(NamedTuple):
    following: Parameters
    acceptance: Tensor  # the mean chance, over the chains


class Hamiltonian:
    """It moves in the shape of the earlier ``draws`` [M, ...], on the unconstrained scale."""

    def __init__(self, model: MixtureModel, data: Dataset, draws: Parameters) -> None:
        self.model, self.posterior = model, LogPosterior(model, data)
        covariance = torch.atleast_2d(self.posterior.position(draws).T.cov())  # [U, U]
        ridge = thresholds.METRIC_RIDGE * covariance.diagonal() + 1e-300
        self.root: Tensor = torch.linalg.cholesky_ex(covariance + ridge.diag()).L

    def step(self, state: Parameters, step_size: float) -> Stride:
        position = first = self.posterior.position(state)  # [C, U]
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
        return Stride({**state, **self.posterior.parameters(position)}, chance.mean())

    def _log_density(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """[C], and its gradient [C, U] in the units of the metric."""
        log_density, slope, _ = self.posterior.at(position)
        return log_density, slope @ self.root

    def _is_valid(self, position: Tensor) -> Tensor:
        """[C]: whether it is within every limit, such as the floor of a variance."""
        allowed = self.posterior.position(self.model.project(self.posterior.parameters(position)))
        return torch.isclose(allowed, position, rtol=1e-6, atol=1e-3).all(1)
