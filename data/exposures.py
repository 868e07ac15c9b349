"""The exposure or the trials of each count, read from a sheet."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from mixzoo.data.blocks import Block, beside_listed, is_sparse, listed
from mixzoo.data.encoding import MAX_COUNT, read_values
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Exposure, Table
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
        block, own = blocks[index], own[:1] if is_sparse(blocks[index]) else own
        exposure, typical = np.stack([read[x] for x in own], axis=1), [x.typical for x in own]
        most = np.where([each.is_trials for each in own] | (exposure == 0), exposure, np.inf)
        for cell in np.argwhere(listed(block) > beside_listed(block, most))[:1]:
            d, limit = 0 if is_sparse(block) else cell[1], beside_listed(block, most)[*cell]
            source = f", in {column.name!r}" if (column := own[d].column) else ""
            problem = (
                f"is more than its {limit:g} trials"
                if own[d].is_trials
                else "can't be counted in an exposure of 0"
            )
            problem += f"{source}; correct it or add it to data.missing"
            if is_sparse(block):
                raise sheet.error_of_listed(int(cell[0]), problem)
            raise items.error(int(cell[0]), group[d].name, problem)
        if is_sparse(block):
            known = exposure > 0
            blocks[index] = block if known.all() else _blanked(block, ~known)
        else:
            known = (exposure > 0) & ~np.isnan(block)
            blocks[index] = np.where(known, block, np.nan)
        # One value for all the gaps, so that rows which differ in nothing else are fitted as one.
        exposures[index] = np.where(known, exposure, typical)
    return replace(table, blocks=tuple(blocks), exposures=exposures)


def _blanked(block: Any, rows: NDArray[np.bool_]) -> Any:
    """A sparse block with every cell of these rows [N, 1] missing."""
    gaps = scipy.sparse.csr_array(np.full((1, block.shape[1]), np.nan))
    return block + scipy.sparse.csr_array(rows) @ gaps
