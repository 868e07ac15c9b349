"""A column of times as numbers, whether it holds numbers, dates or labels."""

import calendar
import re
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.cells import Cells
from mixzoo.data.detect.dates import is_day_first, is_zoned, period_of, read_dates
from mixzoo.data.errors import InputError, listing
from mixzoo.data.sequences.clock import Clock, Unit
from mixzoo.data.sheet import Sheet
from mixzoo.data.spelling import level_key

Times = NDArray[np.float64]
_YEAR = r"(^|\D)(1[5-9]|2[01])\d\d($|\D)"
_NUMBER = re.compile(r"(?:(?<=\s)-|\+)?\d+")  # "Day -7" has a sign, and "T-3" may have one
_COUNTED_UP = re.compile(r"(?i)(\bw|wave|round|visit|session|sweep)-$")
_CYCLES = [
    tuple(names)
    for names in (
        calendar.month_name[1:],
        calendar.month_abbr[1:],
        calendar.day_name[:],
        calendar.day_abbr[:],
    )
]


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
    if cells.values.dtype.kind == "M" or (known is not None and known.is_calendar):
        return _on_calendar(sheet, name, known)
    used = cells.counts() > 0
    if np.isfinite(cells.numbers[used]).all():
        is_date = known is None and period_of(sheet, name) is not None
        return _on_calendar(sheet, name, known) if is_date else (cells.numbers, clock)
    if (order := sheet.declared(name).order) and _numbers_fall(order):
        return _places(sheet, name, order)
    if (years := _first_years(cells)) is not None:
        return years, replace(clock, unit="school year")
    if around := _text_around_a_number(cells):
        numbers = [_NUMBER.search(text.replace("−", "-")) for text in cells.spellings]
        times = np.array([float(own[0]) if own else np.nan for own in numbers])
        return times, replace(clock, around=around)
    if order:
        return _places(sheet, name, order)
    if (cells.matching(spelling.DATE) | cells.matching(_YEAR))[used].mean() > 0.5:
        return _on_calendar(sheet, name, known)
    if cycle := _cycle_of(cells):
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


def _numbers_fall(labels: tuple[str, ...]) -> bool:
    """As from "Week 52" to "Week 1", where only the declared order is right."""
    numbers = [int(found[0]) for label in labels if (found := _NUMBER.search(label))]
    return numbers != sorted(numbers)


def _first_years(cells: Cells) -> Times | None:
    """If all the values are like 2019/20. So 2008-09 and 2009-10 are years, and no months."""
    years = pd.Series(cells.spellings).str.extract(r"^(\d{4}) ?[-–/] ?(?:\d\d)?(\d\d)$")
    first, second = years.astype(float).to_numpy().T
    return np.asarray(first) if ((first + 1) % 100 == second)[cells.counts() > 0].all() else None


def _text_around_a_number(cells: Cells) -> tuple[str, ...]:
    """If all the values are alike but for one number, as "w1" and "W2" are."""
    texts = (text for text, count in zip(cells.spellings, cells.counts(), strict=True) if count)
    first, *others = (_NUMBER.split(text.replace("−", "-")) for text in texts)
    keys = {tuple(map(spelling.fold, own)) for own in (first, *others)}
    may_be_minus = first[0].endswith("-") and not _COUNTED_UP.search(first[0])
    return tuple(first) if len(first) == 2 and len(keys) == 1 and not may_be_minus else ()


def _cycle_of(cells: Cells) -> tuple[str, ...]:
    """Months or weekdays, unless they may well run over the end of the year or the week."""
    keys = list(dict.fromkeys(cells.keys[code] for code in pd.unique(cells.codes)))
    for cycle in _CYCLES:
        names, size = list(map(level_key, cycle)), len(cycle)
        if set(keys) <= set(names):
            places = np.array([names.index(key) for key in keys])
            *gaps, over_the_end = np.diff([*sorted(places), places.min() + size])
            begins_later = len(keys) == size and places[0] and (np.diff(places) % size == 1).all()
            return () if begins_later or max(gaps, default=0) > over_the_end else cycle
    return ()


def _on_calendar(sheet: Sheet, name: str, known: Clock | None) -> tuple[Times, Clock]:
    """In the longest unit that tells the times apart. A day is as written, in any time zone."""
    used = sheet.cells(name).counts() > 0
    day_first = is_day_first(sheet, name, known.day_first if known else None)
    period = known.period if known else period_of(sheet, name)
    way_out = f"; if the times are labels, list them in order, under {name!r} in data.levels"
    written, instants = (
        pd.DatetimeIndex(read_dates(sheet, name, day_first, period, own, way_out * (known is None)))
        for own in (False, True)
    )
    days = written.normalize()
    unit: Unit = "day"
    if days[used].nunique() < instants[used].nunique():
        unit = "second"
    elif days[used].day.nunique() == 1 or days[used].is_month_end.all():
        unit = "month"
    unit = known.unit if known is not None and known.is_calendar else unit
    has_zone = unit == "second" and is_zoned(sheet, name)
    clock = Clock(name, unit, has_zone=has_zone, day_first=day_first, period=period)
    if unit == "month":
        return np.asarray(12.0 * (days.year - 1970) + days.month - 1), clock
    since = (days if unit == "day" else instants) - pd.Timestamp(0)
    return np.asarray(since / pd.Timedelta(1, "D" if unit == "day" else "s")), clock
