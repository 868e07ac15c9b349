"""The exposure or the trials of each count, read from a sheet."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mixzoo.data.encoding import MAX_COUNT, read_values
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Block, Exposure, Table
from mixzoo.data.unseen import Unseen


def read_exposure(
    exposure: Exposure, sheet: Sheet, frequency: Block | None, unseen: Unseen | None = None
) -> NDArray[np.float64]:
    """[N], with NaN if missing."""
    if (column := exposure.column) is None:
        return np.full(len(sheet), exposure.typical)
    values = read_values([column], sheet, frequency, unseen)  # [N, 1]
    sheet.refuse(values < 0, [column.name], "is negative; correct it or add it to data.missing")
    if exposure.is_trials:
        problem = f"is not a whole number of trials up to {MAX_COUNT:g}; correct it"
        sheet.refuse((values % 1 > 0) | (values > MAX_COUNT), [column.name], problem)
    return values[:, 0]


def with_exposures(
    table: Table, schema: Schema, sheet: Sheet, items: Sheet, unseen: Unseen | None
) -> Table:
    """A count whose exposure is missing or 0 says nothing, and so becomes missing.

    ``items`` is the ``sheet`` under the model's names of the counts.
    """
    blocks, exposures = list(table.blocks), {}
    read = {own: read_exposure(own, sheet, table.frequency, unseen) for own in schema.exposures}
    for index, group in enumerate(schema.groups):
        if not (own := [column.exposure for column in group if column.exposure]):
            continue
        counts, exposure = blocks[index], np.stack([read[each] for each in own], axis=1)
        most = np.where([each.is_trials for each in own] | (exposure == 0), exposure, np.inf)
        for row, d in np.argwhere(counts > most)[:1]:
            source = f", in {column.name!r}" if (column := own[d].column) else ""
            problem = (
                f"is more than its {most[row, d]:g} trials"
                if own[d].is_trials
                else "can't be counted in an exposure of 0"
            )
            way_out = "correct it or add it to data.missing"
            raise items.error(int(row), group[d].name, f"{problem}{source}; {way_out}")
        known = (exposure > 0) & ~np.isnan(counts)
        blocks[index] = np.where(known, counts, np.nan)
        # One value for all the gaps, so that rows which differ in nothing else are fitted as one.
        exposures[index] = np.where(known, exposure, [each.typical for each in own])
    return replace(table, blocks=tuple(blocks), exposures=exposures)
