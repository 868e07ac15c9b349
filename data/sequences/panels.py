"""Give data that has no column of times one: from the columns' names, or from the rows' order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.errors import InputError, Note, listing
from mixzoo.data.options import FILE_NAME, ROW_ORDER, DataOptions
from mixzoo.data.readers.joined import joined, numbered_ids
from mixzoo.data.sequences.traits import with_traits_declared
from mixzoo.data.sheet import Declared, Sheet
from mixzoo.data.spelling import fold

WAVE, PERSON, VALUE = "wave", "person", "value"  # the columns that are made
_GAP = r"[ _.\-]"
_MARK = rf"(?:wave|time|w|t){_GAP}?(?P<wave>\d+)"
_MARKED = (
    rf"(?P<stem>.+?){_GAP}*(?<![a-z]){_MARK}",
    rf"{_MARK}{_GAP}+(?P<stem>.+)",
    rf"(?P<stem>)(?=wave|time){_MARK}",
)
_NUMBERED = rf"(?P<stem>.*?){_GAP}*(?P<wave>\d+)"
_TIME = re.compile(r"(?i)wave|time|year|month|week|day|date|visit|round")
Stems = dict[str, dict[Any, str]]  # each item's column in each wave


class Timed(NamedTuple):
    sheets: list[Sheet]
    options: DataOptions
    notes: list[Note]
    lines_per_row: int = 1


def with_times(sheets: list[Sheet], options: DataOptions) -> Timed:
    first, time = sheets[0], options.time
    if time is not None and (time != ROW_ORDER or first.has(time)):
        if options.waves is not None:
            raise InputError("data.time is for a line in each wave, and data.waves for one in all")
        if time == FILE_NAME and not first.has(time):
            names = [PurePath(sheet.source).stem for sheet in sheets]
            sheets = [_with_time(*both, options) for both in zip(sheets, names, strict=True)]
        return Timed(with_traits_declared(sheets, options), options, [])
    is_long = (
        first.has(WAVE) and bool(options.columns) and all(map(first.has, options.columns or ()))
    )
    if options.waves and is_long and (options.id or first.has(PERSON)):  # as sample() gives it
        options = options.model_copy(update={"time": WAVE, "id": options.id or PERSON})
        return Timed(sheets, options, [])
    if stems := _stems(first.names if first.named else [], options):
        return _lengthened(sheets, options, stems)
    if options.waves is None:
        if options.columns is None and (names := [*filter(_TIME.fullmatch, first.names)]):
            raise InputError(
                f"{names[0]!r} looks like the time; name it in data.time or, to take the rows in "
                "their order, list the items in data.columns"
            )
        return _in_their_order(sheets, options)
    raise InputError(
        f"data.waves finds no columns such as q1_w1 and q1_w2 among {listing(first.names)}"
    )


def _with_time(sheet: Sheet, times: Any, options: DataOptions) -> Sheet:
    return replace(sheet, frame=sheet.frame.assign(**{str(options.time): times}), options=options)


def _stems(names: list[str], options: DataOptions) -> Stems:
    """Empty unless some item has several waves, or is asked for."""
    asked = set(map(fold, (*(options.columns or ()), *options.covariates)))
    asked -= set(map(fold, names))  # as "sales" is beside "sales_t-1"
    taken = set(map(fold, (*options.beside_items, *options.covariates)))
    tries: list[tuple[str, ...]] = [_MARKED, *[(_NUMBERED,)] * bool(options.waves)]
    if isinstance(options.waves, tuple):
        marks = "|".join(map(re.escape, sorted(options.waves, key=len, reverse=True)))
        tries = [
            (rf"(?P<stem>.*?){_GAP}*(?P<wave>{marks})", rf"(?P<wave>{marks}){_GAP}+(?P<stem>.+)")
        ]
    for patterns in tries:
        stems, spelt = Stems(), dict[str, str]()
        for name in names:
            found = (re.fullmatch(own, name, re.IGNORECASE) for own in patterns)
            if match := next(filter(None, found), None):
                stem = spelt.setdefault(fold(match["stem"]), match["stem"] or VALUE)
                wave = _wave(match["wave"], options)
                if (other := stems.setdefault(stem, {}).setdefault(wave, name)) != name:
                    raise InputError(f"{other!r} and {name!r} are the same item in the same wave")
        # One wave's column as a covariate or a weight makes no items of the other waves.
        stems = {
            stem: own
            for stem, own in stems.items()
            if fold(stem) in asked or taken.isdisjoint(map(fold, own.values()))
        }
        if any(len(own) > 1 or fold(stem) in asked for stem, own in stems.items()):
            return stems
    return {}


def _wave(mark: str, options: DataOptions) -> int:
    """Its number, or its place among those that the user listed."""
    listed = options.waves
    return list(map(fold, listed)).index(fold(mark)) if isinstance(listed, tuple) else int(mark)


def _lengthened(sheets: list[Sheet], options: DataOptions, stems: Stems) -> Timed:
    """With a line for each person and wave, in that order."""
    waves = sorted({wave for own in stems.values() for wave in own})
    in_waves = {fold(name) for own in stems.values() for name in own.values()}
    in_waves -= set(map(fold, (*options.beside_items, *options.covariates)))
    others = [name for name in sheets[0].names if fold(name) not in in_waves]
    has_ids = options.id is not None or PERSON in map(fold, others)
    made = [WAVE, *[PERSON] * (not has_ids), *stems]
    if clashes := [name for name in others if fold(name) in map(fold, made)]:
        raise InputError(
            f"the columns with waves in their names are joined under the name {clashes[0]!r}, "
            "which another column already has; rename that one, or add its wave to its name"
        )
    options = options.model_copy(update={"time": WAVE, "id": options.id or PERSON})
    lengthened, n_before = [], 0
    for sheet in sheets:
        rows, times = np.arange(len(sheet)).repeat(len(waves)), np.tile(waves, len(sheet))
        columns: dict[str, Any] = {PERSON: n_before + rows + 1} if PERSON in made else {}
        columns[WAVE] = times
        if isinstance(options.waves, tuple):
            columns[WAVE] = pd.Categorical.from_codes(times, pd.Index(options.waves), True)
        columns |= {stem: _interleaved(sheet, own, waves) for stem, own in stems.items()}
        frame = sheet.frame[[*map(sheet.find, others)]].iloc[rows].assign(**columns)
        declared = {stem: _over_waves(sheet, own) for stem, own in stems.items()}
        declared |= {name: replace(sheet.declared(name), is_of_person=True) for name in others}
        declared[WAVE] = Declared(order=options.waves if isinstance(options.waves, tuple) else ())
        lengthened.append(replace(sheet, frame=frame, options=options, declarations=declared))
        n_before += len(sheet)
    what = f"Read as items with a column for each of {len(waves)} waves"
    notes = [Note(what, listing(stems), "data.waves says so.")] * (options.waves is None)
    return Timed(lengthened, options, notes, len(waves))


def _over_waves(sheet: Sheet, columns: dict[Any, str]) -> Declared:
    """A code may first be declared in a later wave."""
    each = [sheet.declared(name) for name in columns.values()]
    labels = {code: label for own in reversed(each) for code, label in own.labels.items()}
    missing = tuple(dict.fromkeys(code for own in each for code in own.missing))
    return replace(each[0], labels=labels, missing=missing)


def _interleaved(sheet: Sheet, columns: dict[Any, str], waves: Sequence[Any]) -> Any:
    """An item that some wave didn't ask is missing there."""
    asked = [sheet.frame[sheet.find(name)] for name in columns.values()]
    place = {wave: number for number, wave in enumerate(columns)}
    firsts = np.array([place.get(wave, -1) for wave in waves]) * len(sheet)
    places = np.where(firsts < 0, -1, firsts + np.arange(len(sheet))[:, None]).ravel()
    return pd.concat(asked, ignore_index=True).reindex(places).array


def _in_their_order(sheets: list[Sheet], options: DataOptions) -> Timed:
    times: NDArray[Any] = np.arange(1, 1 + sum(map(len, sheets)))
    if (name := options.id) is not None:
        ids = joined(sheets, options, lambda first: [first.find(name)]).without_codes(name)
        times = 1 + pd.Series(times).groupby(numbered_ids(ids.cells(name))).cumcount().to_numpy()
    options = options.model_copy(update={"time": ROW_ORDER})
    parts = np.split(times, np.cumsum([len(sheet) for sheet in sheets])[:-1])
    timed = [_with_time(sheet, own, options) for sheet, own in zip(sheets, parts, strict=True)]
    return Timed(with_traits_declared(timed, options), options, [])
