"""Read data as a fit would, and a small survey to save in many ways."""

import numpy as np
import pandas as pd

from mixzoo.data.options import DataOptions
from mixzoo.data.source import Source
from mixzoo.data.table import concatenate

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
_RNG = np.random.default_rng(1)
_CENTRE = _RNG.choice([2, 4], (80, 1))
ITEMS = pd.DataFrame(_CENTRE + _RNG.integers(-1, 2, (80, 4)), columns=["q1", "q2", "q3", "q4"])
GAPPED = ITEMS.astype("Int64").mask(_RNG.random(ITEMS.shape) < 0.06)
WORDED = ITEMS.map(lambda code: AGREEMENT[code - 1])
TICKS = pd.DataFrame(_RNG.random((80, 3)) < [0.3, 0.6, 0.4], columns=["Bike", "Bus", "Car"])


def read(data, family=None, **options):
    """The schema, the encoded rows, and the notes as one text."""
    source = Source(data, DataOptions(**options))
    plan = source.plan(family)
    return plan.schema, concatenate(list(source.tables(plan.schema))), " ".join(plan.notes)


def encoded(data, family=None, **options):
    """Each modelled column's level numbers or amounts, with NaN for gaps."""
    schema, table, _ = read(data, family, **options)
    frame = pd.DataFrame(table.numbers(), columns=[own.name for own in schema.stored_columns])
    return frame[[own.name for own in schema.columns]]


def assert_reads_as(data, expected, family=None, **options):
    found = encoded(data, family, **options)
    assert list(found) == list(expected)
    np.testing.assert_allclose(found, expected.astype(float))


def column_of(values, name="q", family=None, **options):
    """How these values are modelled, beside another column."""
    frame = pd.DataFrame({name: values}).assign(other_item=lambda own: own.index % 3)
    return read(frame, family and {name: family}, **options)[0].origins[name][0]


def listed(ticks, separator=";"):
    return ticks.apply(lambda row: separator.join(row.index[row]) or None, axis=1)
