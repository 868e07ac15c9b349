"""What to call each column where there is no room for a whole question."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from mixzoo.data.table import Column

_LONG, _VERY_LONG = 40, 72  # in the widths of Latin letters
_SAME_WORDS, _SHORTEST = 3, 12
# Survey tools join a grid's question to each of its rows: "stem [row]", "stem - row", "stem: row".
_GRID_ROW = re.compile(r"(.{8,}?)(?:\s*\[(.+)\]|\s+[-–—]\s+(.+)|(?<=[?:])\s+(.+))", re.DOTALL)
# Without such a word, an answer would seem to mean its opposite.
_NEGATION = re.compile(r"\b(not?|never|least|avoid|without|dislike)\b|n['’]t\b", re.IGNORECASE)


class Title(NamedTuple):
    text: str
    stem: str = ""  # what was left out, because other columns begin with it too


def titles_of(columns: Iterable[Column]) -> dict[str, Title]:
    """By name. The rows of a grid question are called by the part of their title that differs.

    The rest follows in brackets wherever it can't go without saying.
    """
    named = {column.name: column for column in columns}
    whole = {name: column.question or name for name, column in named.items()}
    short = _rows_of_grids(whole)
    short |= _without_shared_words({n: text for n, text in whole.items() if n not in short})
    has_several, titles = len({own.stem for own in short.values()}) > 1, {}
    for name, column in named.items():
        text, stem = short.get(name, Title(whole[name]))
        if column.multi_select and not stem:
            text = followed_by(column.origin, str(column.tick))
        if stem and (has_several or _NEGATION.search(stem)):
            text = f"{text} ({stem})"
        titles[name] = Title(f"{name}. {text}" if column.question else text, stem)
    return titles


def width_of(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def followed_by(title: str, text: str) -> str:
    return title + ":" * (not title.endswith(("?", ":", "？"))) + f" {text}"


def _rows_of_grids(texts: dict[str, str]) -> dict[str, Title]:
    grids: dict[str, dict[str, Title]] = {}
    for name, text in texts.items():
        if found := _GRID_ROW.fullmatch(text):
            stem, row = filter(None, found.groups())
            grids.setdefault(stem, {})[name] = Title(row, stem)
    long = (rows for rows in grids.values() if any(width_of(texts[name]) > _LONG for name in rows))
    return {name: title for rows in long if len(rows) > 1 for name, title in rows.items()}


def _without_shared_words(texts: dict[str, str]) -> dict[str, Title]:
    """For long titles that begin alike, with nothing to mark where that ends."""
    groups: dict[tuple[str, ...], dict[str, list[str]]] = {}
    for name, text in texts.items():
        if len(text) > _VERY_LONG:
            groups.setdefault(tuple(text.split()[:_SAME_WORDS]), {})[name] = text.split()
    titles = {}
    for group in groups.values():
        shared = len(
            list(takewhile(lambda words: len(set(words)) == 1, zip(*group.values(), strict=False)))
        )
        # A bare "1?" would say too little.
        while shared and min(len(" ".join(own[shared:])) for own in group.values()) < _SHORTEST:
            shared -= 1
        if len(group) > 1 and shared >= _SAME_WORDS:
            for name, words in group.items():
                titles[name] = Title("…" + " ".join(words[shared:]), " ".join(words[:shared]) + "…")
    return titles
