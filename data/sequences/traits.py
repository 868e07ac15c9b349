"""Columns such as sex, which never change within a person. As items they would fix the states."""

from dataclasses import replace

import pandas as pd

from mixzoo.data.options import DataOptions
from mixzoo.data.readers.joined import joined, numbered_ids
from mixzoo.data.sheet import Sheet

_FIRST_PEOPLE, _LEAST_REPEATS = 200, 30


def with_traits_declared(sheets: list[Sheet], options: DataOptions) -> list[Sheet]:
    if options.id is None or options.columns is not None:
        return sheets
    lines = joined(sheets, options, lambda first: first.names)
    person = numbered_ids(lines.without_codes(options.id).cells(options.id))
    frame, few = lines.frame.reset_index(drop=True), person < _FIRST_PEOPLE
    is_steady = frame[few].groupby(person[few]).nunique().max() <= 1  # which rules out most quickly
    frame = frame.loc[:, is_steady]
    n_values: pd.DataFrame = frame.groupby(person).nunique()
    is_trait = (n_values.max() == 1) & (frame.count() - n_values.sum() >= _LEAST_REPEATS)
    traits = frame.columns[is_trait & (frame.nunique() > 1)]

    def declared(sheet: Sheet) -> Sheet:
        own = {sheet.find(n): replace(sheet.declared(n), is_of_person=True) for n in traits}
        return replace(sheet, declarations={**sheet.declarations, **own})

    return list(map(declared, sheets))
