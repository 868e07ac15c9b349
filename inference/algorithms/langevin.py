"""The coefficients of a logit given the rows' components, by Metropolis-Hastings.

A proposal goes some of the way to the Newton step's goal, with noise in the shape of the curvature.
If the posterior were normal, every proposal would be accepted.
"""

from collections.abc import Callable
from typing import NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor

from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.markov.chain import counts_in, shares_in
from mixzoo.models.markov.logit import LogitMarkov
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
        def statistics_at(tried: Tensor) -> Statistics:
            return statistics._replace(normalizer=self.data.normalizer(self.logit.natural(tried)))

        moved = _moved(self.logit, current["coefficients"], statistics, statistics_at)
        # The shares of the population, whose covariates are only sampled too.
        return {SHARES: dist.Dirichlet(1 + statistics.sums[..., 0]).sample(), "coefficients": moved}


class ChainLangevin:
    """Given the paths, a chain's logits are independent, and each moves as a mixture's does."""

    def __init__(self, chain: LogitMarkov) -> None:
        self.chain = chain

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        found = shares_in(statistics)
        for name, choice in self.chain.choices(counts_in(statistics)).items():
            each = choice._replace(counts=choice.counts.flatten(end_dim=-3))
            own = current[name].flatten(end_dim=-3)
            moved = _moved(self.chain.logits[name], own, each.statistics(own), each.statistics)
            found[name] = moved.view(current[name].shape)
        return found


def _moved(
    logit: Logit,
    coefficients: Tensor,
    statistics: Statistics,
    statistics_at: Callable[[Tensor], Statistics],
) -> Tensor:
    """[chains, K, C], after one move from where the ``statistics`` were taken."""
    here = _point(logit, coefficients, statistics)
    # Bold moves suit many rows. Short ones keep the chains going where some level has few.
    boldness = thresholds.TIMIDEST_MOVE ** (2 * torch.rand_like(here.goal[:, :1]) - 1)
    boldness = boldness.clamp(max=1.0)
    noise = torch.randn_like(here.goal)[..., None]
    noise = torch.linalg.solve_triangular(here.root.mT, noise, upper=True)[..., 0]
    tried = (_centre_of_move(here, boldness) + boldness * noise).view(coefficients.shape)
    there = _point(logit, tried, statistics_at(tried))

    forth, back = _log_proposal(here, there, boldness), _log_proposal(there, here, boldness)
    gain = there.log_density - here.log_density + back - forth
    moved: Tensor = tried.where((torch.rand_like(gain).log() < gain)[:, None, None], coefficients)
    return moved


def _point(logit: Logit, coefficients: Tensor, statistics: Statistics) -> _Point:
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
