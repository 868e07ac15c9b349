"""Several sheets as one, for data in which a person's lines may stand anywhere."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mixzoo.data.cells import Cells
from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet


@dataclass(eq=False)
class Lines(Sheet):
    """The lines of several sheets, each of which keeps its own address."""

    sources: list[str] = field(default_factory=list)
    ends: Sequence[int] = ()

    def row_address(self, position: int) -> str:
        source = self.sources[np.searchsorted(self.ends, position, side="right")]
        return f"{source}, " * bool(source) + f"row {self.frame.index[position]}"


def joined(
    sheets: Iterable[Sheet], options: DataOptions, wanted: Callable[[Sheet], list[str]]
) -> Lines:
    """With only the columns that are ``wanted`` of the first sheet."""
    frames, sources, first, kept = [], [], None, []
    for sheet in sheets:
        if first is None:
            first, kept = sheet, wanted(sheet)
        frames.append(sheet.frame[[*map(sheet.find, kept)]].set_axis(kept, axis=1))
        sources.append(sheet.source)
    if first is None:
        raise InputError("the data has no rows")
    return Lines(
        pd.concat(frames) if len(frames) > 1 else frames[0],
        options,
        first.source,
        first.named,
        first.declarations,
        first.usual_decimal,
        sources=sources,
        ends=np.cumsum([len(own) for own in frames]).tolist(),
    )


def numbered_ids(cells: Cells) -> NDArray[np.int32]:
    """Each line's id by its number in the order of first appearance, or -1 if it has none."""
    same = np.arange(len(cells.values))
    if not cells.numeric:  # but for spaces; letter case can tell ids apart
        same = pc.dictionary_encode(pa.chunked_array([cells.texts])).combine_chunks().indices
    of_lines = cells.per_row(np.where(cells.is_missing, -1, same).astype(np.int32), -1)
    in_order = pd.unique(of_lines[of_lines >= 0])
    rank = np.full(len(cells.values) + 1, -1, np.int32)
    rank[in_order] = np.arange(len(in_order))
    return np.asarray(rank.take(of_lines))
