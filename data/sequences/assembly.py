"""From encoded lines and their timeline to sequences, for scoring or for a fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.blocks import has_gaps, is_missing
from mixzoo.data.covariates import are_complete
from mixzoo.data.design import Design, within
from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns, distinct
from mixzoo.data.sequences.steps import NOTHING, Indices, Sequences
from mixzoo.data.sequences.timeline import Timeline
from mixzoo.data.table import COVARIATES, DESIGN, Table


class Assembled(NamedTuple):
    sequences: Sequences  # one for each person, in the order of the input
    step_of_line: Indices
    design: NDArray[np.float64] | None  # [B, 3]


def assembled(lines: Table, timeline: Timeline) -> Assembled:
    """A line without any item is the same as none."""
    lengths = timeline.lengths
    steps = (lengths.cumsum() - lengths)[timeline.person] + timeline.step
    seen = np.arange(len(lines))
    if all(map(has_gaps, lines.blocks)):
        seen = seen[~np.all([is_missing(own).all(axis=1) for own in lines.blocks], axis=0)]
    items, row = lines.with_inputs({}), np.full(lengths.sum(), NOTHING)
    rows = items[:1]
    if len(seen):
        rows, row[steps[seen]] = distinct(items if len(seen) == len(lines) else items[seen])
    frequency = timeline.of_people(lines.frequency, "their frequency")
    sequences = Sequences(rows, row, lengths, frequency, timeline.start)
    if (known := lines.inputs.get(COVARIATES)) is not None:
        kinds, kind = distinct(Table((_carried(known, steps, lengths),), np.ones(len(row))))
        sequences = replace(sequences, covariates=kinds.blocks[0], kind=kind)
    if (design := lines.inputs.get(DESIGN)) is not None:
        design = timeline.of_people(design, "their weight, stratum or sampling unit")
    return Assembled(sequences, steps, design)


def _carried(known: NDArray[np.float64], steps: Indices, lengths: Indices) -> NDArray[np.float64]:
    """[T, V]: where a covariate is not known, the person's last value of it, or else the next."""
    values = np.full((lengths.sum(), known.shape[1]), np.nan)
    values[steps] = known
    if not has_gaps(values):
        return values
    person = np.arange(len(lengths)).repeat(lengths)
    return pd.DataFrame(values).groupby(person).ffill().groupby(person).bfill().to_numpy()


def counted(people: Assembled) -> tuple[Sequences, Design | None]:
    """The distinct sequences that a fit uses, each as often as its frequency and weight say.

    They end at their last observation. A design's rows hold the place of each person's sequence.
    """
    sequences = people.sequences
    ends = np.maximum.reduceat((sequences.row != NOTHING) * (sequences.wave + 1), sequences.firsts)
    used = (ends > 0) & (sequences.frequency > 0)
    if sequences.covariates is not None and sequences.kind is not None:
        used &= are_complete(sequences.covariates)[sequences.kind[sequences.firsts]]
    weights = np.ones(len(used))
    if people.design is not None:
        table = within(
            Table((weights[:, None],), sequences.frequency, {DESIGN: people.design}), used
        )
        weights = Design(Patterns([table])).weights(table)
    if not (used := used & (weights > 0)).any():
        raise InputError("no sequence is left: each lacks every item, a covariate or a weight")
    kept = np.flatnonzero(used)
    weighted = sequences.with_frequency(weights * sequences.frequency)
    found, place = weighted[kept].resized(ends[kept]).distinct()
    if found.covariates is not None and found.kind is not None:
        in_use, kind = np.unique(found.kind, return_inverse=True)
        found = replace(found, covariates=found.covariates[in_use], kind=kind)
    if people.design is None:
        return found, None
    places = np.zeros((len(used), 1))
    places[kept, 0] = place
    return found, Design(Patterns([replace(table, blocks=(places,))]))


def patterns_of(sequences: Sequences, design: Design | None = None) -> Patterns:
    """The rows of all steps together, which is all that the families need."""
    patterns = Patterns.held(sequences.counted_rows)
    patterns.sequences, patterns.design = sequences, design
    return patterns
