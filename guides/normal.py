"""The guide for any family and any prior: a normal on each parameter's unconstrained scale.

Nothing need be conjugate. Expectations are by quadrature, and a step comes from ordinary
gradients: for a normal factor, the natural gradient sets the precision to -2 dE/d(variance), and
moves the location by dE/d(location) over that precision.
"""

import itertools
import math
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.distributions.constraints import Constraint, positive, real

from mixzoo.guides.base import Guide
from mixzoo.models import newton
from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters

GAUSS_HERMITE = {-math.sqrt(3): 1 / 6, 0.0: 4 / 6, math.sqrt(3): 1 / 6}  # nodes and weights
_MOST_FOR_A_GRID = 2  # unknowns; past this, two points on each axis stand in for a grid
_FIRST_SCALE, _ON_A_BOUND, _OFF_THE_BOUND = 0.1, 8.0, 5.0


class NormalGuide[P: Part](Guide[P]):
    def __init__(self, part: P, form: KernelForm) -> None:
        super().__init__(part, form)
        self.unconstrained = part.prior_unconstrained
        width = self.unconstrained.width
        if width <= _MOST_FOR_A_GRID:
            nodes = np.array(list(itertools.product(GAUSS_HERMITE, repeat=width)))
            weights = np.prod(list(itertools.product(GAUSS_HERMITE.values(), repeat=width)), axis=1)
        else:
            nodes = math.sqrt(width) * np.vstack([np.eye(width), -np.eye(width)])
            weights = np.full(2 * width, 0.5 / width)
        self._nodes, self._weights = part.tensor(nodes), part.tensor(weights)  # [Q, W] and [Q]

    @property
    def supports(self) -> dict[str, Constraint]:
        kinds = {"loc": real, "scale": positive}
        return {f"{name}_{kind}": own for kind, own in kinds.items() for name in self.priors}

    def event_shape(self, name: str) -> tuple[int, ...]:
        return self.unconstrained.shapes[name.rpartition("_")[0]]

    def posterior(self, *args: Any, **variational: Any) -> dict[str, Distribution]:
        factors: dict[str, Distribution] = {}
        for name, link in self.unconstrained.links.items():
            normal = dist.Normal(variational[f"{name}_loc"], variational[f"{name}_scale"])
            factors[name] = dist.TransformedDistribution(
                normal.to_event(len(self.unconstrained.shapes[name])), link
            )
        return factors

    def estimate(self, *args: Any, **variational: Any) -> Parameters:
        # The medians: the mean of a wide posterior on a log scale says nothing.
        return self.unconstrained.constrained(self._joined(variational)[0])

    def estimate_from(self, draws: Parameters) -> Parameters:
        return self.unconstrained.constrained(self.unconstrained.free(draws).median(0).values)

    def expected_natural(self, *args: Any, **variational: Any) -> Natural:
        return self._expected_natural(*self._joined(variational))

    def divergence(self, **variational: Tensor) -> Tensor:
        return self.part.summed(self._divergence(*self._joined(variational)))

    def update(self, statistics: Statistics, previous: Parameters | None) -> Parameters:
        start = self._first(statistics, None) if previous is None else self._joined(previous)
        return self._improved(*start, statistics)

    def start(self, statistics: Statistics, near: Parameters) -> Parameters:
        return self._improved(*self._first(statistics, near), statistics)

    def _improved(self, loc: Tensor, scale: Tensor, statistics: Statistics) -> Parameters:
        """The best of a few steps towards the natural gradient's goal, and never a worse point."""

        def halves(point: Tensor) -> tuple[Tensor, Tensor]:
            loc, log_scale = point.tensor_split(2, -1)
            return self.unconstrained.within_reach(loc), log_scale.exp()

        elbo, steps = self._steps(loc, scale, statistics)
        start = torch.cat([loc, scale.log()], -1)
        found = newton.line_search(
            start, elbo, steps, lambda at: self._elbo(*halves(at), statistics)
        )
        named = zip(("loc", "scale"), map(self.unconstrained.split, halves(found)), strict=True)
        return {f"{name}_{kind}": own[name] for kind, own in named for name in own}

    def _first(self, statistics: Statistics, near: Parameters | None) -> tuple[Tensor, Tensor]:
        """The maximum likelihood or, if that is on a bound, a point off it that is better."""
        loc = self.unconstrained.free(self.form.maximize(statistics, near))
        scale = torch.full_like(loc, _FIRST_SCALE)
        if (far := self.unconstrained.is_log & (loc.abs() > _ON_A_BOUND)).any():
            locs = torch.stack([loc, torch.where(far, _OFF_THE_BOUND * loc.sign(), loc)])
            (loc,) = newton.best([locs], self._elbo(locs, scale.expand_as(locs), statistics))
        return loc, scale

    def _steps(
        self, loc: Tensor, scale: Tensor, statistics: Statistics
    ) -> tuple[Tensor, list[Tensor]]:
        """The ELBO [...], and steps [..., 2W] to try for the location and the log of the scale."""
        with torch.enable_grad():
            at = loc.detach().requires_grad_(), scale.detach().requires_grad_()
            elbo = self._elbo(*at, statistics)
            by_loc, by_scale = torch.autograd.grad(elbo.sum(), at, create_graph=self.is_coupled)
            # The entropy's share of the gradient is 1 / scale.
            precision = (1 / scale - by_scale.detach()) / scale
            precision = precision.nan_to_num().clamp(min=0.01 / scale**2)
            moves = [by_loc.detach() / precision]
            if self.is_coupled:  # where parameters trade off, one step at a time would zigzag
                moves.append(newton.uphill(by_loc.detach(), newton.hessian(by_loc, at[0])))
        moves = [newton.shortened(move.nan_to_num(), self.unconstrained.is_log) for move in moves]
        shrink = (precision.rsqrt() / scale).log()
        return elbo.detach(), [torch.cat([move, shrink], -1) for move in moves]

    @property
    def is_coupled(self) -> bool:
        return self.unconstrained.width > 1

    def _elbo(self, loc: Tensor, scale: Tensor, statistics: Statistics) -> Tensor:
        fit = self.form.expected_log_likelihood(self._expected_natural(loc, scale), statistics)
        return fit - self._divergence(loc, scale)

    def _expected_natural(self, loc: Tensor, scale: Tensor) -> Natural:
        eta, log_normalizer = self.form.natural(
            **self.unconstrained.constrained(self._points(loc, scale))
        )
        return Natural(
            self._mean(eta), None if log_normalizer is None else self._mean(log_normalizer)
        )

    def _divergence(self, loc: Tensor, scale: Tensor) -> Tensor:
        entropy = (scale.log() + math.log(2 * math.pi * math.e) / 2).sum(-1)
        return -entropy - self._mean(self.unconstrained.log_prior(self._points(loc, scale)))

    def _points(self, loc: Tensor, scale: Tensor) -> Tensor:
        """[Q, ..., W]"""
        nodes = self._nodes.view(len(self._nodes), *[1] * (loc.dim() - 1), self.unconstrained.width)
        return self.unconstrained.within_reach(loc + scale * nodes)

    def _mean(self, at_points: Tensor) -> Tensor:
        mean: Tensor = torch.tensordot(self._weights, at_points, dims=1)
        return mean

    def _joined(self, variational: Parameters) -> tuple[Tensor, Tensor]:
        """The location and the scale, each [..., W]."""
        loc, scale = (
            self.unconstrained.join({name: variational[f"{name}_{kind}"] for name in self.priors})
            for kind in ("loc", "scale")
        )
        return loc, scale
