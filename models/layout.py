"""Blocks of columns side by side: where each family's parameters and features stand.

A mixture's parameters are one tensor [..., K, P]: each component's weight, then every family's
``theta``. Coefficients and statistics are [..., K, F]: a constant, then every family's ``T(x)``
and, if its block has gaps, an indicator of each gap.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions.constraints import Constraint, simplex

from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.data.table import Table, code_type, gaps
from mixzoo.models.catalogue import FAMILIES
from mixzoo.models.family import Family, Matrix, Natural, Summary
from mixzoo.models.kernel import Features

Prior = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Layout:
    families: tuple[Family, ...]
    gapped: tuple[bool, ...] = ()  # known once the layout is fitted to some rows

    @classmethod
    def for_schema(cls, schema: Schema, patterns: Patterns, prior: Prior) -> "Layout":
        """The schema's families, with priors on the scale of the data unless ``prior`` says."""
        for key in prior.keys() - {"weights", *FAMILIES}:
            raise InputError(
                f"model.prior has no {key!r}; {suggestion(key, ['weights', *FAMILIES])}"
            )
        families = []
        for index, group in enumerate(schema.groups):
            family, settings = FAMILIES[group[0].family], {}
            if not group[0].levels:
                settings = family.calibrate(_summary(patterns, index, [c.name for c in group]))
            given = prior.get(family.name, {})
            if not isinstance(given, Mapping):
                raise InputError(f"model.prior.{family.name} takes {', '.join(family.defaults)}")
            families.append(family(len(group), len(group[0].levels), **{**settings, **given}))
        return cls(tuple(families))

    def for_rows(self, tables: Iterable[Table]) -> "Layout":
        """The same families and parameters, with the features that these rows need."""
        families = tuple(
            family.for_values(table.blocks[index] for table in tables)
            for index, family in enumerate(self.families)
        )
        gapped = tuple(
            not family.one_hot and any(gaps(table.blocks[index]).any() for table in tables)
            for index, family in enumerate(families)
        )
        return Layout(families, gapped)

    def to(self, device: torch.device) -> "Layout":
        return Layout(tuple(family.to(device) for family in self.families))

    @property
    def device(self) -> torch.device:
        return self.families[0].device

    @property
    def n_columns(self) -> int:
        return sum(family.n_columns for family in self.families)

    @property
    def has_base(self) -> bool:
        """Whether any family has an ``h(x)``."""
        return any(type(family).log_base is not Family.log_base for family in self.families)

    @property
    def n_features(self) -> int:
        return sum(self._feature_widths)

    def n_parameters(self, n_components: int) -> int:
        return n_components * (1 + sum(family.n_free for family in self.families)) - 1

    def table(self, values: Tensor) -> Table:
        """Check values [N, D] (level codes and numbers; NaN for gaps) and cut them into blocks."""
        numbers = values.detach().cpu().double().numpy().reshape(len(values), -1)
        if numbers.shape[1] != self.n_columns:
            raise InputError(f"the data has {numbers.shape[1]} columns, not {self.n_columns}")
        ends = np.cumsum([family.n_columns for family in self.families])
        blocks = []
        for family, block in zip(self.families, np.split(numbers, ends[:-1], axis=1), strict=True):
            top = family.n_levels or np.inf
            whole = (block >= 0) & (block < top) & (np.floor(block) == block)
            gap = np.isnan(block) | ((block == -1) & (family.n_levels > 0))
            if family.kind != "real" and not (whole | gap).all():
                raise InputError(f"{block[~(whole | gap)][0]:g} is no {family.name} value")
            codes = code_type(family.n_levels)
            blocks.append(np.where(gap, -1, block).astype(codes) if family.n_levels else block)
        return Table(tuple(blocks), np.ones(len(numbers)))

    def features(self, table: Table) -> Features:
        pieces: list[Matrix] = []
        for family, block, gapped in zip(self.families, table.blocks, self.gapped, strict=True):
            pieces += [family.features(block), gaps(block)] if gapped else [family.features(block)]
        return Features(pieces, self.device)

    def split(self, theta: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Weights [..., K] and each family's ``theta`` [..., K, D, W]."""
        return split_state(theta, self._shapes)

    def coefficients(self, theta: Tensor) -> Tensor:
        """What gives ``log w[k] + log p(x | k) - h(x)`` when multiplied by the features."""
        weights, thetas = self.split(theta)
        return self.assemble(self.naturals(thetas), weights.clamp(min=1e-300).log())

    def naturals(self, thetas: Sequence[Tensor]) -> list[Natural]:
        return [family.natural(theta) for family, theta in zip(self.families, thetas, strict=True)]

    def assemble(self, naturals: Sequence[Natural], constant: Tensor) -> Tensor:
        pieces = []
        for (eta, normalizer), gapped in zip(naturals, self.gapped, strict=True):
            pieces.append(eta)
            if normalizer is not None:
                # Every row pays each column's normalizer, and a gap takes it back.
                constant = constant - normalizer.sum(-1)
                pieces += [normalizer] if gapped else []
        return torch.cat([constant.unsqueeze(-1), *pieces], dim=-1)

    def by_family(self, statistics: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each family's expected ``T(x)`` [..., K, F] and observed cells [..., K, D]."""
        counts, *pieces = statistics.split_with_sizes(self._feature_widths, -1)
        for index, (family, gapped) in enumerate(zip(self.families, self.gapped, strict=True)):
            sums, missing = pieces[2 * index : 2 * index + 2]
            if gapped:
                yield sums, (counts - missing).maximum(1e-9 * counts)
            else:
                yield sums, counts.expand(*counts.shape[:-1], family.n_columns)

    def maximize(self, statistics: Tensor, previous: Tensor | None = None) -> Tensor:
        counts = statistics[..., 0]
        olds = [None] * len(self.families) if previous is None else self.split(previous)[1]
        thetas = [
            family.maximize(*sums, old)
            for family, sums, old in zip(
                self.families, self.by_family(statistics), olds, strict=True
            )
        ]
        return join_state(counts / counts.sum(-1, keepdim=True), thetas)

    def project(self, theta: Tensor) -> Tensor:
        weights, thetas = self.split(theta)
        thetas = [family.project(part) for family, part in zip(self.families, thetas, strict=True)]
        return join_state(weights / weights.sum(-1, keepdim=True), thetas)

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """The least and the greatest value [P] of each parameter."""
        supports = [[prior.support for prior in f.prior().values()] for f in self.families]
        return state_bounds((0.0, 1.0), self.families, supports)

    @cached_property
    def _shapes(self) -> list[tuple[int, int]]:
        return [(family.n_columns, family.width) for family in self.families]

    @cached_property
    def _feature_widths(self) -> list[int]:
        pairs = zip(self.families, self.gapped, strict=True)
        return [1, *(n for f, gapped in pairs for n in (f.n_features, f.n_columns * gapped))]


def split_state(state: Tensor, shapes: Sequence[tuple[int, int]]) -> tuple[Tensor, list[Tensor]]:
    first, *parts = state.split_with_sizes([1, *(d * w for d, w in shapes)], -1)
    lead = state.shape[:-1]
    return first.squeeze(-1), [p.view(lead + s) for p, s in zip(parts, shapes, strict=True)]


def join_state(first: Tensor, parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([first.unsqueeze(-1), *(part.flatten(-2) for part in parts)], dim=-1)


def state_bounds(
    of_first: tuple[float, float],
    families: Sequence[Family],
    supports: Sequence[Sequence[Constraint | None]],
) -> tuple[Tensor, Tensor]:
    def side(first: float, bound: Callable[[Constraint | None], Any]) -> Tensor:
        parts = []
        for family, constraints in zip(families, supports, strict=True):
            zeros = family.tensor(np.zeros((family.n_columns, family.width)))
            parts.append(family.pack(family.unpack(zeros)[0] + bound(c) for c in constraints))
        return join_state(families[0].tensor(first), parts)

    return (
        side(of_first[0], lambda c: 0.0 if c is simplex else getattr(c, "lower_bound", -np.inf)),
        side(of_first[1], lambda c: 1.0 if c is simplex else getattr(c, "upper_bound", np.inf)),
    )


def _summary(patterns: Patterns, index: int, names: Sequence[str]) -> Summary:
    ranges = [
        (np.fmin.reduce(part.blocks[index]), np.fmax.reduce(part.blocks[index]))
        for part in patterns
    ]
    lows, highs = zip(*ranges, strict=True)
    low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
    if np.isnan(low).any():
        raise InputError(f"column {names[np.isnan(low).argmax()]!r} is empty; leave it out")
    return Summary(patterns.head(4096).blocks[index], low, high)
