"""The steps after each sequence's last."""

from numbers import Integral

import numpy as np
import pandas as pd

from mixzoo.analysis.describing.profile import points_of, profile_at
from mixzoo.data.errors import InputError
from mixzoo.data.sequences.steps import ranges
from mixzoo.data.sequences.timeline import MAX_STEPS
from mixzoo.data.source import Source
from mixzoo.inference.assignment import Assigned
from mixzoo.inference.decoding import Decoder
from mixzoo.inference.result import Fit


def forecast(
    fit: Fit, decoder: Decoder, source: Source, n_steps: int
) -> tuple[pd.DataFrame, Assigned, pd.DataFrame]:
    """Each new step's id and time, its states, and what is expected of each item there."""
    sequences, timeline = source.people(fit.schema).sequences, source.timeline()
    if not isinstance(n_steps, Integral) or not 0 < n_steps * len(sequences) <= MAX_STEPS:
        raise InputError(
            f"a forecast takes a whole number of steps, from 1 to {MAX_STEPS // len(sequences):,}"
        )
    longer, counts = (
        sequences.resized(sequences.lengths + n_steps),
        np.full(len(sequences), n_steps),
    )
    steps, clock = ranges(longer.firsts + sequences.lengths, counts), timeline.clock
    chances = decoder.probabilities(longer)[steps]
    keys = timeline.lines.frame.iloc[timeline.first_lines.repeat(n_steps)].reset_index(drop=True)
    keys[keys.columns[-1]] = clock.spelt(
        longer.start.repeat(n_steps) + clock.step * longer.wave[steps]
    )
    if clock.has_zone:
        keys[keys.columns[-1]] = keys[keys.columns[-1]].dt.tz_localize("UTC")
    points = points_of(fit.schema.stored_columns)
    names = [f"expected_{own.column.name}" + f"={own.level}" * bool(own.level) for own in points]
    expected = pd.DataFrame(chances @ profile_at(fit, fit.parameters).numpy(), columns=names)
    return keys, Assigned(chances.argmax(axis=1), chances), expected
