"""The columns of a model, and the way back from its arrays to a table like the user's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.blocks import is_sparse, listed, with_listed
from mixzoo.data.covariates import Covariates
from mixzoo.data.options import Absent
from mixzoo.data.sequences.clock import Clock
from mixzoo.data.table import Column, Covariance, Exposure, Kind, Rounding, Table
from mixzoo.data.titles import Title, titles_of


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool = True
    rounding: Rounding | None = None
    scale: float = 1.0
    image_shape: tuple[int, int] | None = None
    n_inputs: int = 0  # columns in the training data, those left out included
    covariates: Covariates | None = None
    absent: Absent | None = None  # what an item without a line meant, if the data was a log
    counts_lines: bool = False  # of a log, whatever their values
    clock: Clock | None = None  # if the rows are the steps of sequences
    correlated: bool = False  # so that the gaussian and the lognormal columns are one block

    @cached_property
    def groups(self) -> list[list[Column]]:
        """Columns with the same family and number of levels share a block.

        Counts with an exposure stand apart from those without.
        """
        groups: dict[tuple[str, int, bool], list[Column]] = {}
        for column in self.columns:
            is_joined = self.correlated and column.family == "lognormal"
            key = (
                "gaussian" if is_joined else column.family,
                len(column.levels),
                column.exposure is None,
            )
            groups.setdefault(key, []).append(column)
        return list(groups.values())

    @cached_property
    def stored_columns(self) -> list[Column]:
        """The columns in the order of the blocks side by side."""
        return [column for group in self.groups for column in group]

    @cached_property
    def titles(self) -> dict[str, Title]:
        return titles_of(self.columns)

    def title_of(self, name: str) -> str:
        """For a sentence, in which an array's column would be a bare number."""
        return "column " * (not self.named) + self.titles[name].text

    @cached_property
    def exposures(self) -> list[Exposure]:
        return list(dict.fromkeys(column.exposure for column in self.columns if column.exposure))

    @property
    def exposure_columns(self) -> list[Column]:
        return [own.column for own in self.exposures if own.column]

    @cached_property
    def origins(self) -> dict[str, list[Column]]:
        """The columns of the input that are read, each with what is modelled of it."""
        origins: dict[str, list[Column]] = {}
        for column in self.columns:
            origins.setdefault(column.origin, []).append(column)
        return origins

    def with_families(self, families: Mapping[str, str], kinds: Mapping[str, Kind]) -> "Schema":
        """With these families of amounts for some of its columns."""
        columns = (
            column
            if (family := families.get(column.name, column.family)) == column.family
            else replace(column, family=family, kind=kinds[family], levels=())
            for column in self.columns
        )
        return replace(self, columns=tuple(columns))

    def under(self, covariance: Covariance) -> "Schema":
        return replace(self, correlated=covariance in ("tied", "full"))

    def has_blocks_of(self, other: "Schema") -> bool:
        """Whether the same tables serve both."""
        mine, theirs = (
            [[(c.name, c.levels) for c in group] for group in own.groups] for own in (self, other)
        )
        return mine == theirs

    def regrouped(self, table: Table, before: "Schema") -> Table:
        """The rows of a table for ``before``, from which this differs only in some families."""
        if self.has_blocks_of(before):
            return table
        if is_sparse(block := table.blocks[0]):  # of answers, which become counts
            return replace(
                table, blocks=(with_listed(block, np.where(listed(block) > 0, 1.0, np.nan)),)
            )
        places = {c.name: (b, d) for b, own in enumerate(before.groups) for d, c in enumerate(own)}

        def gathered(arrays: Any, group: list[Column]) -> NDArray[Any]:
            return np.stack([arrays[b][:, d] for b, d in (places[c.name] for c in group)], axis=1)

        groups = enumerate(self.groups)
        exposures = {b: gathered(table.exposures, own) for b, own in groups if own[0].exposure}
        blocks = tuple(gathered(table.blocks, own) for own in self.groups)
        return replace(table, blocks=blocks, exposures=exposures)

    def decode(self, values: NDArray[np.float64]) -> pd.DataFrame:
        """Level codes and numbers [N, D], in stored order, as the user would write them."""
        stored = dict(zip(self.stored_columns, values.T, strict=True))
        table: dict[str, Any] = {}
        for name, (column, *others) in self.origins.items():
            if column.tick is not None:
                options = np.array([own.tick for own in (column, *others)], dtype=object)
                ticked = np.column_stack([stored[own] == 1 for own in (column, *others)])
                separator = column.multi_select[1] if column.multi_select else ""
                table[name] = [separator.join(options[row]) or None for row in ticked]
            elif column.levels:
                table[name] = _answers(column, stored[column].astype(int))
            elif column.kind == "count" and self.scale == 1:
                table[name] = stored[column].astype(np.int64)
            else:
                table[name] = stored[column] / self.scale
        exposures = {own.column.name: own.typical for own in self.exposures if own.column}
        table |= exposures
        if exposures and not self.named:  # an array's columns are known by their places
            table = dict(sorted(table.items(), key=lambda pair: int(pair[0])))
        return pd.DataFrame(table)


def _answers(column: Column, codes: NDArray[np.int64]) -> Any:
    if column.ordered:
        return pd.Categorical.from_codes(codes, pd.Index(column.levels), ordered=True)
    levels: pd.Series[Any] = pd.Series(column.levels)
    if column.levels == ("False", "True"):
        levels = levels == "True"
    elif all(map(spelling.is_number, column.levels)):
        levels = pd.to_numeric(levels.str.replace(",", "."))
    return levels.to_numpy()[codes]
