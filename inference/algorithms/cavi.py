"""Coordinate ascent variational inference, which raises the ELBO."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mixzoo.guides.mean_field import MeanField
from mixzoo.guides.normal import NormalGuide
from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, Space


@dataclass
class CAVI:
    """Its state is the guide's parameters.

    Its steps are those of natural-gradient SVI, for many starts at once and without Pyro.
    """

    mean_field: MeanField
    data: Dataset
    dtype: torch.dtype = torch.float64

    @property
    def model(self) -> MixtureModel:
        return self.mean_field.model

    @property
    def space(self) -> Space:
        return self.mean_field.space

    def init(self, parameters: Parameters) -> Parameters:
        """The posterior given the responsibilities that the parameters imply."""
        coefficients = self.data.feature_map.coefficients(parameters)
        statistics = self.data.e_step(coefficients, self.dtype).statistics
        return self.mean_field.start(statistics, parameters)

    def step(self, state: Parameters, starts: Tensor | None = None) -> Step:
        expected, statistics = self.data.e_step(self.coefficients(state), self.dtype)
        elbo = expected - self.penalty(state)
        return Step(elbo, self.mean_field.update(statistics, state), {}).agreed(self.data.workers)

    def penalty(self, state: Parameters) -> Tensor:
        return self.mean_field.divergence(state)

    @property
    def has_inner_steps(self) -> bool:
        """Whether some guide's update only moves towards its best."""
        return any(isinstance(guide, NormalGuide) for guide in self.mean_field.guides)

    def estimate(self, state: Parameters) -> Parameters:
        return self.mean_field.estimate(state)

    def coefficients(self, state: Parameters) -> Tensor:
        return self.mean_field.coefficients(state)

    def project(self, state: Parameters) -> Parameters:
        return state
