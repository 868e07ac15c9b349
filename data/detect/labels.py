"""Known groups, used only to score and describe the clusters."""

import pandas as pd

from mixzoo.data import spelling
from mixzoo.data.detect.dates import is_day_first, read_dates
from mixzoo.data.detect.scales import scale_order
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import level_key, level_order

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def label_groups(sheet: Sheet, name: str) -> "pd.Categorical[str]":
    """Each row's group. Dates become weekdays. Weekdays, scales and labelled codes are ordered."""
    cells, declared = sheet.cells(name), sheet.declared(name)
    counts = cells.counts()
    # A day without its year has no weekday.
    dated = cells.matching(spelling.DATE) & cells.matching(r"\d\D+\d")
    if counts.any() and dated[counts > 0].all():
        day_first = is_day_first(sheet, name)
        days = read_dates(sheet, name, day_first).dt.day_of_week.fillna(-1).to_numpy(int)
        return pd.Categorical.from_codes(cells.per_row(days, -1), pd.Index(WEEKDAYS), ordered=True)
    spelt: dict[str, str] = {}
    for index in (-counts).argsort(kind="stable")[: (counts > 0).sum()]:
        key = cells.keys[index]
        spelt.setdefault(key, declared.labels.get(key, cells.spellings[index]))
    natural = sorted(spelt, key=level_order)
    order = [key for key in map(level_key, declared.order) if key in spelt] or scale_order(natural)
    keys = pd.Index(list(dict.fromkeys(order or natural)))
    codes = cells.per_row(keys.get_indexer(pd.Index(cells.keys)), -1)
    ordered = bool(declared.labels) or list(keys) != natural
    return pd.Categorical.from_codes(codes, pd.Index([spelt[key] for key in keys]), ordered=ordered)
