"""q(mean[k, d]) and q(size[k, d]) are log-normal. This is the default guide, only quicker."""

from functools import cached_property

import torch
from torch import Tensor

from mixzoo.guides.normal import GAUSS_HERMITE, NormalGuide
from mixzoo.models.families.negative_binomial import NegativeBinomial, NegativeBinomialTable
from mixzoo.models.part import Natural


class NegativeBinomialGuide(NormalGuide[NegativeBinomial]):
    form_type = NegativeBinomialTable
    prior_types = dict.fromkeys(("mean", "size"), torch.distributions.LogNormal)
    form: NegativeBinomialTable

    @property
    def is_coupled(self) -> bool:
        return False  # the mean and the size are orthogonal

    @cached_property
    def _prior(self) -> tuple[Tensor, ...]:
        """The location and the scale of the priors, each [..., D, 2]."""
        return tuple(
            torch.stack(
                torch.broadcast_tensors(*(getattr(p, key) for p in self.priors.values())), -1
            )
            for key in ("loc", "scale")
        )

    def _divergence(self, loc: Tensor, scale: Tensor) -> Tensor:
        prior_loc, prior_scale = self._prior
        ratio, distance = scale / prior_scale, (loc - prior_loc) / prior_scale
        return ((ratio.square() + distance.square() - 1) / 2 - ratio.log()).sum(-1)

    def _expected_natural(self, loc: Tensor, scale: Tensor) -> Natural:
        """Only the size meets log-gamma, which is so taken at three points and not at nine."""
        points = torch.stack([loc + node * scale for node in GAUSS_HERMITE])
        own = self.unconstrained.constrained(points)
        on_grid = self.form.linear_terms(own["mean"][:, None], own["size"][None])  # [3, 3, ...]
        linear = (_average(_average(term)) for term in on_grid)
        return Natural(self.form.log_pmf(_average(self.form.log_rising(own["size"])), *linear))


def _average(at_nodes: Tensor) -> Tensor:
    return (at_nodes[0] + 4 * at_nodes[1] + at_nodes[2]) / 6
