"""Where each part's features stand, so that a whole model is one product on the kernel.

Coefficients and statistics are [..., K, F]: the constant feature, then each family's ``T(x)``
and, if its block has missing cells, an indicator of each of those.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from mixzoo.data.table import Table, is_missing
from mixzoo.models.families.base import Family
from mixzoo.models.families.forms import FamilyForm
from mixzoo.models.kernel import Features, Matrix
from mixzoo.models.membership.base import Membership
from mixzoo.models.part import KernelForm, Natural, Part, Statistics
from mixzoo.models.spaces import Parameters


class FeatureMap:
    """The features that these ``tables`` need. They serve any number of components."""

    def __init__(
        self, membership: Membership, families: Sequence[Family], tables: Iterable[Table]
    ) -> None:
        self.membership, self.families, self.device = membership, families, membership.device
        self.n_columns = sum(family.n_columns for family in families)
        self.family_forms = [
            family.form(table.blocks[index] for table in tables)
            for index, family in enumerate(families)
        ]
        self._flags_missing = [
            not form.one_hot and any(is_missing(table.blocks[index]).any() for table in tables)
            for index, form in enumerate(self.family_forms)
        ]
        self.parts: list[Part] = [membership, *families]
        self.forms: list[KernelForm] = [membership, *self.family_forms]
        self._widths = [membership.n_features]
        for family, form, flags in zip(
            families, self.family_forms, self._flags_missing, strict=True
        ):
            self._widths += [form.n_features, family.n_columns * flags]
        self.n_features = sum(self._widths)
        self.has_base = any(type(f).log_base is not FamilyForm.log_base for f in self.family_forms)

    @property
    def n_tabulated(self) -> dict[Family, int]:
        """The number of distinct values in each block whose family has no closed forms."""
        pairs = zip(self.families, self.family_forms, strict=True)
        return {family: form.n_features for family, form in pairs if not family.has_closed_forms}

    def features(self, table: Table) -> Features:
        pieces: list[Matrix] = []
        for form, block, flags in zip(
            self.family_forms, table.blocks, self._flags_missing, strict=True
        ):
            pieces += [form.features(block), is_missing(block)] if flags else [form.features(block)]
        return Features(pieces, self.device)

    def naturals(self, parameters: Parameters) -> list[Natural]:
        pairs = zip(self.parts, self.forms, strict=True)
        return [form.natural(**part.own(parameters)) for part, form in pairs]

    def coefficients(self, parameters: Parameters) -> Tensor:
        """What gives ``log p(z = k, x) - h(x)`` when multiplied by the features."""
        return self.assemble(self.naturals(parameters))

    def assemble(self, naturals: Sequence[Natural]) -> Tensor:
        """Coefficients from each part's natural parameters."""
        constant, pieces = naturals[0].eta, []
        for (eta, log_normalizer), flags in zip(naturals[1:], self._flags_missing, strict=True):
            pieces.append(eta)
            if log_normalizer is not None:
                # The constant subtracts every column's A. A missing cell's indicator adds it again.
                constant = constant - log_normalizer.sum(-1, keepdim=True)
                pieces += [log_normalizer] if flags else []
        return torch.cat([constant, *pieces], dim=-1)

    def by_part(self, statistics: Tensor) -> list[Statistics]:
        sizes, *pieces = statistics.split_with_sizes(self._widths, -1)
        found = [Statistics(sizes, sizes)]
        for index, family in enumerate(self.families):
            sums, n_missing = pieces[2 * index : 2 * index + 2]
            if self._flags_missing[index]:
                found.append(Statistics(sums, (sizes - n_missing).maximum(1e-9 * sizes)))
            else:
                found.append(Statistics(sums, sizes.expand(*sizes.shape[:-1], family.n_columns)))
        return found

    def maximize(self, statistics: Tensor, previous: Parameters | None = None) -> dict[str, Tensor]:
        """The M-step of every part."""
        parameters: dict[str, Tensor] = {}
        for part, form, own in zip(self.parts, self.forms, self.by_part(statistics), strict=True):
            found = form.maximize(own, None if previous is None else part.own(previous))
            parameters |= part.qualified(found)
        return parameters
