"""Every row has the same chance of each cluster.

weights ~ Dirichlet(concentration)
z[n]    ~ Categorical(weights)
"""

import copy
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from mixzoo.data.errors import InputError
from mixzoo.models.membership.base import Membership
from mixzoo.models.part import normalized
from mixzoo.models.priors import checked_support, from_data, is_distribution, moved
from mixzoo.models.spaces import Parameters


class Weights(Membership):
    """``prior`` is a concentration, one for each component, or any distribution on the simplex."""

    name, kind = "weights", "dirichlet"

    def __init__(
        self, n_components: int, prior: Any = 1.0, device: torch.device | str = "cpu"
    ) -> None:
        self.n_components, self.device = n_components, torch.device(device)
        self.given = (
            copy.deepcopy(prior) if not is_distribution(prior) else moved(prior, self.device)
        )
        self.supports = self.prior_supports = {"weights": constraints.simplex}
        self.priors = {"weights": (prior := self._prior(prior))}
        checked_support(prior, "the prior of the weights", constraints.simplex)
        if prior.batch_shape or prior.event_shape != (n_components,):
            raise InputError(f"the prior of the weights must be over {n_components} components")

    def like(self, n_components: int, device: torch.device) -> Self:
        return type(self)(n_components, self.given, device)

    def distribution(self, weights: Tensor) -> Distribution:
        # As probs, they would be clamped at 1e-16.
        return dist.Categorical(logits=weights.clamp(min=1e-300).log())

    def shares(self, weights: Tensor) -> Tensor:
        return weights

    def with_shares(self, shares: Tensor) -> Parameters:
        return {"weights": shares}

    def project(self, weights: Tensor) -> Parameters:
        return {"weights": normalized(weights)}

    def _prior(self, given: Any) -> Any:
        if is_distribution(given):
            return moved(from_data(given), self.device)
        try:
            concentration = np.broadcast_to(np.asarray(given, dtype=np.float64), self.n_components)
        except (TypeError, ValueError):
            raise InputError(
                "the prior of the weights must be one positive number, one for each component, or "
                "a distribution, and must suit every K that is fitted"
            ) from None
        return dist.Dirichlet(self.tensor(concentration), validate_args=False)
