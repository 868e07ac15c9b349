"""q(coefficients[k, c]) = Normal(loc[k, c], scale[k, c])

The mean of the logit's normalizer has no closed form, so the ELBO takes a bound on it.
"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive, real

from mixzoo.guides.base import Guide
from mixzoo.models.membership.base import SHARES
from mixzoo.models.membership.logit import Logit
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class LogitGuide(Guide[Logit]):
    form_type = Logit

    @property
    def supports(self) -> dict[str, Constraint]:
        return {"loc": real, "scale": positive}

    def posterior(self, loc: Tensor, scale: Tensor) -> dict[str, Distribution]:
        return {"coefficients": dist.Normal(loc, scale).to_event(2)}

    def expected_natural(self, loc: Tensor, scale: Tensor) -> Natural:
        return self.part.natural_under(loc, scale**2)

    def estimate(self, loc: Tensor, scale: Tensor) -> Parameters:
        return {SHARES: self.part.shares(loc), "coefficients": loc}

    def start(self, statistics: Statistics, near: Parameters) -> Parameters:
        variance = self._best_variance(statistics).minimum(1 / self.part.largest_squares.sum())
        return self.update(statistics, {"loc": near["coefficients"], "scale": variance.sqrt()})

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        loc = self.part.newton_goal(statistics, self.part.precision)[0]
        if previous is None:
            return self.start(statistics, {"coefficients": loc})
        before, goal = previous["scale"] ** 2, self._best_variance(statistics)
        # A variance raises the bound most at the farthest row. A long step there would overshoot.
        sway = (torch.maximum(before, goal) * self.part.largest_squares).amax(-1, keepdim=True) / 2
        variance = before * (goal / before) ** (1 / (1 + sway))
        return {"loc": self.part.towards(previous["loc"], loc), "scale": variance.sqrt()}

    def _best_variance(self, statistics: Statistics) -> Tensor:
        return 1 / (self.part.precision + self.part.expansion(statistics).squares)
