"""q(mean[k]) = MultivariateNormal(loc, doubt) and q(covariance[k]) = InverseWishart(df, scale)"""

from functools import cached_property
from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, greater_than

from mixzoo.guides.base import ConjugateGuide
from mixzoo.guides.gaussian import within_reach
from mixzoo.models.families.joint.correlated import CorrelatedGaussian, CorrelatedLognormal
from mixzoo.models.matrices import (
    InverseWishart,
    cholesky,
    covariance_matrix,
    diagonal,
    floored,
    inverse_and_log_det,
    outer,
    times,
)
from mixzoo.models.part import KernelForm, Natural, Statistics
from mixzoo.models.spaces import Parameters


class CorrelatedGaussianGuide(ConjugateGuide[CorrelatedGaussian]):
    form_type: ClassVar[type[KernelForm]] = CorrelatedGaussian
    prior_types = {"mean": torch.distributions.MultivariateNormal, "covariance": InverseWishart}

    def __init__(self, part: CorrelatedGaussian, form: KernelForm) -> None:
        super().__init__(part, form)
        self._mean_name, self._covariance_name = self.prior_types
        self.shared = ("df", "scale") if part.shared else ()

    @property
    def supports(self) -> dict[str, Constraint]:
        return {
            "loc": within_reach(self.part, self.priors[self._mean_name].loc),
            "doubt": covariance_matrix,
            "df": greater_than(self.part.n_columns - 1.0),
            "scale": covariance_matrix,
        }

    def event_shape(self, name: str) -> tuple[int, ...]:
        return (self.part.n_columns,) * {"df": 0, "loc": 1}.get(name, 2)

    def posterior(
        self, loc: Tensor, doubt: Tensor, df: Tensor, scale: Tensor
    ) -> dict[str, Distribution]:
        of_mean = dist.MultivariateNormal(loc, scale_tril=cholesky(doubt))
        return self.part.named(of_mean, InverseWishart(df, scale))

    def expected_natural(self, loc: Tensor, doubt: Tensor, df: Tensor, scale: Tensor) -> Natural:
        precision, log_det = InverseWishart(df, scale).moments()
        return self.part.from_precision(loc, precision, log_det + (precision * doubt).sum((-1, -2)))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        """The mean given the covariance, then the covariance given the new mean."""
        if previous:
            covariance = previous["scale"] / previous["df"][..., None, None]
        else:
            covariance = self.part.maximize(statistics, None)[self._covariance_name]
        moments = self.part.moments(statistics)
        loc, doubt = self._mean_given(covariance, *moments)
        df, scale = self._covariance_given(loc, doubt, *moments)
        return {"loc": loc, "doubt": doubt, "df": df, "scale": scale}

    def draw(self, statistics: Statistics, current: Parameters) -> Parameters:
        moments = self.part.moments(statistics)
        loc, doubt = self._mean_given(current[self._covariance_name], *moments)
        mean = loc + times(cholesky(doubt), torch.randn_like(loc))
        covariance = InverseWishart(*self._covariance_given(mean, 0.0, *moments)).sample()
        return self.part.project(mean, covariance)

    @cached_property
    @torch.inference_mode(False)
    def _prior_of_mean(self) -> tuple[Tensor, Tensor]:
        """Its precision [..., D, D], and that times its offset from the centre."""
        prior = self.priors[self._mean_name]
        precision, centre = diagonal(prior.scale_tril) ** -2, self.part.constants["centre"]
        return precision.diag_embed(), precision * (prior.loc - centre)

    def _mean_given(
        self, covariance: Tensor, n_rows: Tensor, first: Tensor, second: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Its location and its covariance."""
        precision, (certainty, pull) = inverse_and_log_det(covariance)[0], self._prior_of_mean
        doubt = inverse_and_log_det(certainty + n_rows.unsqueeze(-1) * precision)[0]
        return times(doubt, pull + times(precision, first)) + self.part.constants["centre"], doubt

    def _covariance_given(
        self, loc: Tensor, doubt: Tensor | float, n_rows: Tensor, first: Tensor, second: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Its degrees of freedom and its scale."""
        part, prior = self.part, self.priors[self._covariance_name]
        offset = loc - part.constants["centre"]
        half = outer(offset, first - n_rows * offset / 2)
        scatter = second - (half + half.mT) + n_rows.unsqueeze(-1) * doubt
        df, scale = prior.df + part.pooled(n_rows)[..., 0], prior.scale + part.pooled(scatter, -3)
        least = part.least_variances(loc, scale / df[..., None, None])
        return df, floored(scale, df[..., None] * least)

    def estimate(self, loc: Tensor, doubt: Tensor, df: Tensor, scale: Tensor) -> Parameters:
        n_rows = (df - self.part.n_columns - 1)[..., None, None]
        covariance = scale / n_rows.clamp(min=1)
        if not self.shared:  # or an empty component would be a spike that claims rows
            covariance = covariance + doubt * (1 - n_rows).clamp(min=0)
        return self.part.named(loc, covariance)

    def estimate_from(self, draws: Parameters) -> Parameters:
        """The mean correlations, with the median variances: an empty component's have no mean."""
        means, covariances = draws[self._mean_name], draws[self._covariance_name]
        sds = diagonal(covariances).sqrt()
        sd = sds.median(0).values if self.shared else sds.median(0).values.maximum(means.std(0))
        correlation = (covariances / outer(sds, sds)).mean(0)
        return self.part.named(means.mean(0), correlation * outer(sd, sd))


class CorrelatedLognormalGuide(CorrelatedGaussianGuide):
    """The same for the mean and the covariance of the logs."""

    form_type = CorrelatedLognormal
    prior_types = dict(
        zip(CorrelatedLognormal.domains, CorrelatedGaussianGuide.prior_types.values(), strict=True)
    )
