"""Give data that has no column of times one: from the columns' names, or from the rows' order."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.data.errors import InputError, Note, listing
from mixzoo.data.options import ROW_ORDER, DataOptions
from mixzoo.data.readers.joined import joined, numbered_ids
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
Stems = dict[str, dict[Any, str]]  # each item's column in each wave


class Timed(NamedTuple):
    sheets: list[Sheet]
    options: DataOptions
    notes: list[Note]
    lines_per_row: int = 1


def with_times(sheets: list[Sheet], options: DataOptions) -> Timed:
    first = sheets[0]
    if options.time is not None and (options.time != ROW_ORDER or first.has(ROW_ORDER)):
        if options.waves is not None:
            raise InputError("data.time is for a line in each wave, and data.waves for one in all")
        return Timed(sheets, options, [])
    if stems := _stems(first.names if first.named else [], options):
        return _lengthened(sheets, options, stems)
    if options.waves is None:
        return _in_their_order(sheets, options)
    if first.has(WAVE) and (options.id or first.has(PERSON)):  # as sample() gives new rows
        options = options.model_copy(update={"time": WAVE, "id": options.id or PERSON})
        return Timed(sheets, options, [])
    raise InputError(
        f"data.waves finds no columns such as q1_w1 and q1_w2 among {listing(first.names)}"
    )


def _stems(names: list[str], options: DataOptions) -> Stems:
    """Empty unless some item has several waves."""
    taken = set(map(fold, options.beside_items))
    names = [name for name in names if fold(name) not in taken]
    if isinstance(options.waves, tuple):
        marks = "|".join(map(re.escape, sorted(options.waves, key=len, reverse=True)))
        tries = [
            (rf"(?P<stem>.*?){_GAP}*(?P<wave>{marks})", rf"(?P<wave>{marks}){_GAP}+(?P<stem>.+)")
        ]
    else:
        tries = [_MARKED, (_NUMBERED,)][: 2 if options.waves else 1]  # type: ignore[list-item]
    for patterns in tries:
        stems, spelt = Stems(), dict[str, str]()
        for name in names:
            found = (re.fullmatch(own, name, re.IGNORECASE) for own in patterns)
            if match := next(filter(None, found), None):
                stem = spelt.setdefault(fold(match["stem"]), match["stem"] or VALUE)
                wave = _wave(match["wave"], options)
                if (other := stems.setdefault(stem, {}).setdefault(wave, name)) != name:
                    raise InputError(f"{other!r} and {name!r} are the same item in the same wave")
        if any(len(own) > 1 for own in stems.values()):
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
    others = [name for name in sheets[0].names if fold(name) not in in_waves]
    made = [WAVE, *[PERSON] * (options.id is None), *stems]
    if clashes := [name for name in others if fold(name) in map(fold, made)]:
        raise InputError(f"{listing(clashes)} would be in the lengthened panel twice; rename it")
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
        declared = {stem: sheet.declared(next(iter(own.values()))) for stem, own in stems.items()}
        declared |= {name: replace(sheet.declared(name), is_of_person=True) for name in others}
        declared[WAVE] = Declared(order=options.waves if isinstance(options.waves, tuple) else ())
        lengthened.append(replace(sheet, frame=frame, options=options, declarations=declared))
        n_before += len(sheet)
    what = f"Read as items with a column for each of {len(waves)} waves"
    notes = [Note(what, listing(stems), "data.waves says so.")] * (options.waves is None)
    return Timed(lengthened, options, notes, len(waves))


def _interleaved(sheet: Sheet, columns: dict[Any, str], waves: Sequence[Any]) -> Any:
    """An item that some wave didn't ask is missing there."""
    asked = [sheet.frame[sheet.find(name)] for name in columns.values()]
    place = {wave: number for number, wave in enumerate(columns)}
    firsts = np.array([place.get(wave, -1) for wave in waves]) * len(sheet)
    places = np.where(firsts < 0, -1, firsts + np.arange(len(sheet))[:, None]).ravel()
    return pd.concat(asked, ignore_index=True).reindex(places).array


def _in_their_order(sheets: list[Sheet], options: DataOptions) -> Timed:
    times = np.arange(1, 1 + sum(map(len, sheets)))
    if (name := options.id) is not None:
        ids = joined(sheets, options, lambda first: [first.find(name)]).without_codes(name)
        times = 1 + pd.Series(times).groupby(numbered_ids(ids.cells(name))).cumcount().to_numpy()
    options = options.model_copy(update={"time": ROW_ORDER})
    parts = np.split(times, np.cumsum([len(sheet) for sheet in sheets])[:-1])
    timed = [
        replace(sheet, frame=sheet.frame.assign(**{ROW_ORDER: own}), options=options)
        for sheet, own in zip(sheets, parts, strict=True)
    ]
    return Timed(timed, options, [])
