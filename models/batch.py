"""Rows on a device: what a chunk, a minibatch, a worker's share and new data all are."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mixzoo.data.table import Table, is_missing
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.kernel import Features
from mixzoo.models.membership.base import Responsibilities
from mixzoo.models.spaces import Parameters


@dataclass(eq=False)
class Batch:
    """``population`` is the number of rows that these stand for, if they are a subsample.

    The plain model reads ``observations``, and the kernel ``features``. Each is made on first use.
    """

    feature_map: FeatureMap
    table: Table
    population: int | None = None

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def counts(self) -> Tensor:
        """How often each row occurred [N]."""
        with torch.inference_mode(False):  # EM may be first to ask, and SVI needs gradients
            return torch.from_numpy(self.table.frequency).to(self.feature_map.device)

    @cached_property
    def repeated(self) -> bool:
        return bool((self.table.frequency != 1).any())

    @property
    def counted_once(self) -> "Batch":
        """The same rows and features, as if each had occurred once."""
        return self._once if self.repeated else self

    @cached_property
    def _once(self) -> "Batch":
        once = replace(self, table=self.table.with_frequency(np.ones(len(self))))
        once.features, once.log_base = self.features, self.log_base
        return once

    @cached_property
    def observations(self) -> list[tuple[Tensor, Tensor]]:
        """Each block's values [N, D], and the mask of those that are not missing."""
        found = []
        for family, block in zip(self.feature_map.families, self.table.blocks, strict=True):
            observed = ~is_missing(block)
            # A mask doesn't keep NaN out of gradients, so a missing cell holds a possible value.
            filled = np.where(observed, block, block[observed][0] if observed.any() else 0)
            found.append((family.tensor(filled), torch.from_numpy(observed).to(family.device)))
        return found

    @cached_property
    def features(self) -> Features:
        return self.feature_map.features(self.table)

    @cached_property
    def log_base(self) -> Tensor:
        """``h(x)`` [N]: the part of the log-likelihood that no parameter touches."""
        pairs = zip(self.feature_map.family_forms, self.table.blocks, strict=True)
        total = sum((form.log_base(block) for form, block in pairs), np.zeros(len(self)))
        return torch.from_numpy(total).to(self.feature_map.device)

    def scores(self, coefficients: Tensor) -> Tensor:
        """The product with the features: [..., F] to [..., N]."""
        product = (
            self.features.differentiable_scores
            if coefficients.requires_grad
            else self.features.scores
        )
        return product(coefficients.flatten(end_dim=-2)).view(*coefficients.shape[:-1], -1)

    def sums(self, weights: Tensor) -> Tensor:
        """The weighted sums of the features: [..., N] to [..., F]."""
        return self.features.sums(weights.flatten(end_dim=-2)).view(*weights.shape[:-1], -1)

    def log_joint(self, parameters: Parameters) -> Tensor:
        """``log p(z = k, x) - h(x)`` [..., K, N]"""
        return self.scores(self.feature_map.coefficients(parameters))

    def responsibilities(
        self, parameters: Parameters, counts: Tensor | None = None
    ) -> Responsibilities:
        return self.feature_map.membership.responsibilities(self.log_joint(parameters), counts)
