"""q(mean[k, d]) and q(size[k, d]) are log-normal.

Nothing here is conjugate. Expectations are by three-point Gauss-Hermite quadrature, and a step
comes from ordinary gradients: for a normal factor, the natural gradient sets the precision to
-2 dE/d(variance) and moves the location by dE/d(location) over that precision.
"""

import math

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions.constraints import Constraint, positive, real

from mixzoo.guides.family import FamilyGuide
from mixzoo.models.family import Natural
from mixzoo.models.negative_binomial import NegativeBinomial

_NODES = (-math.sqrt(3), 0.0, math.sqrt(3))
_STEP_SIZES = (1.0, 0.25, 0.0)


class NegativeBinomialGuide(FamilyGuide[NegativeBinomial]):
    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"mean_loc": real, "size_loc": real, "mean_scale": positive, "size_scale": positive}

    def posterior(self, phi: Tensor) -> dict[str, dist.TorchDistribution]:
        return {
            "mean": dist.LogNormal(phi[..., 0], phi[..., 2]),
            "size": dist.LogNormal(phi[..., 1], phi[..., 3]),
        }

    def expected_natural(self, phi: Tensor) -> Natural:
        loc, scale = phi.chunk(2, dim=-1)
        mean, size = torch.stack([(loc + node * scale).exp() for node in _NODES]).unbind(-1)
        slope, offset = self.family.linear_terms(mean[:, None], size[None])  # [3, 3, ..., D]
        log_rising = _average(self.family.log_rising(size))
        linear = (_average(_average(term)) for term in (slope, offset))
        return self.family.log_pmf(log_rising, *linear), None

    def update(self, sums: Tensor, observed: Tensor, previous: Tensor | None) -> Tensor:
        if previous is None:
            loc = self.family.maximize(sums, observed, None).clamp(min=0.01).log()
            previous = torch.cat([loc, torch.full_like(loc, 0.1)], dim=-1)
        with torch.enable_grad():
            phi = previous.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self._expected_fit(phi, sums).sum(), phi)
        (loc, scale), (by_loc, by_scale) = previous.chunk(2, dim=-1), gradient.chunk(2, dim=-1)
        prior_loc = self.family.pack(factor.loc for factor in self.prior.values())  # [D, 2]
        prior_precision = self.family.pack(factor.scale**-2 for factor in self.prior.values())
        precision = prior_precision + (-by_scale / scale).clamp(min=0)
        move = ((by_loc - prior_precision * (loc - prior_loc)) / precision).clamp(-2, 2)
        shrink = precision.rsqrt() / scale
        tried = torch.stack(
            [torch.cat([loc + step * move, scale * shrink**step], dim=-1) for step in _STEP_SIZES]
        )
        elbo = self._expected_fit(tried, sums) - self.divergence(tried)  # [3, ..., D]
        best = elbo.nan_to_num(-math.inf).argmax(0, keepdim=True)
        return tried.take_along_dim(best[..., None], dim=0)[0]

    def estimate(self, phi: Tensor) -> Tensor:
        # The medians: near a Poisson the size's posterior is so wide that its mean says nothing.
        return phi[..., :2].exp()

    def _expected_fit(self, phi: Tensor, sums: Tensor) -> Tensor:
        return self.family.by_column(sums * self.expected_natural(phi)[0])


def _average(at_nodes: Tensor) -> Tensor:
    return (at_nodes[0] + 4 * at_nodes[1] + at_nodes[2]) / 6
