"""Expectation-maximisation, which raises the likelihood."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, Space


@dataclass(frozen=True)
class EM:
    """Its state is the model's parameters. ``counts`` [S, N] give each start its own data."""

    model: MixtureModel
    data: Dataset
    dtype: torch.dtype = torch.float64
    counts: Tensor | None = None

    @property
    def space(self) -> Space:
        return self.model.space

    def init(self, parameters: Parameters) -> Parameters:
        return parameters

    def step(self, state: Parameters, starts: Tensor) -> Step:
        coefficients = self.coefficients(state)
        counts = None if self.counts is None else self.counts[starts]
        log_likelihood, statistics = self.data.e_step(coefficients, self.dtype, counts)
        q = (coefficients * statistics).sum((1, 2)) + self.data.log_base
        return Step(log_likelihood, self.data.feature_map.maximize(statistics, state), {"q": q})

    def estimate(self, state: Parameters) -> Parameters:
        return state

    def coefficients(self, state: Parameters) -> Tensor:
        return self.data.feature_map.coefficients(state)

    def project(self, state: Parameters) -> Parameters:
        return self.model.project(state)
