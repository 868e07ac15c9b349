"""Typed columns and the arrays that hold their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.blocks import Block, dense, is_missing, rows_of, stacked, stored_arrays

Kind = Literal["binary", "choice", "count", "real", "positive"]
CONTINUOUS = ("real", "positive")
AMOUNTS = ("count", *CONTINUOUS)
Covariance = Literal["diag", "tied_diag", "tied", "full"]
Rounding = Literal["floor", "nearest"]
COVARIATES, DESIGN, OUTCOMES = "covariates", "design", "outcomes"  # the names of a table's inputs


@dataclass(frozen=True)
class Exposure:
    """What a count was counted in: hours, people or, for a binomial, trials."""

    column: "Column | None"  # None if it is the same in every row
    typical: float  # at which new rows are drawn
    is_trials: bool = False

    def __str__(self) -> str:
        if self.column is None:
            return f"out of {self.typical:,.0f}"
        return f"{'out of' if self.is_trials else 'per unit of'} {self.column.name!r}"


@dataclass(frozen=True)
class Column:
    """One modelled column, with all that is needed to read it from any later file."""

    name: str
    family: str
    kind: Kind
    levels: tuple[str, ...] = ()
    ordered: bool = False  # the levels are words on a scale
    codes: tuple[str, ...] = ()  # what SPSS or Stata stores for each level
    missing: tuple[str, ...] = ()  # the codes that meant missing in the training data
    span: tuple[float, float] | None = None  # an amount's least and greatest training value
    question: str = ""
    tick: str | None = None  # what a tick box holds when ticked, or a multi-select's option
    multi_select: tuple[str, str] | None = None  # the column that lists it, and its separator
    exposure: Exposure | None = None

    @property
    def origin(self) -> str:
        """The column of the input that it is read from."""
        return self.multi_select[0] if self.multi_select else self.name


@dataclass(frozen=True, eq=False)
class Table:
    """One block for each group of like columns, and how often each row occurred.

    ``inputs`` are what else is known of the rows, each [N, V], as numbers with NaN if missing.
    ``exposures`` are [N, D], by the index of their block, and all above 0. Those of a sparse block
    are [N, 1].
    """

    blocks: tuple[Block, ...]
    frequency: NDArray[np.float64]  # [N]
    inputs: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    exposures: Mapping[int, Block] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frequency)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "Table":
        return self.like([rows_of(own, rows) for own in self.arrays], self.frequency[rows])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """All that tells one row from another."""
        return [*self.blocks, *self.inputs.values(), *self.exposures.values()]

    def like(self, arrays: Sequence[NDArray[Any]], frequency: NDArray[np.float64]) -> "Table":
        """Other rows with the same columns."""
        each = iter(arrays)
        blocks = tuple(next(each) for _ in self.blocks)
        inputs = {name: next(each) for name in self.inputs}
        return Table(blocks, frequency, inputs, {index: next(each) for index in self.exposures})

    @property
    def nbytes(self) -> int:
        return self.frequency.nbytes + sum(
            x.nbytes for own in self.arrays for x in stored_arrays(own)
        )

    def with_frequency(self, frequency: NDArray[Any]) -> "Table":
        return replace(self, frequency=frequency.astype(np.float64))

    def with_inputs(self, inputs: Mapping[str, NDArray[np.float64]]) -> "Table":
        return replace(self, inputs=inputs)

    def without_input(self, name: str) -> "Table":
        return self.with_inputs({key: own for key, own in self.inputs.items() if key != name})

    def numbers(self) -> NDArray[np.float64]:
        """All blocks side by side [N, D], with NaN for missing values."""
        return np.hstack(
            [np.where(is_missing(own), np.nan, own) for own in map(dense, self.blocks)]
        )


def concatenate(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    arrays = zip(*(table.arrays for table in tables), strict=True)
    frequency = np.concatenate([table.frequency for table in tables])
    return tables[0].like([stacked(parts) for parts in arrays], frequency)


def code_type(n_levels: int) -> type[np.signedinteger[Any]]:
    return np.int8 if n_levels < 128 else np.int16
