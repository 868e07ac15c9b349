"""The likeliest paths of some sequences, for a figure."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixzoo.analysis import thresholds
from mixzoo.analysis.describing.marginals import most_telling
from mixzoo.data.blocks import dense, is_missing
from mixzoo.data.table import Column
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.decoding import Decoder
from mixzoo.inference.result import Fit


class Decoded(NamedTuple):
    states: NDArray[np.int64]  # [sequences, steps], with -1 past an end; like paths stand together
    column: Column
    values: NDArray[np.float64]  # of that column, at the steps of all of them
    start: float  # the first one's time


def decoded_sample(fit: Fit, name: str | None = None) -> Decoded:
    """Sequences are drawn by their frequency. By default the column is the most telling."""
    sequences = fit.training_data().sequences
    assert sequences is not None
    if len(sequences) > 1:
        ends, most = sequences.frequency.cumsum(), thresholds.DRAWN_SEQUENCES
        count = max(
            2, min(most, round(ends[-1]), thresholds.DRAWN_STEPS // int(sequences.lengths.max()))
        )
        sequences = sequences[np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)]
    states = np.full((len(sequences), sequences.lengths.max()), -1)
    owner = np.arange(len(sequences)).repeat(sequences.lengths)
    states[owner, sequences.wave] = Decoder(Scorer(fit)).path(sequences)
    column = most_telling(fit)[0] if name is None else fit.column(name)
    block, place = fit.place(column.name)
    of_rows = dense(sequences.rows.blocks[block], [place])[:, 0]
    values = np.append(np.where(is_missing(of_rows), np.nan, of_rows), np.nan)[sequences.row]
    order = np.lexsort(states[:, : thresholds.MOST_TABLED_WAVES].T[::-1])
    return Decoded(states[order], column, values, float(sequences.start[0]))
