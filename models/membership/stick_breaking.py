"""A Dirichlet process, cut off at K: it uses as few of its components as the data needs.

Each component breaks off a share of the stick that those before it have left.

share[k]   ~ Beta(1, concentration)        for all but the last, which takes the rest
weights[k] = share[k] * prod_{j < k} (1 - share[j])
z[n]       ~ Categorical(weights)
"""

import math
from numbers import Real
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints, kl_divergence, register_kl
from torch.nn.functional import pad

from mixzoo.data.errors import InputError
from mixzoo.models.membership.weights import Weights


class BrokenStick(dist.TorchDistribution):
    """The weights [..., K] that the shares ``Beta(alpha, beta)`` [..., K - 1] break off."""

    arg_constraints = {"alpha": constraints.positive, "beta": constraints.positive}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, alpha: Tensor, beta: Tensor, validate_args: bool | None = None) -> None:
        self.alpha, self.beta = torch.broadcast_tensors(alpha, beta)
        *batch_shape, n_breaks = self.alpha.shape
        super().__init__(torch.Size(batch_shape), torch.Size([n_breaks + 1]), validate_args)

    @property
    def shares(self) -> dist.Beta:
        return dist.Beta(self.alpha, self.beta, validate_args=False)

    @property
    def mean(self) -> Tensor:
        total = self.alpha + self.beta
        return log_weights((self.alpha / total).log(), (self.beta / total).log()).exp()

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        # Both sides of each break are drawn, for 1 - share would round to 0.
        sides = dist.Dirichlet(torch.stack([self.alpha, self.beta], -1)).rsample(sample_shape)
        return log_weights(*sides.log().unbind(-1)).exp().clamp(min=1e-300)

    def log_prob(self, value: Tensor) -> Tensor:
        left = remaining(value).log()  # of the stick, before each break and after the last
        log_share, log_rest = value[..., :-1].log() - left[..., :-1], left.diff()
        log_beta = self.alpha.lgamma() + self.beta.lgamma() - (self.alpha + self.beta).lgamma()
        of_shares = (self.alpha - 1) * log_share + (self.beta - 1) * log_rest - log_beta
        log_density: Tensor = (of_shares - left[..., :-1]).sum(-1)  # with the Jacobian
        return log_density


@register_kl(BrokenStick, BrokenStick)  # type: ignore[untyped-decorator]
def _divergence(one: BrokenStick, other: BrokenStick) -> Tensor:
    return kl_divergence(one.shares, other.shares).sum(-1)


def log_weights(log_shares: Tensor, log_rests: Tensor) -> Tensor:
    """[..., K], from the logs of ``share`` and of ``1 - share`` [..., K - 1]."""
    return pad(log_shares, (0, 1)) + pad(log_rests.cumsum(-1), (1, 0))


def remaining(amounts: Tensor) -> Tensor:
    """Each amount [..., K] together with all that follow it."""
    return amounts.flip(-1).cumsum(-1).flip(-1)


class StickBreaking(Weights):
    """``prior`` is the concentration. The larger it is, the more clusters are expected."""

    kind = "stick_breaking"
    leaves_empty = True

    def _prior(self, given: Any) -> BrokenStick:
        if (
            isinstance(given, bool)
            or not isinstance(given, Real)
            or not 0 < float(given) < math.inf
        ):
            raise InputError(
                "under stick_breaking, the prior of the weights is one positive number"
            )
        return BrokenStick(self.tensor([1.0] * (self.n_components - 1)), self.tensor(given))
