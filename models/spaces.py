"""Named parameters as vectors, for the methods that need one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, ExpTransform, Transform, biject_to, constraints
from torch.distributions.constraints import Constraint

type Parameters = Mapping[str, Tensor]
"""Tensors by name. All may have the same leading dimensions, such as starts or steps."""

_FARTHEST_LOGIT, _FARTHEST_LOG = 30.0, 300.0


def is_simplex(support: Constraint | None) -> bool:
    return isinstance(support, type(constraints.simplex))  # a pickled one is a copy


def limits(support: Constraint) -> tuple[float | Tensor, float | Tensor]:
    """The least and the greatest value that any one number may have."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if is_simplex(support):
        return 0.0, 1.0
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


@dataclass(frozen=True, eq=False)
class Space:
    """The names, shapes and supports of parameters. The first axis of each is the component.

    In those that all components have in common, the ``shared`` ones, its length is 1. The
    ``paired`` ones have a second such axis, which is counted from the end.
    """

    shapes: Mapping[str, tuple[int, ...]]
    supports: Mapping[str, Constraint]
    device: torch.device
    shared: frozenset[str] = frozenset()
    paired: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes.values()]

    def flatten(self, parameters: Parameters) -> Tensor:
        """[..., P]"""
        shapes = self.shapes.items()
        return torch.cat([parameters[name].flatten(-len(shape)) for name, shape in shapes], dim=-1)

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of ``vector`` [..., P]."""
        lead, pieces = vector.shape[:-1], vector.split_with_sizes(self.sizes, -1)
        named = zip(self.shapes.items(), pieces, strict=True)
        return {name: piece.view(lead + shape) for (name, shape), piece in named}

    def first(self, most: int) -> "Space":
        """As many of the first parameters as hold at most this many numbers, and at least one."""
        names = [n for i, n in enumerate(self.shapes) if not i or sum(self.sizes[: i + 1]) <= most]
        return replace(self, shapes={name: self.shapes[name] for name in names})

    def reorder(self, parameters: Parameters, order: Tensor) -> dict[str, Tensor]:
        """The parameters with their components in another order [K], or each in its own [M, K]."""
        found = dict(parameters)
        for name in parameters.keys() - self.shared:
            rank = len(self.shapes[name])
            for axis in [-rank, *[self.paired.get(name, 0)] * (name in self.paired)]:
                if order.dim() == 1:
                    found[name] = found[name].index_select(axis, order)
                else:
                    places = order.view(-1, *[1] * (rank + axis), order.shape[1], *[1] * ~axis)
                    found[name] = found[name].take_along_dim(places, axis)
        return found

    def take(self, parameters: Parameters, index: Any) -> dict[str, Tensor]:
        """Some components of one start, out of any number."""
        found = {n: own if n in self.shared else own[index] for n, own in parameters.items()}
        for name in found.keys() & self.paired.keys():
            found[name] = (
                found[name].movedim(self.paired[name], 0)[index].movedim(0, self.paired[name])
            )
        return found

    def joined(self, one: Parameters, other: Parameters) -> dict[str, Tensor]:
        """The components of two starts. What they share is the first's."""
        return {
            n: own if n in self.shared else torch.cat([own, other[n]]) for n, own in one.items()
        }

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value [P] of each number."""
        zeros = self.unflatten(
            torch.zeros(sum(self.sizes), dtype=torch.float64, device=self.device)
        )
        lower, upper = (
            self.flatten({n: zero + limits(self.supports[n])[side] for n, zero in zeros.items()})
            for side in (0, 1)
        )
        return lower, upper

    def short_of_bounds(self, ends: Tensor, origins: Tensor, most: float) -> Tensor:
        """``ends`` [..., P], cut back to ``most`` of the way from ``origins`` to a bound."""
        (lower, upper), rest = self.bounds, (1 - most) * origins
        return ends.clamp_(rest.add(lower, alpha=most), rest.add(upper, alpha=most))

    def contains(self, parameters: Parameters) -> bool:
        vector, (lower, upper) = self.flatten(parameters), self.bounds
        return bool((vector.isfinite() & (vector >= lower) & (vector <= upper)).all())

    def in_units(self, changes: Tensor, vector: Tensor) -> Tensor:
        """Changes [..., P] over what counts as a large one: 1 for a probability, else its value."""
        if not self._unbounded:
            return changes
        units = torch.ones_like(vector)
        values, targets = self.unflatten(vector), self.unflatten(units)
        for name in self._unbounded:
            largest = values[name].abs().amax(-len(self.shapes[name]), keepdim=True)
            if name in self.covariances:
                sds = largest.diagonal(dim1=-2, dim2=-1).sqrt()
                largest = sds.unsqueeze(-1) * sds.unsqueeze(-2)
            targets[name].copy_(largest + 1e-100)
        return changes / units

    @cached_property
    def covariances(self) -> list[str]:
        matrices = type(constraints.positive_definite)
        return [name for name in self.shapes if isinstance(self.supports[name], matrices)]

    @cached_property
    def _unbounded(self) -> list[str]:
        uppers = self.unflatten(self.bounds[1])
        return [name for name, upper in uppers.items() if not bool((upper == 1).all())]


class Unconstrained:
    """Each copy of a part's parameters as W numbers that may take any value.

    They are logs of what is positive and logits of probabilities, by the given ``supports``.
    A ``shared`` parameter is repeated for each component, whose axis it gives from the end.
    """

    def __init__(
        self,
        priors: Mapping[str, Distribution],
        supports: Mapping[str, Constraint],
        device: torch.device,
        shared: Mapping[str, int],
    ) -> None:
        self.priors, self._shared = priors, shared
        self.links = {name: _link(supports[name]) for name in priors}
        self.shapes = {
            name: tuple(link.inverse_shape(priors[name].event_shape))
            for name, link in self.links.items()
        }
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self._limits = {name: tuple(map(float, limits(supports[name]))) for name in priors}
        reach = {0: math.inf, 1: _FARTHEST_LOG, 2: _FARTHEST_LOGIT}  # by the number of bounds
        farthest = [
            reach[sum(map(math.isfinite, ends))]
            for ends, size in zip(self._limits.values(), self.sizes, strict=True)
            for _ in range(size)
        ]
        self._farthest = torch.tensor(farthest, dtype=torch.float64, device=device)
        # Which of the W numbers are on a log or logit scale, where a step of 2 is a long one.
        self.is_log = self._farthest.isfinite()
        self.is_unbounded_log = self._farthest == _FARTHEST_LOG

    @property
    def width(self) -> int:
        return sum(self.sizes)

    def free(self, own: Parameters) -> Tensor:
        """[..., W]. What is on or past a bound comes just inside it."""
        pieces = {n: link.inv(own[n].clamp(*self._limits[n])) for n, link in self.links.items()}
        return self.within_reach(self.join(pieces))

    def within_reach(self, free: Tensor) -> Tensor:
        return free.nan_to_num(0.0, 1e100, -1e100).clamp(-self._farthest, self._farthest)

    def join(self, pieces: Parameters) -> Tensor:
        sized = zip(
            (pieces[name] for name in self.shapes), self.shapes.values(), self.sizes, strict=True
        )
        flat = [own.reshape(*own.shape[: own.dim() - len(shape)], n) for own, shape, n in sized]
        if self._shared:
            lead = np.broadcast_shapes(*(own.shape[:-1] for own in flat))
            flat = [own.expand(*lead, -1) for own in flat]
        return torch.cat(flat, -1)

    def split(self, free: Tensor) -> dict[str, Tensor]:
        named = zip(self.shapes.items(), free.split(self.sizes, -1), strict=True)
        return {name: piece.reshape(free.shape[:-1] + shape) for (name, shape), piece in named}

    def constrained(self, free: Tensor) -> dict[str, Tensor]:
        return {name: self.links[name](piece) for name, piece in self.split(free).items()}

    def log_prior(self, free: Tensor) -> Tensor:
        """The prior's log-density on this scale [...]. The copies divide a shared one's."""
        total = free.new_zeros(())
        for name, piece in self.split(free).items():
            value = self.links[name](piece)
            own = self.priors[name].log_prob(value)
            own = own + self.links[name].log_abs_det_jacobian(piece, value)
            total = total + (own / own.shape[self._shared[name]] if name in self._shared else own)
        return total


def _link(support: Constraint) -> Transform:
    # For positive numbers, torch would follow the exponential with "times 1 plus 0".
    link: Transform = ExpTransform() if support is constraints.positive else biject_to(support)
    return link


def n_components_of(parameters: Parameters) -> int:
    """Of one start's parameters."""
    return len(next(iter(parameters.values())))


def stacked(parameters: Parameters) -> dict[str, Tensor]:
    """One start's parameters as a batch of one."""
    return {name: value[None] for name, value in parameters.items()}


def unstacked(parameters: Parameters, index: int = 0) -> dict[str, Tensor]:
    """One start's parameters, or one step's, out of a batch."""
    return {name: value[index] for name, value in parameters.items()}
