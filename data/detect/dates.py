"""Dates as people write them. A month, a quarter or a week stands for its first day."""

import pandas as pd

from mixzoo.data.sequences.clock import Period
from mixzoo.data.sheet import Sheet

_YEAR = r"((?:1[5-9]|2[01])\d\d)"
_TIME_OF_DAY = r"[ T]\d{1,2}:\d\d.*$"
_WEEK = rf"(?i)^{_YEAR}[- ]?w(\d\d?)$"
_MARKS: dict[Period | None, str] = {"week": "-W", "month": "-", "quarter": "Q"}
_RESPELT = (
    ("[年月]", "-"),
    ("日", ""),
    (rf"(?i)^(q[1-4])[-/ ]?{_YEAR}$", r"\2\1"),
    *((rf"(?i)^{_YEAR}[-/ ]?q{n}$", rf"\1-{3 * n - 2:02}") for n in range(1, 5)),
)


def _texts(sheet: Sheet, name: str) -> "pd.Series[str]":
    cells = sheet.cells(name)
    return pd.Series(cells.spellings, dtype="string").where(cells.counts() > 0)


def _day_and_month(texts: "pd.Series[str]") -> pd.DataFrame:
    return texts.str.extract(r"^(\d{1,2})[-/. ](\d{1,2})[-/. ]").astype(float)


def is_day_first(sheet: Sheet, name: str, usual: bool | None = None) -> bool | None:
    """As the user says, the dates show, or is ``usual``. None if it makes no difference."""
    cells = sheet.cells(name)
    if sheet.options.day_first is not None or isinstance(cells.values, pd.DatetimeIndex):
        return sheet.options.day_first
    parts = _day_and_month(_texts(sheet, name))
    day_first, month_first = (bool(own) for own in (parts > 12).any())
    if day_first != month_first:
        return day_first
    if (differ := (parts[0] - parts[1]).abs() > 0).any() and (usual is None or day_first):
        problem = "could be day first or month first; set data.day_first to true or false"
        raise sheet.error(int(cells.per_row(differ.to_numpy(), False).argmax()), name, problem)
    return usual


def is_zoned(sheet: Sheet, name: str) -> bool:
    if isinstance(stored := sheet.cells(name).values, pd.DatetimeIndex):
        return stored.tz is not None
    return bool(_texts(sheet, name).str.contains(r":\d\d.*(?:Z|UTC|[+-]\d\d:?\d\d)$").any())


def period_of(sheet: Sheet, name: str) -> Period | None:
    """What follows the year, if all the numbers are like 202403, 20240315 or 1990.1."""
    numbers = sheet.cells(name).numbers[sheet.cells(name).counts() > 0]
    if not 1500 <= numbers.min() <= numbers.max() < 22_000_000:
        return None
    texts = _texts(sheet, name).dropna()
    if texts.str.fullmatch(rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])").all():
        return "day"
    if texts.str.fullmatch(rf"{_YEAR}\.[1-4]").all():
        return "quarter"
    if not texts.str.fullmatch(rf"{_YEAR}(0[1-9]|[1-4]\d|5[0-3])").all():
        return None
    last, n_years = (numbers % 100).max(), len(set(numbers // 100))
    return "week" if last > 12 else "quarter" if last == 4 and n_years > 1 else "month"


def read_dates(
    sheet: Sheet,
    name: str,
    day_first: bool | None,
    period: Period | None = None,
    as_instants: bool = False,
    way_out: str = "",
) -> "pd.Series[pd.Timestamp]":
    """Each value's [U] date as it is written, or else its instant in UTC."""
    if isinstance(stored := sheet.cells(name).values, pd.DatetimeIndex):
        stored = stored.tz_convert("UTC") if as_instants and stored.tz else stored
        return pd.Series(stored.tz_localize(None))
    texts = _texts(sheet, name)
    if period in _MARKS:
        texts = texts.str.replace(rf"^{_YEAR}[.0]?(\d\d?)$", rf"\1{_MARKS[period]}\2", regex=True)
    texts = texts if as_instants else texts.str.replace(_TIME_OF_DAY, "", regex=True)
    for pattern, spelling in _RESPELT:
        texts = texts.str.replace(pattern, spelling, regex=True)
    if texts.str.fullmatch(_WEEK).all():
        mondays = texts.str.replace(_WEEK, r"\1 \2 1", regex=True)
        dates = pd.to_datetime(mondays, format="%G %V %u", errors="coerce", utc=True)
    else:
        dates = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    if day_first:  # only where the year comes last: pandas would swap 2016-04-01 too
        swapped = pd.to_datetime(texts, format="mixed", dayfirst=True, errors="coerce", utc=True)
        dates = dates.where(_day_and_month(texts)[0].isna(), swapped)
    sheet.refuse_values((dates.isna() & texts.notna()).to_numpy(), name, f"is not a date{way_out}")
    return dates.dt.tz_localize(None)
