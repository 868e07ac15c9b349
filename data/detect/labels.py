"""Known groups, used only to score and describe the clusters."""

import pandas as pd

from mixzoo.data import spelling
from mixzoo.data.detect.scales import scale_order
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import level_key, level_order

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def label_groups(sheet: Sheet, name: str, day_first: bool | None = None) -> "pd.Categorical[str]":
    """Each row's group. Dates become weekdays. Weekdays, scales and labelled codes are ordered."""
    cells, declared = sheet.cells(name), sheet.declared(name)
    counts = cells.counts()
    # A day without its year has no weekday.
    dated = cells.matching(spelling.DATE) & cells.matching(r"\d\D+\d")
    if counts.any() and dated[counts > 0].all():
        days = _weekdays(sheet, name, day_first).fillna(-1).to_numpy(dtype=int)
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


def _weekdays(sheet: Sheet, name: str, day_first: bool | None) -> "pd.Series[float]":
    cells = sheet.cells(name)
    texts = pd.Series(cells.spellings, dtype="string").where(cells.counts() > 0)
    parts = texts.str.extract(r"^(\d{1,2})[-/. ](\d{1,2})[-/. ]").astype(float)
    if day_first is None and (differ := (parts[0] - parts[1]).abs() > 0).any():
        day_first = bool((parts[0] > 12).any())
        if day_first == (parts[1] > 12).any():
            position = int(cells.per_row(differ.to_numpy(), False).argmax())
            problem = "could be day first or month first; set data.day_first to true or false"
            raise sheet.error(position, name, problem)
    # The weekday is that of the date as written, whatever its time zone.
    texts = texts.str.replace(r"[ T]\d{1,2}:\d\d.*$", "", regex=True)
    texts = texts.str.replace("[年月]", "-", regex=True).str.removesuffix("日")
    dates = pd.to_datetime(texts, format="mixed", errors="coerce")
    if day_first:  # only where the year comes last: pandas would swap 2016-04-01 too
        swapped = pd.to_datetime(texts, format="mixed", dayfirst=True, errors="coerce")
        dates = dates.where(parts[0].isna(), swapped)
    bad = cells.per_row((dates.isna() & texts.notna()).to_numpy(), False)
    sheet.refuse(bad[:, None], [name], "is not a date")
    return dates.dt.day_of_week.astype(float)
