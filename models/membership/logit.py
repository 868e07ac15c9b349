"""A row's chance of each cluster depends on its covariates, by a multinomial logit.

coefficients[k, c] ~ Normal(0, spread)
z[n]               ~ Categorical(softmax(coefficients @ covariates[n]))

The covariates are on a standard scale, and the first is the constant. Every component has
coefficients, so that the prior treats all alike; only the differences between them mean anything.
"""

from numbers import Real
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.linalg import vector_norm
from torch.nn.functional import pad

from mixzoo.data.errors import InputError
from mixzoo.models.membership.base import SHARES, Membership
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.normalizer import CovariateRows, Expansion
from mixzoo.models.part import Natural, Statistics, normalized
from mixzoo.models.spaces import Parameters

DEFAULT_SPREAD = 2.5
MAX_COEFFICIENTS = 1000  # a step solves for all at once
# Where a covariate separates clusters, the likelihood rises for ever. EM therefore has a prior with
# an SD of 100, which moves an ordinary coefficient by about a hundred-thousandth of itself.
RIDGE = 1e-4
_LEAST_SHARE = 1e-6


class Logit(Membership):
    """``prior`` is the spread.

    A fit also keeps each component's share of all the rows beside the coefficients, as ``weights``.
    Those serve for rows whose covariates are not known.
    """

    name, kind = "coefficients", "logit"
    keeps_shares = True

    def __init__(
        self, n_components: int, prior: Any, device: torch.device | str, basis: Basis
    ) -> None:
        if isinstance(prior, bool) or not isinstance(prior, Real) or not 0 < float(prior) < 1e6:
            raise InputError("the prior of the coefficients is one positive number, their SD")
        if (size := n_components * basis.width) > MAX_COEFFICIENTS:
            raise InputError(
                f"the covariates would have {size:,} coefficients, past the limit of "
                f"{MAX_COEFFICIENTS:,}; use fewer components, covariates or levels"
            )
        self.n_components, self.given, self.device = n_components, prior, torch.device(device)
        self.basis, self.precision = basis, float(prior) ** -2
        normal = dist.Normal(self.tensor(0.0), self.tensor(float(prior)))
        self.priors = {"coefficients": normal.expand([n_components, basis.width]).to_event(2)}
        self.supports = self.prior_supports = {
            "coefficients": constraints.independent(constraints.real, 2)
        }
        # All rows lie in a box of the regressors, and in a ball of the standard covariates.
        low, high = basis.extent - basis.centre
        self._box_centre = self.tensor([1.0, *basis.rotation @ (low + high) / 2])  # [C]
        self._box_sides = pad(self.tensor(basis.rotation * (high - low) / 2), (0, 0, 1, 0))
        self._radii = self.tensor([0.0] + [basis.largest_squares[0] ** 0.5] * (basis.width - 1))
        self.largest_squares = self.tensor([1.0, *basis.largest_squares[1:]])  # [C]

    def like(self, n_components: int, device: torch.device) -> Self:
        return type(self)(n_components, self.given, device, self.basis)

    def distribution(
        self,
        coefficients: Tensor,
        weights: Tensor | None = None,
        rows: CovariateRows | None = None,
    ) -> Distribution:
        overall = coefficients[..., 0] if weights is None else weights.clamp(min=1e-300).log()
        if rows is None:
            return dist.Categorical(logits=overall)
        logits = (coefficients @ rows.values).mT  # [..., N, K]
        if logits.dim() > 2:  # many draws, whose last dimension of size 1 stands for the rows
            logits = logits.squeeze(-3)
        if rows.incomplete is not None:
            logits = torch.where(rows.incomplete[:, None], overall, logits)
        return dist.Categorical(logits=logits)

    def shares(self, coefficients: Tensor, weights: Tensor | None = None) -> Tensor:
        """Without the weights, those at the covariates' means."""
        return coefficients[..., 0].softmax(-1) if weights is None else weights

    def with_shares(self, shares: Tensor) -> Parameters:
        """Where the covariates have no effect."""
        no_effect = shares.new_zeros(*shares.shape, self.n_features)
        return self.rescaled(no_effect, torch.ones_like(shares), shares)

    def reshared(self, parameters: Parameters, shares: Tensor) -> Parameters:
        if "coefficients" not in parameters:
            return self.with_shares(shares)
        return self.rescaled(**self.own(parameters), shares=shares)

    def rescaled(self, coefficients: Tensor, weights: Tensor, shares: Tensor) -> Parameters:
        """With the same effects, and ``shares`` [..., K] in place of the ``weights``."""
        moved = coefficients.clone()
        moved[..., 0] += (shares.clamp(min=_LEAST_SHARE) / weights.clamp(min=_LEAST_SHARE)).log()
        return {SHARES: shares, "coefficients": centred(moved)}

    def project(self, coefficients: Tensor, weights: Tensor | None = None) -> Parameters:
        shares = {} if weights is None else {SHARES: normalized(weights)}
        return {**shares, "coefficients": coefficients}

    @property
    def n_parameters(self) -> int:
        return (self.n_components - 1) * self.n_features

    def penalty(self, coefficients: Tensor, weights: Tensor | None = None) -> Tensor:
        return RIDGE / 2 * coefficients.square().sum((-1, -2))

    # The same on the kernel: the covariates are features, and the normalizer is added up beside it.

    @property
    def n_features(self) -> int:
        return self.basis.width

    def natural(self, coefficients: Tensor, weights: Tensor | None = None) -> Natural:
        return self.natural_under(coefficients, torch.zeros_like(coefficients))

    @staticmethod
    def natural_under(means: Tensor, variances: Tensor) -> Natural:
        """In place of the normalizer, which differs by row, stands what it is computed from."""
        return Natural(means, torch.cat([means, variances], -1))

    def expansion(self, statistics: Statistics) -> Expansion:
        assert statistics.normalizer is not None
        return Expansion.unpacked(statistics.normalizer, self.n_features)

    def expected_log_likelihood(self, natural: Natural, statistics: Statistics) -> Tensor:
        linear = self.total(natural.eta * statistics.sums)
        return linear - self.expansion(statistics).value_with_derivatives(natural.eta)

    def maximize(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        goal, sizes = self.newton_goal(statistics, RIDGE)[0], statistics.sums[..., 0]
        if previous is not None:
            goal = self.towards(previous["coefficients"], goal)
        return {SHARES: normalized(sizes), "coefficients": goal}

    def newton_goal(self, statistics: Statistics, precision: float) -> tuple[Tensor, Tensor]:
        """The top [..., K, C] of the expansion under a normal prior, and its precision's root."""
        expansion = self.expansion(statistics)
        matrix = expansion.curvature.clone()
        matrix.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-10).add_(precision)
        root = torch.linalg.cholesky_ex(matrix).L
        pull = centred(statistics.sums + expansion.pull)
        goal = torch.cholesky_solve(pull.flatten(-2)[..., None], root).view_as(pull)
        return centred(goal), root

    def towards(self, start: Tensor, goal: Tensor) -> Tensor:
        """As far along a Newton step [..., K, C] as is sure to gain.

        If no row's log-odds move by more than d, the curvature grows by at most exp(d). The gain
        that this leaves is greatest at log(1 + d) / d of the step.
        """
        step = (goal - start).nan_to_num_(0.0, 0.0, 0.0)
        gaps = step.unsqueeze(-2) - step.unsqueeze(-3)  # [..., K, K, C]
        # The box is the tighter bound for rare levels, and the ball for correlated amounts.
        in_box = vector_norm(gaps @ self._box_sides, 1, -1).add_(gaps @ self._box_centre)
        in_ball = vector_norm(gaps * self._radii, 2, -1).add_(gaps[..., 0])
        most = in_box.minimum(in_ball).amax((-1, -2), keepdim=True).clamp_(min=1e-12)
        return start.addcmul(step, most.log1p().div_(most))


def centred(coefficients: Tensor) -> Tensor:
    """The same differences between components [..., K, C], about a mean of 0."""
    return coefficients - coefficients.mean(-2, keepdim=True)
