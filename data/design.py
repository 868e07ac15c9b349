"""A survey's sampling design: weights, strata and primary sampling units (PSUs)."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.encoding import MAX_NUMBER, plain_numbers
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import DESIGN, Table

WEIGHT, STRATUM, UNIT = range(3)  # the columns of a table's design


def read_design(sheet: Sheet) -> NDArray[np.float64]:
    """[N, 3]. A missing weight is 0. A unit is NaN where the row is its own.

    Strata and units are known by a hash of their names, which is the same in every file.
    """
    options, design = sheet.options, np.zeros((len(sheet), 3))
    design[:, WEIGHT] = 1.0 if options.weight is None else _weights(sheet, options.weight)
    hashes = np.zeros(len(sheet), np.uint64)
    for place, name in ((STRATUM, options.strata), (UNIT, options.psu)):
        if name is not None:
            cells = sheet.without_codes(name).cells(name)
            absent = cells.per_row(cells.is_missing, True)
            problem = "is missing, and a row with a weight needs it; fill it in, or weight it 0"
            sheet.refuse((absent & (design[:, WEIGHT] > 0))[:, None], [name], problem)
            of_names = pd.util.hash_array(np.array(cells.keys, dtype=object))
            hashes = pd.util.hash_array(hashes) ^ cells.per_row(of_names, 0)  # a PSU in its stratum
            design[:, place] = hashes >> 12
            design[absent, STRATUM] = np.nan  # no part of the design
    if options.psu is None:
        design[:, UNIT] = np.nan
    return design


def _weights(sheet: Sheet, name: str) -> NDArray[np.float64]:
    weights = plain_numbers(sheet, name)
    if np.isnan(weights).any():
        cells = sheet.without_codes(name).cells(name)
        weights = np.where(cells.per_row(cells.is_missing, True), 0.0, weights)
    problem = "is not a sampling weight; give a number, 0 or more"
    sheet.refuse(~((weights >= 0) & (weights < MAX_NUMBER))[:, None], [name], problem)
    return weights


def design_of(table: Table) -> NDArray[np.float64]:
    """Without a design, the rows are one stratum of independent units that weigh the same."""
    return table.inputs.get(DESIGN, np.broadcast_to([1.0, 0.0, np.nan], (len(table), 3)))


class Design:
    """The sample that these ``rows`` are. Those of weight 0 count among its units.

    Weights are scaled to add up to the number of rows that have one.
    """

    def __init__(self, rows: Patterns) -> None:
        self.rows, total, squares, self.n_rows = rows, 0.0, 0.0, 0
        sizes = []
        for table in rows:
            weights = design_of(table)[:, WEIGHT]
            total += float(weights @ table.frequency)
            squares += float(weights**2 @ table.frequency)
            self.n_rows += round(float((weights > 0) @ table.frequency))
            sizes.append(rows_by_unit(design_of(table), table.frequency))
        if not total:
            raise InputError("no row is left to fit: each has no weight, or lacks a covariate")
        self.scale = self.n_rows / total
        self.effect_of_weights = self.scale * squares / total  # Kish's design effect
        by_unit = merged_units(sizes)
        self.n_units = units_by_stratum(by_unit)  # indexed by the strata
        # The stratum of each PSU, if there are any.
        self.units = by_unit.reset_index().dropna().set_index("unit")["stratum"]
        self.degrees_of_freedom = self.size_of(lambda table: np.ones(len(table), dtype=bool))[1]
        if not self.degrees_of_freedom:
            raise InputError("the rows that count lie in a single sampling unit; check data.psu")

    def size_of(self, used: Callable[[Table], NDArray[np.bool_]]) -> tuple[int, int]:
        """The number of the rows ``used`` that have a weight, and their degrees of freedom.

        Those are their units less their strata. The strata with one such unit count as one.
        """
        counts = ((own, own.frequency * used(own) * (self.weights(own) > 0)) for own in self.rows)
        by_unit = merged_units([rows_by_unit(design_of(own), rows) for own, rows in counts])
        n_units = units_by_stratum(by_unit)
        return round(by_unit.sum()), int((n_units - 1).sum() + max(0, (n_units == 1).sum() - 1))

    def weights(self, table: Table) -> NDArray[np.float64]:
        """Of one copy of each row [N]."""
        return self.scale * design_of(table)[:, WEIGHT]

    def weighted(self, table: Table) -> Table:
        """The rows that have a weight, with that in their frequency: all that a fit needs."""
        weights = table.frequency * self.weights(table)
        weighted = table.without_input(DESIGN).with_frequency(weights)
        return weighted if weights.all() else weighted[np.flatnonzero(weights)]

    def weighted_tables(self) -> Iterator[Table]:
        return map(self.weighted, self.rows)


def rows_by_unit(design: NDArray[np.float64], frequency: NDArray[np.float64]) -> "pd.Series[float]":
    counted = ~np.isnan(design[:, STRATUM]) & (frequency > 0)
    keys = {"stratum": design[counted, STRATUM], "unit": design[counted, UNIT]}
    frame = pd.DataFrame(keys | {"rows": frequency[counted]})
    return frame.groupby(list(keys), dropna=False)["rows"].sum()


def merged_units(parts: "list[pd.Series[float]]") -> "pd.Series[float]":
    return pd.concat(parts).groupby(level=["stratum", "unit"], dropna=False).sum()


def units_by_stratum(by_unit: "pd.Series[float]") -> "pd.Series[float]":
    are_psus = np.asarray(by_unit.index.get_level_values("unit").notna(), dtype=bool)
    return by_unit.mask(are_psus, 1.0).groupby(level="stratum").sum()


def within(table: Table, kept: NDArray[np.bool_]) -> Table:
    """Only these rows count. Under a design the others stay, with no weight, as in a domain."""
    if kept.all():
        return table
    if DESIGN not in table.inputs:
        return table[np.flatnonzero(kept)]
    design = table.inputs[DESIGN].copy()
    design[~kept, WEIGHT] = 0.0
    return table.with_inputs({**table.inputs, DESIGN: design})


def weighted_patterns(rows: Patterns, memory: int | None) -> Patterns:
    design = Design(rows)
    patterns = Patterns(design.weighted_tables(), memory)
    patterns.design = design
    return patterns
