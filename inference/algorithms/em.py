"""Expectation-maximisation, which raises the likelihood."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mixzoo.inference.algorithms.base import Step
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.families.forms import Tabulated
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

    def step(self, state: Parameters, starts: Tensor | None = None) -> Step:
        coefficients = self.coefficients(state)
        counts = None if self.counts is None else self.counts[starts]
        log_likelihood, statistics = self.data.e_step(coefficients, self.dtype, counts)
        feature_map = self.data.feature_map
        q = feature_map.expected_log_joint(coefficients, statistics) + self.data.log_base
        objective = log_likelihood - self.penalty(state)
        diagnostics = {"log_likelihood": log_likelihood, "q": q}
        following = feature_map.maximize(statistics, state)
        return Step(objective, following, diagnostics).agreed(self.data.workers)

    def penalty(self, state: Parameters) -> Tensor | float:
        return self.model.membership.penalty(**self.model.membership.own(state))

    @property
    def has_inner_steps(self) -> bool:
        """Whether some family's M-step only moves towards its maximum."""
        return any(isinstance(form, Tabulated) for form in self.data.feature_map.family_forms)

    def estimate(self, state: Parameters) -> Parameters:
        return state

    def coefficients(self, state: Parameters) -> Tensor:
        return self.data.feature_map.coefficients(state)

    def project(self, state: Parameters) -> Parameters:
        return self.model.project(state)
