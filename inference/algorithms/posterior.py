"""The log-posterior of all the parameters as one vector, with the rows' components summed out.

The likelihood's gradient is the E-step's statistics, so it runs on the kernel too.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters


class Slope(NamedTuple):
    log_density: Tensor  # [C]
    gradient: Tensor  # [C, U]
    statistics: Tensor  # [C, K, F]


class LogPosterior:
    """A position is U unconstrained numbers. The prior is raised to ``power``."""

    def __init__(self, model: MixtureModel, data: Dataset, power: float = 1.0) -> None:
        self.model, self.data, self.power = model, data, power
        # For each part: which of its numbers a position holds, and where each of them stands.
        self._held, self.places, first = list[Tensor](), list[Tensor](), 0
        for part in model.parts:
            held, places = part.numbering(model.n_components).unique(return_inverse=True)
            self._held.append(held)
            self.places.append(first + places)
            first += len(held)

    def at(self, position: Tensor) -> Slope:
        with torch.enable_grad():
            position = position.detach().requires_grad_()
            log_prior = self.power * sum(
                part.prior_unconstrained.log_prior(own).reshape(len(own), -1).sum(1)
                for part, own in zip(self.model.parts, self._by_part(position), strict=True)
            )
            feature_map = self.data.feature_map
            coefficients = feature_map.coefficients(self.parameters(position))
            log_likelihood, statistics = self.data.e_step(coefficients.detach())
            same_slope = log_prior + feature_map.expected_log_joint(coefficients, statistics)
            (slope,) = torch.autograd.grad(same_slope.sum(), position)
        return Slope((log_likelihood + log_prior).detach(), slope.nan_to_num(0, 0, 0), statistics)

    def position(self, parameters: Parameters) -> Tensor:
        pieces = (part.prior_unconstrained.free(part.own(parameters)) for part in self.model.parts)
        return torch.cat(
            [own.flatten(1)[:, held] for own, held in zip(pieces, self._held, strict=True)], 1
        )

    def parameters(self, position: Tensor) -> Parameters:
        found: dict[str, Tensor] = {}
        for part, own in zip(self.model.parts, self._by_part(position), strict=True):
            found |= part.qualified(part.tied(part.prior_unconstrained.constrained(own), 1))
        return found

    def _by_part(self, position: Tensor) -> list[Tensor]:
        return [
            part.prior_unconstrained.within_reach(position[:, places])
            for part, places in zip(self.model.parts, self.places, strict=True)
        ]
