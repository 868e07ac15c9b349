"""q(mean[k, d]) = Normal(loc, spread) and q(variance[k, d]) = InverseGamma(shape, scale)"""

from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, interval, positive

from mixzoo.guides.base import ConjugateGuide
from mixzoo.models.families.gaussian import Gaussian
from mixzoo.models.families.lognormal import Lognormal
from mixzoo.models.part import KernelForm, Natural, Statistics
from mixzoo.models.spaces import Parameters


class GaussianGuide(ConjugateGuide[Gaussian]):
    form_type: ClassVar[type[KernelForm]] = Gaussian
    prior_types = {"mean": torch.distributions.Normal, "variance": dist.InverseGamma}

    def __init__(self, part: Gaussian, form: KernelForm) -> None:
        super().__init__(part, form)
        self._mean_name, self._variance_name = self.prior_types
        self.shared = ("shape", "scale") if part.shared else ()

    @property
    def supports(self) -> dict[str, Constraint]:
        location = within_reach(self.part, self.priors[self._mean_name].loc)
        return {"loc": location, "spread": positive, "shape": positive, "scale": positive}

    def posterior(
        self, loc: Tensor, spread: Tensor, shape: Tensor, scale: Tensor
    ) -> dict[str, Distribution]:
        return self.part.named(dist.Normal(loc, spread), dist.InverseGamma(shape, scale))

    def expected_natural(
        self, loc: Tensor, spread: Tensor, shape: Tensor, scale: Tensor
    ) -> Natural:
        offset = loc - self.part.constants["centre"]
        log_variance = scale.log() - shape.digamma()
        return self.part.from_moments(offset, offset**2 + spread**2, shape / scale, log_variance)

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The mean given the variance, then the variance given the new mean."""
        if previous:
            variance = previous["scale"] / previous["shape"]
        else:
            variance = self.part.maximize(statistics, None)[self._variance_name]
        loc, spread = self._mean_given(variance, statistics)
        shape, scale = self._variance_given(loc, spread, statistics)
        return {"loc": loc, "spread": spread, "shape": shape, "scale": scale}

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        mean = dist.Normal(*self._mean_given(current[self._variance_name], statistics)).sample()
        variance = dist.InverseGamma(*self._variance_given(mean, 0.0, statistics)).sample()
        return self.part.project(mean, variance.clamp(max=1e100))

    def _mean_given(self, variance: Tensor, statistics: Statistics) -> tuple[Tensor, Tensor]:
        """Its location and its spread."""
        prior, centre = self.priors[self._mean_name], self.part.constants["centre"]
        certainty = prior.scale**-2 + statistics.n_observed / variance
        pull = (prior.loc - centre) / prior.scale**2 + statistics.sums[..., 0::2] / variance
        return pull / certainty + centre, certainty.rsqrt()

    def _variance_given(
        self, loc: Tensor, spread: Tensor | float, statistics: Statistics
    ) -> tuple[Tensor, Tensor]:
        """Its shape and its scale."""
        prior, offset = self.priors[self._variance_name], loc - self.part.constants["centre"]
        first, second = statistics.sums[..., 0::2], statistics.sums[..., 1::2]
        squares = second - 2 * offset * first + statistics.n_observed * (offset**2 + spread**2)
        shape = prior.concentration + self.part.pooled(statistics.n_observed) / 2
        scale = prior.rate + self.part.pooled(squares) / 2
        return shape, scale.maximum(shape * self.part.floor(loc))

    def estimate(self, loc: Tensor, spread: Tensor, shape: Tensor, scale: Tensor) -> Parameters:
        # One over the mean precision, for a nearly empty component's variance has no mean.
        return self.part.named(loc, self._widened(scale / shape, spread**2))

    def estimate_from(self, draws: Parameters) -> Parameters:
        means, variances = draws[self._mean_name], draws[self._variance_name]
        return self.part.named(
            means.mean(0), self._widened(variances.median(0).values, means.var(0))
        )

    def _widened(self, variance: Tensor, doubt: Tensor) -> Tensor:
        """To the doubt about the mean, or an empty component would be a spike that claims rows."""
        return variance if self.shared else variance.maximum(doubt)


class LognormalGuide(GaussianGuide):
    """The same for the mean and the variance of the logs."""

    form_type = Lognormal
    prior_types = dict(zip(Lognormal.domains, GaussianGuide.prior_types.values(), strict=True))


def within_reach(part: Gaussian, prior_mean: Tensor) -> Constraint:
    """A wide interval, which puts a location on the data's scale for optimisers such as Adam."""
    centre = part.constants["centre"]
    reach = part.constants["reach"] + (prior_mean - centre).abs()
    return interval(centre - reach, centre + reach)
