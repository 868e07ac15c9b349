"""The mean-field posterior of all of a mixture's parameters, as one tensor.

``phi`` is [..., K, Q]: each component's weight concentration, then every family's parameters.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyro.distributions as dist
from torch import Tensor
from torch.distributions import kl_divergence
from torch.distributions.constraints import Constraint, positive

from mixzoo.guides.bernoulli import BernoulliGuide
from mixzoo.guides.categorical import CategoricalGuide, expected_log
from mixzoo.guides.family import FamilyGuide
from mixzoo.guides.gaussian import GaussianGuide
from mixzoo.guides.negative_binomial import NegativeBinomialGuide
from mixzoo.guides.poisson import PoissonGuide
from mixzoo.models.layout import Layout, join_state, split_state, state_bounds

GUIDES: dict[str, type[FamilyGuide[Any]]] = {
    "bernoulli": BernoulliGuide,
    "categorical": CategoricalGuide,
    "poisson": PoissonGuide,
    "negative_binomial": NegativeBinomialGuide,
    "gaussian": GaussianGuide,
}
WEIGHTS = "weights.concentration"


class Posterior:
    def __init__(self, layout: Layout, weight_concentration: Tensor) -> None:
        self.layout = layout
        self.weight_prior = dist.Dirichlet(weight_concentration)
        self.guides = [GUIDES[family.name](family) for family in layout.families]
        self._shapes = [(guide.family.n_columns, guide.width) for guide in self.guides]

    def split(self, phi: Tensor) -> tuple[Tensor, list[tuple[FamilyGuide[Any], Tensor]]]:
        """The weight concentrations [..., K], and each guide with its part [..., K, D, Q]."""
        concentration, parts = split_state(phi, self._shapes)
        return concentration, list(zip(self.guides, parts, strict=True))

    def coefficients(self, phi: Tensor) -> Tensor:
        """The layout's coefficients, averaged over the posterior."""
        concentration, parts = self.split(phi)
        naturals = [guide.expected_natural(part) for guide, part in parts]
        return self.layout.assemble(naturals, expected_log(concentration))

    def update(self, statistics: Tensor, previous: Tensor | None = None) -> Tensor:
        """Where a natural-gradient step of size 1 lands."""
        olds = (
            [None] * len(self.guides)
            if previous is None
            else split_state(previous, self._shapes)[1]
        )
        sums = self.layout.by_family(statistics)
        parts = [g.update(*s, old) for g, s, old in zip(self.guides, sums, olds, strict=True)]
        return join_state(self.weight_prior.concentration + statistics[..., 0], parts)

    def divergence(self, phi: Tensor) -> Tensor:
        """KL(posterior || prior) [...]."""
        concentration, parts = self.split(phi)
        of_weights = kl_divergence(dist.Dirichlet(concentration), self.weight_prior)
        return sum((guide.divergence(part).sum((-1, -2)) for guide, part in parts), of_weights)

    def estimate(self, phi: Tensor) -> Tensor:
        """The posterior mean, as the layout's parameters [..., K, P]."""
        concentration, parts = self.split(phi)
        weights = concentration / concentration.sum(-1, keepdim=True)
        return join_state(weights, [guide.estimate(part) for guide, part in parts])

    @cached_property
    def constraints(self) -> dict[str, Constraint]:
        """Every variational parameter, under its name in Pyro's store."""
        return {WEIGHTS: positive} | {
            f"{guide.family.site}.q_{name}": constraint
            for guide in self.guides
            for name, constraint in guide.constraints.items()
        }

    def named(self, phi: Tensor) -> dict[str, Tensor]:
        concentration, parts = self.split(phi)
        values = [value for guide, part in parts for value in guide.family.unpack(part)]
        return dict(zip(self.constraints, [concentration, *values], strict=True))

    def joined(self, named: Mapping[str, Tensor]) -> Tensor:
        values = (named[name] for name in self.constraints)
        first = next(values)
        parts = [g.family.pack([next(values) for _ in g.constraints]) for g in self.guides]
        return join_state(first, parts)

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        supports = [list(guide.constraints.values()) for guide in self.guides]
        return state_bounds((0.0, math.inf), self.layout.families, supports)
