"""Whether a table is a log, and what it means there that an id has no line for an item."""

import re

import numpy as np
import pandas as pd

from mixzoo.data.detect.roles import words_of
from mixzoo.data.errors import InputError
from mixzoo.data.options import Absent
from mixzoo.data.readers.logs import Log
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Kind

_SUFFIX = r" ?(id|no|nr|num|number|code|key|name)?"
# In the order in which they are preferred as the id.
_OWNERS = [
    re.compile(rf"({words}){_SUFFIX}")
    for words in (
        "cust|customer|client|shopper|member|household|user|visitor",
        "person|respondent|participant|subject|patient|student|doc|document|sample|site",
        "basket|order|invoice|receipt|transaction|session|id",
    )
]
_ITEM = re.compile(
    "(product|item|sku|article|stock|word|term|token|question|variable|species|gene|movie|film|"
    rf"book|song|track|artist|page){_SUFFIX}"
)
_QUANTITY = re.compile(r"\b(quantity|qty|counts?|n|freq|frequency|units|purchases|clicks|views)\b")
_ANSWER = re.compile(r"\b(answer|response|rating|score|star|result|grade|correct)s?\b")
_LOOKED_AT = 200_000  # lines
_LONGEST_SCALE = 10
_BULK, _FEW_FILLED = 4.0, 0.25  # the mean quantity on the line of a unit; and a share of the cells
_NEARLY_ALL, _MANY_ZEROS = 0.9, 0.05


def refuse_a_log(sheet: Sheet) -> None:
    """Its lines would be clustered by their quantities."""
    words = {name: words_of(name) for name in sheet.names[:50]}
    owners = [name for pattern in _OWNERS for name in words if pattern.fullmatch(words[name])]
    for owner in owners if sheet.options.id is None else [sheet.find(sheet.options.id)]:
        others = [name for name in words if name != owner]
        items = [name for name in others if _ITEM.fullmatch(words[name])]
        values = [name for name in others if _QUANTITY.search(words[name])]
        values += [name for name in others if re.fullmatch(r"value|amount", words[name])]
        values += [name for name in others if re.fullmatch(r"rating|stars", words[name])]
        if len(others) <= 2:
            texts = [name for name in others if not sheet.cells(name).numeric]
            items = items or (texts if len(texts) == len(others) - 1 == 1 and values else [])
            values = [name for name in others if name not in items]
        if items and (values or len(others) == 1) and _lists_items(sheet, owner, items[0]):
            value = "".join(f", value: {name}" for name in values[:1])
            raise InputError(
                f"{sheet.source or 'the data'} looks like a log, with a line for each {owner!r} "
                f"and {items[0]!r}; set data.id to {owner} and data.long to {{item: {items[0]}"
                f"{value}}}, or list data.columns to cluster the lines themselves"
            )


def _lists_items(sheet: Sheet, owner: str, item: str) -> bool:
    """Whether many ids have several items."""
    ids, items = (sheet.cells(name).codes for name in (owner, item))
    some = np.flatnonzero(ids < max(1, _LOOKED_AT * ids.max(initial=0).item() // len(ids)) + 1)
    pairs = pd.DataFrame({owner: ids[some], item: items[some]}).drop_duplicates()
    return len(pairs) >= 1.2 * pairs[owner].nunique()


def holds_quantities(log: Log) -> bool:
    """By its name, or because its lines are counted."""
    return log.value is None or bool(_QUANTITY.search(words_of(log.value)))


def comes_in_bulk(log: Log) -> bool:
    """Whether a line's value is far from so many separate choices, as a pack of 24 or a price is.

    Where most ids lack most items, which items they have tells the clusters apart anyway.
    """
    if log.value is None or len(log.row) >= _FEW_FILLED * len(log.ids) * len(log.names):
        return False
    cells = log.lines.cells(log.value)
    bought = (cells.numbers > 0) & ~cells.is_missing
    values, counts = cells.numbers[bought], cells.counts()[bought]
    is_fractional = (values % 1).any() and not log.lines.options.rounding
    return bool(is_fractional or counts @ values**2 > _BULK * (counts @ values))


def meaning_of_absence(log: Log, kinds: set[Kind]) -> Absent:
    """``kinds`` are of the families that the user named."""
    if log.value is None:
        return "zero"
    cells, words = log.lines.cells(log.value), words_of(log.value)
    counts, numbers = cells.counts(), cells.numbers
    if counts[np.isnan(numbers)].sum() > counts.sum() / 2 or kinds & {"choice", "positive"}:
        return "missing"
    if holds_quantities(log) or kinds == {"count"}:
        return "zero"
    filled = np.count_nonzero(log.row >= 0) / (len(log.ids) * len(log.names))
    if _ANSWER.search(words):
        return "missing"
    seen = numbers[(counts > 0) & ~np.isnan(numbers)]
    lists_zeros = counts[numbers == 0].sum() > _MANY_ZEROS * counts.sum()
    # Quantities thin out from 1, where ratings heap up further along a short scale.
    tally = [counts[numbers == value].sum() for value in range(1, _LONGEST_SCALE + 1)]
    is_scale = seen.max(initial=0) <= _LONGEST_SCALE and tally[0] <= 1.5 * max(tally[1:])
    is_whole = (seen >= 0).all() and not (seen % 1).any()
    if is_whole and not (lists_zeros or is_scale) and filled < _NEARLY_ALL:
        return "zero"
    if filled == 1:  # so it is an ordinary table, stacked
        return "missing"
    raise InputError(
        f"{log.value!r} could hold amounts or answers; where an id has no line for an item, set "
        "data.long.absent to zero if that means none, or to missing if it is unknown"
    )
