"""The coefficients of a logit given the rows' components, by Metropolis-Hastings.

A proposal goes some of the way to the Newton step's goal, with noise in the shape of the curvature.
If the posterior were normal, every proposal would be accepted.
"""

from typing import NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.membership.base import SHARES
from mixzoo.models.membership.logit import Logit
from mixzoo.models.part import Statistics
from mixzoo.models.spaces import Parameters


class _Point(NamedTuple):
    position: Tensor  # [chains, K * C]
    log_density: Tensor
    goal: Tensor
    root: Tensor  # of the precision [chains, K * C, K * C]


class Langevin:
    def __init__(self, logit: Logit, data: Dataset) -> None:
        self.logit, self.data = logit, data

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        shape = current["coefficients"].shape
        here = self._point(current["coefficients"], statistics)
        # Bold moves suit many rows. Short ones keep the chains going where some level has few.
        boldness = (thresholds.TIMIDEST_MOVE ** (2 * torch.rand_like(here.goal[:, :1]) - 1)).clamp(
            max=1.0
        )
        noise = torch.randn_like(here.goal)[..., None]
        noise = torch.linalg.solve_triangular(here.root.mT, noise, upper=True)[..., 0]
        tried = (_centre_of_move(here, boldness) + boldness * noise).view(shape)
        normalizer = self.data.normalizer(self.logit.natural(tried))
        there = self._point(tried, statistics._replace(normalizer=normalizer))

        forth, back = _log_proposal(here, there, boldness), _log_proposal(there, here, boldness)
        gain = there.log_density - here.log_density + back - forth
        accepted = torch.rand_like(gain).log() < gain
        return {
            # The shares of the population, whose covariates are only sampled too.
            SHARES: dist.Dirichlet(1 + statistics.sums[..., 0]).sample(),
            "coefficients": tried.where(accepted[:, None, None], current["coefficients"]),
        }

    def _point(self, coefficients: Tensor, statistics: Statistics) -> _Point:
        logit = self.logit
        log_likelihood = logit.expected_log_likelihood(logit.natural(coefficients), statistics)
        log_prior = -logit.precision / 2 * coefficients.square().sum((-1, -2))
        goal, root = logit.newton_goal(statistics, logit.precision)
        return _Point(coefficients.flatten(-2), log_likelihood + log_prior, goal.flatten(-2), root)


def _centre_of_move(start: _Point, boldness: Tensor) -> Tensor:
    return start.goal + (1 - boldness**2).sqrt() * (start.position - start.goal)


def _log_proposal(start: _Point, end: _Point, boldness: Tensor) -> Tensor:
    """But for what is the same in both directions."""
    noise = ((end.position - _centre_of_move(start, boldness)) / boldness)[:, None] @ start.root
    return start.root.diagonal(dim1=-2, dim2=-1).log().sum(-1) - noise.square().sum((1, 2)) / 2
