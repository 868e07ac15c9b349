"""A column of times as numbers, whether it holds numbers, dates or labels."""

import calendar
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.cells import Cells
from mixzoo.data.errors import InputError, listing
from mixzoo.data.sequences.clock import Clock, Unit
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import level_key

Times = NDArray[np.float64]
_YEAR = r"(^|\D)(1[5-9]|2[01])\d\d($|\D)"
_TIME_OF_DAY = r"[ T]\d{1,2}:\d\d.*$"
_CYCLES = calendar.month_name[1:], calendar.month_abbr[1:], calendar.day_name, calendar.day_abbr


def read_times(sheet: Sheet, name: str, known: Clock | None) -> tuple[Times, Clock]:
    """Each row's time [N], and the clock without its step. New data follows the ``known`` one."""
    cells = sheet.cells(name)
    problem = "is no time, and every row needs one; fill it in, or remove the row"
    sheet.refuse(cells.per_row(cells.is_missing, True)[:, None], [name], problem)
    times, clock = _of_values(sheet, name, known)
    if known is not None and clock.unit != known.unit:
        raise InputError(f"{name!r} holds another kind of time than the training data did")
    return cells.per_row(times, np.nan), known or clock


def _of_values(sheet: Sheet, name: str, known: Clock | None) -> tuple[Times, Clock]:
    cells, clock = sheet.cells(name), Clock(name)
    if labels := known.labels if known else sheet.by_column(sheet.options.levels).get(name):
        return _places(sheet, name, tuple(labels))
    if cells.values.dtype.kind == "M":
        return _on_calendar(sheet, name, known)
    used = cells.counts() > 0
    if np.isfinite(cells.numbers[used]).all():
        return cells.numbers, clock
    if around := _text_around_a_number(cells):
        numbers = [re.search(r"\d+", text) for text in cells.spellings]
        times = np.array([float(own[0]) if own else np.nan for own in numbers])
        return times, replace(clock, around=around)
    if (cells.matching(spelling.DATE) | cells.matching(_YEAR))[used].mean() > 0.5:
        return _on_calendar(sheet, name, known)
    if order := sheet.declared(name).order:
        return _places(sheet, name, order)
    keys = {key for key, is_used in zip(cells.keys, used, strict=True) if is_used}
    for cycle in map(tuple, _CYCLES):
        if keys <= set(map(level_key, cycle)):
            return _places(sheet, name, cycle)
    if np.isfinite(cells.numbers[used]).mean() > 0.5:
        sheet.refuse_values(~np.isfinite(cells.numbers) & used, name, "is not a number")
    raise InputError(
        f"the order of the times {listing(np.array(cells.spellings)[used].tolist())} is not known; "
        f"list them in order, under {name!r} in data.levels"
    )


def _places(sheet: Sheet, name: str, labels: tuple[str, ...]) -> tuple[Times, Clock]:
    cells, place = sheet.cells(name), {level_key(own): n for n, own in enumerate(labels)}
    times = np.array([place.get(key, np.nan) for key in cells.keys], dtype=np.float64)
    unknown = np.isnan(times) & (cells.counts() > 0)
    sheet.refuse_values(unknown, name, f"is not among the times {listing(labels)}")
    return times, Clock(name, "label", labels)


def _text_around_a_number(cells: Cells) -> tuple[str, ...]:
    """If all the values are alike but for one number, as "w1" and "W2" are."""
    texts = (text for text, count in zip(cells.spellings, cells.counts(), strict=True) if count)
    first, *others = (re.split(r"\d+", text) for text in texts)
    keys = {tuple(map(spelling.fold, own)) for own in (first, *others)}
    return tuple(first) if len(first) == 2 and len(keys) == 1 else ()


def _on_calendar(sheet: Sheet, name: str, known: Clock | None) -> tuple[Times, Clock]:
    """In the longest unit that tells the times apart. A day is as written, in any time zone."""
    cells = sheet.cells(name)
    used = cells.counts() > 0
    written, instants = (pd.DatetimeIndex(read_dates(sheet, name, own)) for own in (False, True))
    days = written.normalize()
    unit: Unit = "day"
    if days[used].nunique() < instants[used].nunique():
        unit = "second"
    elif days[used].day.nunique() == 1 or days[used].is_month_end.all():
        unit = "month"
    unit = known.unit if known is not None and known.unit in ("second", "day", "month") else unit
    if unit == "month":
        return np.asarray(12.0 * (days.year - 1970) + days.month - 1), Clock(name, unit)
    since = (days if unit == "day" else instants) - pd.Timestamp(0)
    return np.asarray(since / pd.Timedelta(1, "D" if unit == "day" else "s")), Clock(name, unit)


def read_dates(
    sheet: Sheet, name: str, as_instants: bool = False, day_first: bool | None = None
) -> "pd.Series[pd.Timestamp]":
    """Each value's [U] date as it is written, or else its instant in UTC."""
    cells = sheet.cells(name)
    if isinstance(stored := cells.values, pd.DatetimeIndex):
        stored = stored.tz_convert("UTC") if as_instants and stored.tz else stored
        return pd.Series(stored.tz_localize(None))
    texts = pd.Series(cells.spellings, dtype="string").where(cells.counts() > 0)
    parts = texts.str.extract(r"^(\d{1,2})[-/. ](\d{1,2})[-/. ]").astype(float)
    day_first = sheet.options.day_first if day_first is None else day_first
    if day_first is None and (differ := (parts[0] - parts[1]).abs() > 0).any():
        day_first = bool((parts[0] > 12).any())
        if day_first == (parts[1] > 12).any():
            position = int(cells.per_row(differ.to_numpy(), False).argmax())
            problem = "could be day first or month first; set data.day_first to true or false"
            raise sheet.error(position, name, problem)
    texts = texts if as_instants else texts.str.replace(_TIME_OF_DAY, "", regex=True)
    texts = texts.str.replace("[年月]", "-", regex=True).str.replace("日", "")
    texts = texts.str.replace(r"(?i)^(\d{4})[- ]?(q[1-4])$", r"\1\2", regex=True)
    dates = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    if day_first:  # only where the year comes last: pandas would swap 2016-04-01 too
        swapped = pd.to_datetime(texts, format="mixed", dayfirst=True, errors="coerce", utc=True)
        dates = dates.where(parts[0].isna(), swapped)
    sheet.refuse_values((dates.isna() & texts.notna()).to_numpy(), name, "is not a date")
    return dates.dt.tz_localize(None)
