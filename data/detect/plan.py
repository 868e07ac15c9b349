"""How a data set will be read: each column's role and family, with the reason for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import pandas as pd

from mixzoo.data.covariates import Covariates
from mixzoo.data.errors import Note, merged
from mixzoo.data.schema import Schema
from mixzoo.data.table import Column, Kind

Role = Literal[
    "item",
    "id",
    "time",
    "label",
    "frequency",
    "covariate",
    "group",
    "outcome",
    "exposure",
    "trials",
    "weight",
    "strata",
    "psu",
    "left out",
]


class Plausible(NamedTuple):
    """The families among which the data may decide, for an item that has no named one."""

    families: tuple[str, ...] = ()
    is_skewed: bool = False


SETTLED = Plausible()


@dataclass(frozen=True)
class Entry:
    """One column of the input."""

    name: str
    role: Role
    why: str
    n_missing: int | None = None  # None for a column that was not read
    columns: tuple[Column, ...] = ()  # what is modelled: one, or one for each option or item
    question: str = ""
    read_as: Column | None = None  # a covariate, a group, an outcome or an exposure
    plausible: Plausible = SETTLED

    @property
    def family(self) -> str | None:
        return self.columns[0].family if self.columns else None

    @property
    def levels(self) -> list[str]:
        """An item's answers in order, or the options of a multi-select."""
        if self.columns and self.columns[0].multi_select:
            return [str(column.tick) for column in self.columns]
        column = self.columns[0] if self.columns else self.read_as
        return list(column.levels) if column else []


@dataclass(frozen=True)
class Related:
    """What the clusters are related to after the fit."""

    covariates: Covariates | None = None
    outcomes: tuple[Column, ...] = ()

    @property
    def columns(self) -> list[Column]:
        return list(
            dict.fromkeys([*(self.covariates.columns if self.covariates else ()), *self.outcomes])
        )

    def __bool__(self) -> bool:
        return bool(self.columns)


@dataclass(frozen=True, repr=False)
class Plan:
    schema: Schema
    entries: tuple[Entry, ...]
    n_rows: int
    remarks: tuple[Note, ...]
    related: Related = Related()

    @property
    def notes(self) -> list[str]:
        """What was left out or guessed, a line for each kind of thing."""
        return merged(self.remarks, width=10_000)

    @property
    def plausible(self) -> dict[str, Plausible]:
        """For each column whose family is open."""
        entries = (entry for entry in self.entries if entry.plausible.families)
        return {column.name: entry.plausible for entry in entries for column in entry.columns}

    def with_families(
        self, families: Mapping[str, str], kinds: Mapping[str, Kind], why: str
    ) -> "Plan":
        """In which these columns have these families for good."""
        schema = self.schema.with_families(families, kinds)
        columns = {column.name: column for column in schema.columns}

        def settled(entry: Entry) -> Entry:
            if not (entry.columns and entry.columns[0].name in families):
                return entry
            own = tuple(columns[column.name] for column in entry.columns)
            reason = f"{why}; {own[0].exposure}" if own[0].exposure else why
            return replace(entry, why=reason, columns=own, plausible=SETTLED)

        return replace(self, schema=schema, entries=tuple(map(settled, self.entries)))

    @property
    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "column": entry.name,
                "role": entry.role,
                "family": entry.family,
                "levels": entry.levels,
                "missing": entry.n_missing,
                "why": entry.why,
                "question": entry.question,
            }
            for entry in self.entries
        ]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.records).astype({"missing": "Int64"}).set_index("column")

    def __repr__(self) -> str:
        return "\n".join([repr(self.table), *merged(self.remarks)])
