"""Where each part's features stand, so that a whole model is one product on the kernel.

Coefficients and statistics are [..., K, F]: the constant feature and any covariates, then each
family's ``T(x)`` and, if its block has missing cells, an indicator of each of those. Where
exposures multiply the normalizer, they stand in the place of those indicators. With covariates,
both go on past F with what the membership's normalizer takes and gives. A chain's go on
with its table of moves.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.data.blocks import Block, dense, has_gaps, is_missing, is_sparse
from mixzoo.data.table import Table
from mixzoo.models.families.base import Family
from mixzoo.models.families.forms import FamilyForm, paired
from mixzoo.models.gaps import Gaps
from mixzoo.models.kernel import Features, Matrix, Shifted
from mixzoo.models.membership.base import Membership
from mixzoo.models.membership.logit import Logit
from mixzoo.models.membership.normalizer import Expansion
from mixzoo.models.membership.weights import Weights
from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters

_CACHED_CELLS = 1 << 17  # so many at a time keep the temporaries in cache


class FeatureMap:
    """The features that these ``tables`` need. They serve any number of components."""

    def __init__(
        self, membership: Membership, families: Sequence[Family], tables: Iterable[Table]
    ) -> None:
        self.families, self.device = families, membership.device
        self.family_forms = [
            family.form(self._values(table, index) for table in tables)
            for index, family in enumerate(families)
        ]
        self._extras = [self._extra(index, tables) for index in range(len(families))]
        self.has_base = any(type(f).log_base is not FamilyForm.log_base for f in self.family_forms)
        self.has_base |= "exposures" in self._extras
        self._lay_out(membership)
        # What a row costs, and how many values it holds, which is less if columns go together.
        first = next(iter(tables), None)
        widths = [family.n_columns for family in families]
        costs = widths if first is None else row_widths(families, first)
        self.row_width, self.n_values = sum(costs), sum(map(min, costs, widths))

    def _block(self, table: Table, index: int) -> Block:
        values = table.blocks[index]
        return values if self.families[index].keeps_sparse else dense(values)

    def _values(self, table: Table, index: int) -> Block:
        """What a block's ``T(x)`` is taken of."""
        family, values = self.families[index], self._block(table, index)
        is_paired = family.has_exposure and family.is_tabulated
        return paired(values, table.exposures[index]) if is_paired else values

    def _extra(self, index: int, tables: Iterable[Table]) -> Literal["gaps", "exposures"] | None:
        """What the further feature of each of a block's columns holds, if they need one."""
        if self.family_forms[index].one_hot or self.families[index].is_joint:
            return None
        if self.families[index].has_exposure:
            return "exposures"
        return "gaps" if any(has_gaps(table.blocks[index]) for table in tables) else None

    def _lay_out(self, membership: Membership) -> None:
        self.membership = membership
        self.logit = membership if isinstance(membership, Logit) else None
        self.parts: list[Part] = [membership, *self.families]
        self.forms: list[KernelForm] = [membership, *self.family_forms]
        self._widths = [membership.n_features]
        for family, form, extra in zip(self.families, self.family_forms, self._extras, strict=True):
            self._widths += [form.n_features, family.n_columns if extra else 0]
        self.n_features = sum(self._widths)

    @property
    def overall(self) -> "FeatureMap":
        return self._with_weights if self.membership.keeps_shares else self

    @cached_property
    def _with_weights(self) -> "FeatureMap":
        plain = FeatureMap.__new__(FeatureMap)  # with the same tables
        vars(plain).update(vars(self))
        plain._lay_out(Weights(self.membership.n_components, device=self.device))
        return plain

    def n_statistics(self, n_components: int) -> int:
        """For each component."""
        width = self.membership.n_features
        return self.n_features + (Expansion.width(n_components, width) if self.logit else 0)

    @property
    def n_tabulated(self) -> dict[Family, int]:
        """The number of distinct values in each block whose table may be long and slow."""
        return {
            family: form.n_features
            for family, form in zip(self.families, self.family_forms, strict=True)
            if not family.has_closed_forms or (family.has_exposure and family.is_tabulated)
        }

    def features(self, table: Table, covariates: Tensor | None = None) -> Features:
        """``covariates`` are the standard ones [C, N]."""
        pieces: list[Matrix] = [] if covariates is None else [covariates[1:].T.cpu().numpy()]
        for index, (form, extra) in enumerate(zip(self.family_forms, self._extras, strict=True)):
            pieces.append(form.features(self._values(table, index)))
            if extra == "gaps":
                pieces.append(is_missing(table.blocks[index]))
            elif extra == "exposures":
                pieces.append(_where_observed(table.exposures[index], self._block(table, index)))
        return Features(pieces, self.device)

    def gaps(self, table: Table) -> list[tuple[slice, Gaps]]:
        """Of each joint block that has any, with the place of its features."""
        ends = list(accumulate(self._widths))
        return [
            (slice(*ends[2 * index : 2 * index + 2]), form.gaps(self._block(table, index)))
            for index, form in enumerate(self.family_forms)
            if self.families[index].is_joint and has_gaps(table.blocks[index])
        ]

    def log_base(self, table: Table) -> NDArray[np.float64]:
        """``h(x)`` [N]"""
        total, size = np.zeros(len(table)), max(1, _CACHED_CELLS // self.row_width)
        for first in range(0, len(table), size) if self.has_base else ():
            total[first : first + size] = self._log_base(table[first : first + size])
        return total

    def _log_base(self, table: Table) -> NDArray[np.float64]:
        total = np.zeros(len(table))
        for index, form in enumerate(self.family_forms):
            values, exposure = self._block(table, index), table.exposures.get(index)
            total += (
                form.log_base(values) if exposure is None else form.log_base_under(values, exposure)
            )
        return total

    def naturals(self, parameters: Parameters) -> list[Natural]:
        pairs = zip(self.parts, self.forms, strict=True)
        return [form.natural(**part.own(parameters)) for part, form in pairs]

    def coefficients(self, parameters: Parameters) -> Tensor:
        """What gives ``log p(z = k, x) - h(x)`` when multiplied by the features."""
        return self.assemble(self.naturals(parameters))

    def without_membership(self, parameters: Parameters) -> Tensor:
        """What gives ``log p(x | z = k) - h(x)``."""
        of_z, *of_cells = self.naturals(parameters)
        return self.assemble([Natural(torch.zeros_like(of_z.eta)), *of_cells])

    def assemble(self, naturals: Sequence[Natural]) -> Tensor:
        """Coefficients from each part's natural parameters."""
        constant, for_normalizer = naturals[0]
        pieces = []
        if self.logit:
            constant, *pieces = constant.tensor_split([1], -1)
        for (eta, log_normalizer), extra in zip(naturals[1:], self._extras, strict=True):
            pieces.append(eta)
            if log_normalizer is not None and extra == "exposures":
                pieces.append(-log_normalizer)
            elif log_normalizer is not None:
                # The constant subtracts every column's A. A missing cell's indicator adds it again.
                constant = constant - log_normalizer.sum(-1, keepdim=True)
                pieces += [log_normalizer] if extra else []
        pieces += [] if for_normalizer is None else [for_normalizer]
        return torch.cat([constant, *pieces], dim=-1)

    def by_part(self, statistics: Tensor) -> list[Statistics]:
        normalizer = None
        if self.logit:
            statistics, normalizer = statistics.tensor_split([self.n_features], -1)
        of_z, *pieces = statistics.split_with_sizes(self._widths, -1)
        sizes = of_z[..., :1] if self.logit else of_z
        found = [Statistics(of_z, sizes, normalizer)]
        for index, family in enumerate(self.families):
            sums, of_extra = pieces[2 * index : 2 * index + 2]
            if self._extras[index] == "gaps":
                found.append(Statistics(sums, (sizes - of_extra).maximum(1e-9 * sizes)))
            elif self._extras[index] == "exposures":
                least = 1e-12 * sizes * family.constants["exposure"]
                found.append(Statistics(sums, of_extra.maximum(least)))
            else:
                found.append(Statistics(sums, sizes.expand(*sizes.shape[:-1], family.n_columns)))
        return found

    def expected_log_joint(self, coefficients: Tensor, statistics: Tensor) -> Tensor:
        """EM's Q [...], less ``h(x)``, at the coefficients that gave these statistics."""
        if self.logit is None:
            return (coefficients * statistics).sum((-1, -2))
        end, width = self.n_features, self.logit.n_features
        normalizer = Expansion.unpacked(statistics[..., end:], width)
        linear = (coefficients[..., :end] * statistics[..., :end]).sum((-1, -2))
        return linear - normalizer.value_with_derivatives(coefficients[..., end : end + width])

    def maximize(self, statistics: Tensor, previous: Parameters | None = None) -> dict[str, Tensor]:
        """The M-step of every part."""
        parameters: dict[str, Tensor] = {}
        for part, form, own in zip(self.parts, self.forms, self.by_part(statistics), strict=True):
            found = form.maximize(own, None if previous is None else part.own(previous))
            parameters |= part.qualified(found)
        return parameters


def row_widths(families: Sequence[Family], table: Table) -> list[int]:
    """What a row of each block costs, in cells."""
    return [family.row_width(own) for family, own in zip(families, table.blocks, strict=True)]


def _where_observed(exposure: Block, values: Block) -> Matrix:
    missing: Any = is_missing(values)
    if not is_sparse(values):
        return exposure * ~missing
    return Shifted(missing.multiply(-exposure).tocsr(), np.ones(values.shape[1]), exposure[:, 0])
