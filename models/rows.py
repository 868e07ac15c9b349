"""Rows encoded once on a device, and the distribution of a row given its component."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.ops.indexing import Vindex
from torch import Tensor

from mixzoo.data.table import Table
from mixzoo.models.kernel import Features
from mixzoo.models.layout import Layout


@dataclass(eq=False)
class Rows:
    """``population`` is the number of rows that these stand for, if they are a subsample."""

    layout: Layout
    table: Table
    population: int | None = None

    @classmethod
    def encode(cls, layout: Layout, table: Table) -> "Rows":
        return cls(layout.for_rows([table]), table)

    def __len__(self) -> int:
        return len(self.table)

    def counted_once(self) -> "Rows":
        once = Rows(self.layout, self.table.with_frequency(np.ones(len(self))))
        once.features = self.features
        return once

    @cached_property
    def features(self) -> Features:
        return self.layout.features(self.table)

    @cached_property
    def frequency(self) -> Tensor:
        with torch.inference_mode(False):  # EM may be first to ask, and SVI needs gradients
            return torch.from_numpy(self.table.frequency).to(self.layout.device)

    @cached_property
    def repeated(self) -> bool:
        return bool((self.table.frequency != 1).any())

    @cached_property
    def log_base(self) -> Tensor:
        """``h(x)`` [N]: the part of the log-likelihood that no parameter touches."""
        pairs = zip(self.layout.families, self.table.blocks, strict=True)
        total = sum((family.log_base(block) for family, block in pairs), np.zeros(len(self)))
        return torch.from_numpy(total).to(self.layout.device)

    @cached_property
    def values(self) -> Tensor:
        """[N, D]: the observation as Pyro sees it."""
        blocks = self.table.blocks
        values = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        return torch.from_numpy(values).to(self.layout.device)

    def scores(self, coefficients: Tensor) -> Tensor:
        """[..., F] to [..., N], with gradients."""
        flat = self.features.differentiable_scores(coefficients.flatten(end_dim=-2))
        return torch.unflatten(flat, 0, coefficients.shape[:-1])


class ComponentRows(TorchDistribution):
    """``p(x | z)``: whole rows under the components ``z``, without a [K, N, D] tensor."""

    arg_constraints: dict[str, constraints.Constraint] = {}
    support = constraints.dependent(is_discrete=False, event_dim=1)

    def __init__(
        self, layout: Layout, thetas: Sequence[Tensor], z: Tensor, rows: Rows | None
    ) -> None:
        self.layout, self.thetas, self.z, self.rows = layout, thetas, z, rows
        batch_shape = torch.broadcast_shapes(z.shape, thetas[0].shape[:-3])
        super().__init__(batch_shape, torch.Size([layout.n_columns]), validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "ComponentRows":
        expanded = ComponentRows(self.layout, self.thetas, self.z, self.rows)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    @cached_property
    def coefficients(self) -> Tensor:
        """[..., K, F]. The ELBO's gradient with respect to them is the expected statistics."""
        assert self.rows is not None
        layout = self.rows.layout
        zeros = self.thetas[0].new_zeros(self.thetas[0].shape[:-2])
        return layout.assemble(layout.naturals(self.thetas), zeros)

    def log_prob(self, value: Tensor) -> Tensor:
        if self.rows is None or value is not self.rows.values:
            return self._log_prob_of_other(value)
        scores = self.rows.scores(self.coefficients)  # [..., K, N]
        if self.layout.has_base:
            scores = scores + self.rows.log_base
        # Pyro marks the values of an enumerated z, which are just the components in order.
        if scores.dim() == 2 and getattr(self.z, "_pyro_categorical_support", None):
            return scores.view(*self.z.shape[:-1], -1)
        # A batch of parameters ends in a dimension of size 1, where the rows belong.
        by_row = scores.mT if scores.dim() == 2 else scores.squeeze(-3).mT
        picked: Tensor = Vindex(by_row)[..., self.z]
        return picked

    def _log_prob_of_other(self, value: Tensor) -> Tensor:
        """Values that were not encoded ahead, such as this distribution's own draws."""
        pieces = value.split([family.n_columns for family in self.layout.families], dim=-1)
        total = value.new_zeros((), dtype=torch.float64)
        for family, theta, piece in zip(self.layout.families, self._chosen(), pieces, strict=True):
            gap = piece.isnan() | ((piece < 0) & (family.n_levels > 0))
            cells = family.distribution(theta).log_prob(piece.double().masked_fill(gap, 0))
            total = total + cells.masked_fill(gap, 0).sum(-1)
        return total

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = (*sample_shape, *self.batch_shape)
        draws = [
            family.distribution(theta.expand(*shape, -1, -1)).sample().double()
            for family, theta in zip(self.layout.families, self._chosen(), strict=True)
        ]
        return torch.cat(draws, dim=-1)

    def _chosen(self) -> list[Tensor]:
        return [Vindex(theta)[..., self.z, :, :] for theta in self.thetas]
