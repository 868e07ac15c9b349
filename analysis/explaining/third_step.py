"""What all third steps share: the rows that they use, and what an estimate from those must tell.

Without a correction, the table of errors is the identity.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.explaining.classification import Classification, Errors
from mixzoo.data.covariates import are_complete
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import Column, Table

_ROWS = 1 << 16  # at a time


class Variable:
    """The rows that have the input ``key`` in ``places``, and the errors of their assignment.

    ``overall`` are the errors among all rows, or None if no correction is wanted.
    """

    def __init__(
        self,
        classification: Classification,
        overall: Errors | None,
        key: str,
        places: slice,
        what: str,
    ) -> None:
        self.key, self._places, design = key, places, classification.design
        if not any(self.is_in(table).any() for table in classification.assigned):
            raise InputError(f"no row that counts has {what}")
        self.rows = Patterns(map(self._reduced, classification.assigned))
        self.n_assigned = classification.weights.new_zeros(classification.size)
        for assigned, _, counts in self.chunks():
            self.n_assigned.index_add_(0, assigned, counts)
        if not self.n_assigned.all():
            raise InputError(
                f"no row with {what} is assigned to component {int(self.n_assigned.argmin())}, "
                "so the clusters can't be compared on it"
            )
        self.n_rows, self.degrees_of_freedom = design.size_of(self.is_in)
        if not self.degrees_of_freedom:
            raise InputError(f"the rows with {what} lie in a single sampling unit")
        is_whole = overall is None or self.n_rows == design.n_rows
        self.errors = overall if is_whole else Errors(classification, self.is_in)
        if (
            self.errors
            and torch.linalg.svdvals(self.errors.table).min() < thresholds.LEAST_DISTINCTION
        ):
            raise InputError(
                f"among the rows with {what}, the assignments can't tell some components apart"
            )

    def refuse_if_constant(self, column: Column) -> None:
        first = self.rows.head(1).inputs[self.key][0, 0]
        if all((values == first).all() for _, values, _ in self.chunks()):
            raise InputError(f"the outcome {column.name!r} is the same in every row")

    def values(self, table: Table) -> np.ndarray:
        return table.inputs[self.key][:, self._places]

    def is_in(self, table: Table) -> NDArray[np.bool_]:
        return are_complete(self.values(table))

    def _reduced(self, table: Table) -> Table:
        return table.with_inputs({self.key: self.values(table)})[np.flatnonzero(self.is_in(table))]

    def chunks(self) -> Iterator[tuple[Tensor, np.ndarray, Tensor]]:
        """The rows' assignments [n], values [n, V] and counts [n]."""
        for table in self.rows.chunks(_ROWS):
            assigned = torch.from_numpy(table.blocks[0][:, 0]).long()
            yield assigned, table.inputs[self.key], torch.from_numpy(table.frequency)


class Estimate(ABC):
    """G numbers for each component."""

    value: Tensor  # [K, G]
    by_errors: Tensor  # [K * G, K * K], its derivatives by the table of errors

    def __init__(self, variable: Variable) -> None:
        self.variable, self.rows = variable, variable.rows
        self.errors = (
            variable.errors.table
            if variable.errors
            else torch.ones_like(variable.n_assigned).diag()
        )

    def influence(self, assigned: Tensor, table: Table) -> Tensor:
        """[K * G, n]: how one more copy of each row would move the value."""
        found = self.value.new_zeros(self.value.numel(), len(table))
        if len(used := np.flatnonzero(self.variable.is_in(table))):
            places = torch.from_numpy(used)
            found[:, places] = self._influence(assigned[places], self.variable.values(table)[used])
        return found

    @abstractmethod
    def _influence(self, assigned: Tensor, values: np.ndarray) -> Tensor: ...
