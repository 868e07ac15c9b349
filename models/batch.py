"""Rows on a device: what a chunk, a minibatch, a worker's share and new data all are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.distributions import Distribution

from mixzoo.data.blocks import dense, is_missing, is_sparse
from mixzoo.data.errors import InputError
from mixzoo.data.table import COVARIATES, Table
from mixzoo.models.draws import tallies
from mixzoo.models.families.exposure_grid import coarsened
from mixzoo.models.feature_map import FeatureMap
from mixzoo.models.gaps import Filled, Gaps
from mixzoo.models.kernel import Features
from mixzoo.models.membership.base import Responsibilities
from mixzoo.models.membership.normalizer import CovariateRows, Expansion
from mixzoo.models.part import Natural
from mixzoo.models.precision import all_digits
from mixzoo.models.spaces import Parameters

_FEWEST_SCORES = 32  # of one row; narrower products waste a CPU's vector units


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
        once.covariates, once.gaps = self.covariates, self.gaps
        return once

    @property
    def for_proposals(self) -> "Batch":
        """Nearly the same rows, with tables that are quick to fit, for making starts."""
        own, table = self.feature_map, self.table
        rounded = {
            index: coarsened(dense(table.blocks[index]), table.exposures[index])
            for index, family in enumerate(own.families)
            if family.may_grid_exposures
        }
        if not rounded:
            return self
        table = replace(table, exposures={**table.exposures, **rounded})
        return Batch(FeatureMap(own.membership, own.families, [table]), table)

    @cached_property
    def observations(self) -> list[tuple[Tensor, Tensor]]:
        """Each block's values [N, D], and the mask of those that are not missing."""
        found = []
        for family, stored in zip(self.feature_map.families, self.table.blocks, strict=True):
            block = dense(stored)
            observed = ~is_missing(block)
            # A mask doesn't keep NaN out of gradients, so a missing cell holds a possible value.
            possible = block[observed][0] if observed.any() and not family.has_exposure else 0
            filled = np.where(
                observed, block, possible if family.stand_in is None else family.stand_in
            )
            found.append((family.tensor(filled), torch.from_numpy(observed).to(family.device)))
        return found

    @cached_property
    def exposures(self) -> dict[int, Tensor]:
        """[N, D], by the index of their block."""
        return {
            index: family.tensor(own)
            for index, family in enumerate(self.feature_map.families)
            if (own := family.exposures(self.table.blocks[index], self.table.exposures.get(index)))
            is not None
        }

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

    @cached_property
    def gaps(self) -> list[tuple[slice, Gaps]]:
        with torch.inference_mode(False):
            return self.feature_map.gaps(self.table)

    @property
    def is_summed_out(self) -> bool:
        """Whether the model sums over something that no guide enumerates, such as those gaps."""
        return bool(self.gaps)

    def scores_at_a_time(self, most: int) -> int:
        """For each row, if ``most`` for all of them is quickest."""
        of_gaps = sum(gaps.size for _, gaps in self.gaps)
        is_narrow = not of_gaps and self.feature_map.device.type == "cpu"
        return max(most // (len(self) + of_gaps), _FEWEST_SCORES * is_narrow)

    @property
    def nbytes(self) -> int:
        of_covariates = self.covariates.nbytes if self.covariates else 0
        is_view = any(map(is_sparse, self.table.blocks))  # of rows that stay in memory anyway
        return self.features.nbytes + self.table.nbytes * (not is_view) + of_covariates

    @cached_property
    def log_base(self) -> Tensor:
        """``h(x)`` [N]: the part of the log-likelihood that no parameter touches."""
        return torch.from_numpy(self.feature_map.log_base(self.table)).to(self.feature_map.device)

    def filled(self, coefficients: Tensor) -> list[Filled]:
        """Each of the ``gaps`` under these coefficients [..., F]."""
        if not self.gaps:
            return []
        flat = coefficients.flatten(end_dim=-2).double()
        return [gaps.filled(flat[:, features]) for features, gaps in self.gaps]

    def scores(self, coefficients: Tensor, filled: list[Filled] | None = None) -> Tensor:
        """[..., F] to [..., N]: the product, with the gaps of joint blocks summed out."""
        scores = self.product(coefficients)
        filled = self.filled(coefficients) if filled is None else filled
        for (_, gaps), own in zip(self.gaps, filled, strict=True):
            added = own.scores.view(*scores.shape[:-1], -1).to(scores.dtype)
            scores = scores.index_add(-1, gaps.rows, added)
        return scores

    def slopes_of_scores(self, coefficients: Tensor, slopes: Tensor) -> Tensor:
        """[U, N]: how one component's scores move with U changes [U, F] of its coefficients."""
        found = self.product(slopes)
        for features, gaps in self.gaps:
            added = slopes[:, features] @ gaps.mean_features(coefficients[features])
            found.index_add_(1, gaps.rows, added)
        return found

    def product(self, coefficients: Tensor) -> Tensor:
        """The product with the features: [..., F] to [..., N]."""
        if self.feature_map.membership.keeps_shares:
            coefficients = coefficients[..., : self.feature_map.n_features]
        product = (
            self.features.differentiable_scores
            if coefficients.requires_grad
            else self.features.scores
        )
        return product(coefficients.flatten(end_dim=-2)).view(*coefficients.shape[:-1], -1)

    def sums(
        self, weights: Tensor, filled: Sequence[Filled] = (), generator: Generator | None = None
    ) -> Tensor:
        """The weighted sums of the features: [..., N] to [..., F].

        The gaps of a joint block count as ``filled``, or else as 0.
        """
        flat = weights.flatten(end_dim=-2)
        sums, rng = self.features.sums(flat), None
        if filled and generator is not None:
            seed = torch.randint(2**62, (), generator=generator, device=generator.device)
            rng = np.random.default_rng(int(seed))
        for (features, gaps), own in zip(self.gaps, filled, strict=True) if filled else ():
            sums[:, features] += own.sums(flat[:, gaps.rows].double(), rng)
        return sums.view(*weights.shape[:-1], -1)

    def expectation(
        self, coefficients: Tensor, counts: Tensor, generator: Generator | None = None
    ) -> Expectation:
        """The E-step of S starts, less ``h(x)``, for rows with ``counts`` [N] or [S, 1, N].

        With a ``generator``, the statistics are those of one draw of the rows' components.
        """
        membership, filled = self.feature_map.membership, self.filled(coefficients)
        scores = self.scores(coefficients, filled)
        if generator is None:
            assigned, log_evidence = membership.responsibilities(scores, counts)
        else:
            responsibilities, log_evidence = membership.responsibilities(scores)
            assigned = tallies(responsibilities, counts, generator)
        value = (log_evidence * counts).sum((1, 2))
        sums = self.sums(assigned, filled, generator).double()
        if self.covariates is None:
            return Expectation(value, sums)
        means, variances = coefficients[..., self.feature_map.n_features :].tensor_split(2, -1)
        with all_digits(means):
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
