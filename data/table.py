"""Typed columns and the arrays that hold their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["binary", "choice", "count", "real"]
Rounding = Literal["floor", "nearest"]
Block = NDArray[Any]
"""[N, D]: integer level codes with -1 if missing, or float64 numbers with NaN if missing."""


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

    @property
    def origin(self) -> str:
        """The column of the input that it is read from."""
        return self.multi_select[0] if self.multi_select else self.name


@dataclass(frozen=True, eq=False)
class Table:
    """One block for each group of like columns, and how often each row occurred."""

    blocks: tuple[Block, ...]
    frequency: NDArray[np.float64]  # [N]

    def __len__(self) -> int:
        return len(self.frequency)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> "Table":
        blocks = (b[rows] if isinstance(rows, slice) else b.take(rows, axis=0) for b in self.blocks)
        return Table(tuple(blocks), self.frequency[rows])

    @property
    def nbytes(self) -> int:
        return self.frequency.nbytes + sum(block.nbytes for block in self.blocks)

    def with_frequency(self, frequency: NDArray[Any]) -> "Table":
        return Table(self.blocks, frequency.astype(np.float64))

    def numbers(self) -> NDArray[np.float64]:
        """All blocks side by side [N, D], with NaN for missing values."""
        return np.hstack([np.where(is_missing(block), np.nan, block) for block in self.blocks])


def concatenate(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    blocks = zip(*(table.blocks for table in tables), strict=True)
    frequency = np.concatenate([table.frequency for table in tables])
    return Table(tuple(np.concatenate(parts) for parts in blocks), frequency)


def is_missing(block: Block) -> NDArray[np.bool_]:
    return np.isnan(block) if block.dtype.kind == "f" else block < 0


def code_type(n_levels: int) -> type[np.signedinteger[Any]]:
    return np.int8 if n_levels < 128 else np.int16
