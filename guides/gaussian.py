"""q(mean[k, d]) = Normal(loc, spread) and q(variance[k, d]) = InverseGamma(shape, scale)"""

import pyro.distributions as dist
from torch import Tensor
from torch.distributions.constraints import Constraint, interval, positive

from mixzoo.guides.family import FamilyGuide
from mixzoo.models.family import Natural
from mixzoo.models.gaussian import Gaussian


class GaussianGuide(FamilyGuide[Gaussian]):
    @property
    def constraints(self) -> dict[str, Constraint]:
        # A wide interval puts the location on the data's scale for optimisers such as Adam.
        centre, reach = self.constants["centre"], self.constants["reach"]
        reach = reach + (self.constants["mean"] - centre).abs()
        location = interval(centre - reach, centre + reach)
        return {"loc": location, "spread": positive, "shape": positive, "scale": positive}

    def posterior(self, phi: Tensor) -> dict[str, dist.TorchDistribution]:
        loc, spread, shape, scale = phi.unbind(-1)
        return {"mean": dist.Normal(loc, spread), "variance": dist.InverseGamma(shape, scale)}

    def expected_natural(self, phi: Tensor) -> Natural:
        loc, spread, shape, scale = phi.unbind(-1)
        offset = loc - self.constants["centre"]
        log_variance = scale.log() - shape.digamma()
        return self.family.from_moments(offset, offset**2 + spread**2, shape / scale, log_variance)

    def update(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        """The mean given the variance, then the variance given the new mean."""
        prior, centre = self.constants, self.constants["centre"]
        theta = (
            self.family.maximize(sums, observed, None)
            if previous is None
            else self.estimate(previous)
        )
        precision = 1 / theta[..., 1]
        first, second = sums.chunk(2, dim=-1)
        certainty = prior["spread"] ** -2 + observed * precision
        offset = ((prior["mean"] - centre) / prior["spread"] ** 2 + first * precision) / certainty
        squares = second - 2 * offset * first + observed * (offset**2 + 1 / certainty)
        shape = prior["shape"] + observed / 2
        least = shape * self.family.least_variance(offset + centre)
        scale = (prior["scale"] + squares / 2).maximum(least)
        return self.family.pack([offset + centre, certainty.rsqrt(), shape, scale])

    def estimate(self, phi: Tensor) -> Tensor:
        # One over the mean precision: a nearly empty component's variance has no mean.
        loc, _, shape, scale = phi.unbind(-1)
        return self.family.pack([loc, scale / shape])
