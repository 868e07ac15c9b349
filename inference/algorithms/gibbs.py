"""Gibbs sampling: draw each row's component, and then each part's parameters given those.

The rows reach the parameters only through their sufficient statistics, as in EM. So a sweep is the
kernel's two products with a draw between them, and chains are a batch, as starts are.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mixzoo.guides.base import ConjugateGuide
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference import thresholds
from mixzoo.inference.algorithms.langevin import ChainLangevin, Langevin
from mixzoo.inference.algorithms.metropolis import Metropolis
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.models.markov.logit import LogitMarkov
from mixzoo.models.membership.logit import Logit
from mixzoo.models.spaces import Parameters, stacked


class Move(NamedTuple):
    log_likelihood: Tensor  # [C], of each chain's state as it was given
    following: Parameters


class Gibbs:
    """Its state is the model's parameters. The chains set out from ``estimate``."""

    def __init__(
        self, mean_field: MeanField, data: Dataset, estimate: Parameters, n_chains: int
    ) -> None:
        self.data, self.parts, feature_map = data, mean_field.model.parts, data.feature_map
        self.dtype = data.precision_for(n_chains * mean_field.model.n_components)
        if (
            feature_map.membership.keeps_shares
        ):  # a logit's moves are accepted on small differences of large sums
            self.dtype = torch.float64
        # Each worker draws for its own rows, and all draw the same parameters.
        self.row_generator = torch.Generator(feature_map.device)
        statistics = data.e_step(feature_map.coefficients(stacked(estimate))).statistics
        # The posterior given those is inside every prior's support, where EM's estimate may not be.
        near = mean_field.estimate(mean_field.settled(statistics, stacked(estimate)))
        self.first = {name: own.expand(n_chains, *own.shape[1:]) for name, own in near.items()}
        self.conditionals: list[ConjugateGuide[Any] | Langevin | ChainLangevin | Metropolis] = []
        for guide, own in zip(mean_field.guides, feature_map.by_part(statistics), strict=True):
            if isinstance(guide, ConjugateGuide):
                self.conditionals.append(guide)
            elif isinstance(guide.part, Logit):
                self.conditionals.append(Langevin(guide.part, data))
            elif isinstance(guide.form, LogitMarkov):
                self.conditionals.append(ChainLangevin(guide.form))
            else:
                self.conditionals.append(
                    Metropolis(guide.part, guide.form, own, guide.part.own(near))
                )

    def step(self, state: Parameters) -> Move:
        """Several sweeps, for neighbouring ones are too alike to be worth keeping."""
        first = last = self._sweep(state)
        for _ in range(thresholds.SWEEPS_IN_STEP - 1):
            last = self._sweep(last.following)
        return first._replace(following=last.following)

    def _sweep(self, state: Parameters) -> Move:
        feature_map = self.data.feature_map
        coefficients = feature_map.coefficients(state)
        log_likelihood, statistics = self.data.e_step(
            coefficients, self.dtype, generator=self.row_generator
        )
        following: dict[str, Tensor] = {}
        by_part = zip(self.parts, self.conditionals, feature_map.by_part(statistics), strict=True)
        for part, conditional, own in by_part:
            following |= part.qualified(conditional.draw(own, part.own(state)))
        return Move(log_likelihood, following)
