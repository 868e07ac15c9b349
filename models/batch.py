"""Rows on a device: what a chunk, a minibatch, a worker's share and new data all are."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.distributions import Distribution

from mixzoo.data.errors import InputError
from mixzoo.data.table import COVARIATES, Table, is_missing
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.kernel import Features
from mixzoo.models.membership.base import Responsibilities
from mixzoo.models.membership.normalizer import CovariateRows, Expansion
from mixzoo.models.part import Natural
from mixzoo.models.spaces import Parameters


class Expectation(NamedTuple):
    log_likelihood: Tensor  # [S]
    statistics: Tensor  # [S, K, F]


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
        once.covariates = self.covariates
        return once

    @cached_property
    def observations(self) -> list[tuple[Tensor, Tensor]]:
        """Each block's values [N, D], and the mask of those that are not missing."""
        found = []
        for family, block in zip(self.feature_map.families, self.table.blocks, strict=True):
            observed = ~is_missing(block)
            # A mask doesn't keep NaN out of gradients, so a missing cell holds a possible value.
            possible = block[observed][0] if observed.any() and not family.has_exposure else 0
            filled = np.where(observed, block, possible)
            found.append((family.tensor(filled), torch.from_numpy(observed).to(family.device)))
        return found

    @cached_property
    def exposures(self) -> dict[int, Tensor]:
        """[N, D], by the index of their block."""
        families = self.feature_map.families
        return {index: families[index].tensor(own) for index, own in self.table.exposures.items()}

    @cached_property
    def covariates(self) -> CovariateRows | None:
        if (logit := self.feature_map.logit) is None:
            return None
        if COVARIATES not in self.table.inputs:
            raise InputError("a model with covariates takes the rows from pyro_rows or pyro_pair")
        return CovariateRows.of(logit.basis, self.table.inputs[COVARIATES], logit.device)

    @cached_property
    def features(self) -> Features:
        covariates = None if self.covariates is None else self.covariates.values
        return self.feature_map.features(self.table, covariates)

    @property
    def nbytes(self) -> int:
        of_covariates = self.covariates.nbytes if self.covariates else 0
        return self.features.nbytes + self.table.nbytes + of_covariates

    @cached_property
    def log_base(self) -> Tensor:
        """``h(x)`` [N]: the part of the log-likelihood that no parameter touches."""
        return torch.from_numpy(self.feature_map.log_base(self.table)).to(self.feature_map.device)

    def scores(self, coefficients: Tensor) -> Tensor:
        """The product with the features: [..., F] to [..., N]."""
        if self.feature_map.logit:
            coefficients = coefficients[..., : self.feature_map.n_features]
        product = (
            self.features.differentiable_scores
            if coefficients.requires_grad
            else self.features.scores
        )
        return product(coefficients.flatten(end_dim=-2)).view(*coefficients.shape[:-1], -1)

    def sums(self, weights: Tensor) -> Tensor:
        """The weighted sums of the features: [..., N] to [..., F]."""
        return self.features.sums(weights.flatten(end_dim=-2)).view(*weights.shape[:-1], -1)

    def expectation(
        self, coefficients: Tensor, counts: Tensor, generator: Generator | None = None
    ) -> Expectation:
        """The E-step of S starts, less ``h(x)``, for rows with ``counts`` [N] or [S, 1, N].

        With a ``generator``, the statistics are those of one draw of the rows' components.
        """
        membership, scores = self.feature_map.membership, self.scores(coefficients)
        if generator is None:
            assigned, log_evidence = membership.responsibilities(scores, counts)
        else:
            responsibilities, log_evidence = membership.responsibilities(scores)
            assigned = membership.drawn(responsibilities, counts, generator)
        value, sums = (log_evidence * counts).sum((1, 2)), self.sums(assigned).double()
        if self.covariates is None:
            return Expectation(value, sums)
        means, variances = coefficients[..., self.feature_map.n_features :].tensor_split(2, -1)
        normalizer = self.covariates.expansion(means, variances, counts)
        return Expectation(value - normalizer.value, torch.cat([sums, normalizer.packed()], -1))

    def normalizer(self, of_z: Natural) -> Expansion:
        """Of a logit with these natural parameters [S, ...]."""
        assert self.covariates is not None and of_z.log_normalizer is not None
        means, variances = of_z.log_normalizer.tensor_split(2, -1)
        return self.covariates.expansion(means, variances, self.counts)

    def statistics(self, parameters: Parameters, scale: float = 1.0) -> Tensor:
        """[K, F], of one start's parameters."""
        coefficients = self.feature_map.coefficients(parameters)[None]
        return self.expectation(coefficients, scale * self.counts).statistics[0]

    def membership(self, parameters: Parameters) -> Distribution:
        """The distribution of the rows' components, before their items are seen."""
        membership = self.feature_map.membership
        rows = {} if self.covariates is None else {"rows": self.covariates}
        return membership.distribution(**membership.own(parameters), **rows)

    def log_joint(self, parameters: Parameters) -> Tensor:
        """``log p(z = k, x) - h(x)`` [..., K, N]"""
        if self.covariates is None:
            return self.scores(self.feature_map.coefficients(parameters))
        own = self.feature_map.membership.own(parameters)
        if own["coefficients"].dim() > 2:  # as Pyro's many draws are shaped
            own = {"coefficients": own["coefficients"].unsqueeze(-3)} | {
                name: value.unsqueeze(-2) for name, value in own.items() if name != "coefficients"
            }
        log_prior: Tensor = self.membership(own).logits.mT  # type: ignore[attr-defined]
        return self.scores(self.feature_map.without_membership(parameters)) + log_prior

    def responsibilities(
        self, parameters: Parameters, counts: Tensor | None = None
    ) -> Responsibilities:
        return self.feature_map.membership.responsibilities(self.log_joint(parameters), counts)
