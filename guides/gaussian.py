"""q(mean[k, d]) = Normal(loc, spread) and q(variance[k, d]) = InverseGamma(shape, scale)"""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, interval, positive

from mixzoo.guides.base import Guide
from mixzoo.models.families.gaussian import Gaussian
from mixzoo.models.part import Natural, Statistics
from mixzoo.models.spaces import Parameters


class GaussianGuide(Guide[Gaussian]):
    form_type = Gaussian
    prior_types = {"mean": torch.distributions.Normal, "variance": dist.InverseGamma}

    @property
    def supports(self) -> dict[str, Constraint]:
        # A wide interval puts the location on the data's scale for optimisers such as Adam.
        centre, reach = self.part.constants["centre"], self.part.constants["reach"]
        reach = reach + (self.priors["mean"].loc - centre).abs()
        location = interval(centre - reach, centre + reach)
        return {"loc": location, "spread": positive, "shape": positive, "scale": positive}

    def posterior(
        self, loc: Tensor, spread: Tensor, shape: Tensor, scale: Tensor
    ) -> dict[str, Distribution]:
        return {"mean": dist.Normal(loc, spread), "variance": dist.InverseGamma(shape, scale)}

    def expected_natural(
        self, loc: Tensor, spread: Tensor, shape: Tensor, scale: Tensor
    ) -> Natural:
        offset = loc - self.part.constants["centre"]
        log_variance = scale.log() - shape.digamma()
        return self.part.from_moments(offset, offset**2 + spread**2, shape / scale, log_variance)

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The mean given the variance, then the variance given the new mean."""
        of_mean, of_variance = self.priors["mean"], self.priors["variance"]
        centre, n_observed = self.part.constants["centre"], statistics.n_observed
        first, second = statistics.sums[..., 0::2], statistics.sums[..., 1::2]
        known = self.estimate(**previous) if previous else self.part.maximize(statistics, None)
        precision = 1 / known["variance"]
        certainty = of_mean.scale**-2 + n_observed * precision
        offset = ((of_mean.loc - centre) / of_mean.scale**2 + first * precision) / certainty
        squares = second - 2 * offset * first + n_observed * (offset**2 + 1 / certainty)
        shape = of_variance.concentration + n_observed / 2
        least = shape * self.part.least_variance(offset + centre)
        scale = (of_variance.rate + squares / 2).maximum(least)
        return {"loc": offset + centre, "spread": certainty.rsqrt(), "shape": shape, "scale": scale}

    def estimate(self, loc: Tensor, spread: Tensor, shape: Tensor, scale: Tensor) -> Parameters:
        # One over the mean precision: a nearly empty component's variance has no mean.
        return {"mean": loc, "variance": scale / shape}
