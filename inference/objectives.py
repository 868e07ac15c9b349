"""The likelihood and the ELBO of a batch of starts, each with the step that raises it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mixzoo.guides.posterior import Posterior
from mixzoo.inference.ascent import Step
from mixzoo.inference.dataset import Dataset


@dataclass(frozen=True)
class Likelihood:
    """EM. ``weights`` [S, N] give each start its own frequencies."""

    data: Dataset
    dtype: torch.dtype = torch.float64
    weights: Tensor | None = None

    def begin(self, theta: Tensor) -> Tensor:
        return theta

    def estimate(self, point: Tensor) -> Tensor:
        return point

    def step(self, points: Tensor, starts: Tensor) -> Step:
        coefficients = self.data.layout.coefficients(points)
        weights = None if self.weights is None else self.weights[starts]
        log_likelihood, statistics = self.data.expect(coefficients, self.dtype, weights)
        q = (coefficients * statistics).sum((1, 2)) + self.data.log_base
        return Step(log_likelihood, self.data.layout.maximize(statistics, points), {"q": q})

    def project(self, points: Tensor) -> Tensor:
        return self.data.layout.project(points)

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.data.layout.bounds


@dataclass(frozen=True)
class Evidence:
    """The steps that natural-gradient SVI takes, for many starts at once and without Pyro."""

    data: Dataset
    posterior: Posterior
    dtype: torch.dtype = torch.float64

    def begin(self, theta: Tensor) -> Tensor:
        """The posterior given the memberships that ``theta`` implies."""
        _, statistics = self.data.expect(self.data.layout.coefficients(theta), self.dtype)
        return self.posterior.update(statistics)

    def estimate(self, point: Tensor) -> Tensor:
        return self.posterior.estimate(point)

    def step(self, points: Tensor, starts: Tensor) -> Step:
        value, statistics = self.data.expect(self.posterior.coefficients(points), self.dtype)
        elbo = value - self.posterior.divergence(points)
        return Step(elbo, self.posterior.update(statistics, points), {})

    def project(self, points: Tensor) -> Tensor:
        return points

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.posterior.bounds
