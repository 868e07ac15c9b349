"""Known groups, used only to score and describe the clusters."""

import pandas as pd

from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import level_order

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def label_groups(sheet: Sheet, name: str, day_first: bool | None = None) -> "pd.Categorical[str]":
    """Each row's group. Dates become weekdays, which are then ordered."""
    cells = sheet.cells(name)
    counts = cells.counts()
    # A day without its year has no weekday.
    if (
        counts.any()
        and cells.dates[counts > 0].all()
        and cells.texts[counts > 0].str.count(r"\d+").min() > 1
    ):
        days = _weekdays(sheet, name, day_first).fillna(-1).to_numpy(dtype=int)
        return pd.Categorical.from_codes(cells.per_row(days, -1), pd.Index(WEEKDAYS), ordered=True)
    spelt: dict[str, str] = {}
    for index in (-counts).argsort(kind="stable")[: (counts > 0).sum()]:
        spelt.setdefault(cells.keys[index], cells.texts[index])
    keys = pd.Index(sorted(spelt, key=level_order))
    codes = cells.per_row(keys.get_indexer(pd.Index(cells.keys)), -1)
    return pd.Categorical.from_codes(codes, pd.Index([spelt[key] for key in keys]))


def _weekdays(sheet: Sheet, name: str, day_first: bool | None) -> "pd.Series[float]":
    cells = sheet.cells(name)
    texts = cells.texts.where(cells.counts() > 0)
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
