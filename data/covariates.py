"""The columns that predict membership, and their design matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.table import Column

Term = tuple[str, ...]  # a column, or the columns of an interaction
INTERCEPT = "intercept"


class Regressor(NamedTuple):
    """One column of the design matrix: a product of amounts and of indicators of levels."""

    term: str  # such as "age:party"
    name: str  # such as "age:party=Left"
    reference: str | None  # the levels that it is compared with, such as "Right"
    factors: tuple[tuple[int, int | None], ...]  # each column's place, and its level


@dataclass(frozen=True)
class Covariates:
    """A row's values [V] are level codes and numbers in the order of ``columns``, or NaN."""

    columns: tuple[Column, ...]
    terms: tuple[Term, ...]
    group: str | None = None  # the column whose levels have weights of their own

    def place(self, name: str) -> int:
        return [column.name for column in self.columns].index(name)

    @cached_property
    def regressors(self) -> list[Regressor]:
        """All but the intercept. The first level of a column is its reference."""
        return [regressor for term in self.terms for regressor in self._regressors_of(term)]

    def first_levels(self, term: Term) -> list[int]:
        """The first level that each of the term's columns is coded from."""
        # As in R: without the rest of the term in the model, there is nothing to contrast with.
        known = {frozenset(own) for own in ((), *self.terms)}
        return [int(frozenset(term) - {name} in known) for name in term]

    def _regressors_of(self, term: Term) -> Iterator[Regressor]:
        places = [self.place(name) for name in term]
        columns, firsts = [self.columns[place] for place in places], self.first_levels(term)
        pairs = list(zip(columns, firsts, strict=True))
        references = [own.levels[0] for own, first in pairs if own.levels and first]
        choices = [range(first, len(own.levels)) if own.levels else [None] for own, first in pairs]
        for levels in product(*choices):
            names = (
                own.name if level is None else f"{own.name}={own.levels[level]}"
                for own, level in zip(columns, levels, strict=True)
            )
            factors = tuple(zip(places, levels, strict=True))
            yield Regressor(":".join(term), ":".join(names), ", ".join(references) or None, factors)

    def matrix(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The regressors [R, N] of the rows [N, V]."""
        matrix, by_column = np.ones((len(self.regressors), len(values))), values.T.copy()
        for target, regressor in zip(matrix, self.regressors, strict=True):
            for place, level in regressor.factors:
                target *= by_column[place] if level is None else by_column[place] == level
        return matrix


def are_complete(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which rows [N, V] have every covariate."""
    complete: NDArray[np.bool_] = ~np.isnan(np.einsum("nv->n", values))
    return complete
