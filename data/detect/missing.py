"""Which of a column's values stand for a missing answer, though nobody declared them.

A number is such a code only if it is shaped like one and also stands apart from the other values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.detect.summary import ColumnSummary

# 96 to 99, 77 and 88 in any number of digits, and 99.9 and its kin.
_NINES = [10.0**digits - less for digits in range(2, 11) for less in (1, 2, 3, 4)]
_LONG = [
    *_NINES,
    *(float(d * n) for d in "78" for n in range(2, 8)),
    99.9,
    99.99,
    999.9,
    999.99,
    9999.9,
]
_CODES = np.array([7, 8, 9, *_LONG, *range(-9, 0), *(-code for code in _LONG)])
_RECURS = 3  # rows, for a value to be no accident
_PLAIN_HOLE = 5  # rows that a hole would have held, for it to be no accident


class _Part(NamedTuple):
    numbers: NDArray[np.float64]  # rising
    counts: NDArray[np.float64]


def missing_values(summary: ColumnSummary, counts_things: bool) -> NDArray[np.bool_]:
    """Mark the values [U] that are missing codes. ``counts_things`` if the user said so."""
    marks = summary.matching(spelling.MARK)
    # Beside a plus a minus is an answer, and so are stars where there is nothing but signs.
    if summary.matching(r"^[-+*?]+$").all() or summary.matching(r"^\++$").any():
        marks = summary.matching(r"^\?+$")
    no_answers = summary.matching(spelling.NO_ANSWER)
    if among_words := _codes_among_words(summary.without(marks)):
        marks |= np.isin(summary.numbers, among_words)
    elif (rest := summary.without(marks | no_answers)).mostly_numbers:
        numbers = _Part(*rest.histogram)
        codes = _codes(numbers, counts_things) + _spikes(numbers)
        marks |= no_answers | (np.isin(summary.numbers, codes) & ~summary.matching(spelling.UNIT))
    # Among labelled answers, 9 for "Other" is one too. A label on a code alone only explains it.
    labels = summary.declared.labels
    labelled = (
        labels
        and summary.share(np.isin(summary.keys, list(labels)) & ~marks) > summary.share(~marks) / 2
    )
    for place in np.flatnonzero(marks):
        label = labels.get(key := spelling.level_key(spelling.spell(summary.values[place])))
        an_answer = labelled and label is not None and not spelling.fits(spelling.NO_ANSWER, label)
        marks[place] = not (an_answer or key in summary.valid)
    return marks


def only_far(summary: ColumnSummary, marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Of the marked values [U], a positive number stays only if it lies far beyond the rest.

    A gap means little in prices and exposures, or in counts whose exposures differ.
    """
    if not len(rest := summary.without(marks).histogram[0]):
        return marks
    is_far = np.isin(summary.numbers, far_codes((rest[0], rest[-1])))
    kept: NDArray[np.bool_] = marks & (is_far | ~(summary.numbers > 0))
    return kept


def _codes_among_words(summary: ColumnSummary) -> list[float]:
    """The numbers in a column of words, if all of them are plainly codes."""
    numbers, words = summary.histogram[0], summary.counts[summary.is_word]
    if (
        not len(words)
        or not (
            np.isin(numbers, _CODES) & ((numbers <= -7) | (numbers == -1) | (numbers > 9))
        ).all()
    ):
        return []
    # Beside one recurring word, Qualtrics' -99 is the no of a tick box.
    unticked = len(words) == 1 and words[0] >= _RECURS
    return list(numbers[numbers > 0] if unticked else numbers)


def _spikes(column: _Part) -> list[float]:
    """A long run of nines that many rows hold is a code even amid the other values."""
    numbers, counts = column
    common = counts >= max(5, 0.02 * counts.sum())
    return list(numbers[common & (numbers > 99_990) & np.isin(numbers, _NINES)])


def may_end_in_a_code(low: float, high: float, counts_things: bool) -> bool:
    """Whether numbers with these extremes are worth a closer look."""
    return (low < 0 and low in _CODES) or (high > (9 if counts_things else 0) and high in _CODES)


def far_codes(span: tuple[float, float]) -> NDArray[np.float64]:
    """The codes that are plainly missing in new data, for an amount whose values had this span."""
    low, high = span
    reach = 2 * (high - low)
    above = max(high + reach, 2 * high, 100)
    below = 0 if low >= 0 else min(low - reach, -9)
    return np.extract((below > _CODES) | (above < _CODES), _CODES)


def _codes(column: _Part, counts_things: bool) -> list[float]:
    """Peel codes off both ends, so that -1 is judged without -9, and 9 without 99."""
    numbers, counts = column
    shaped, first, last = np.isin(numbers, _CODES), 0, len(numbers)

    def part(start: int, stop: int) -> _Part:
        return _Part(numbers[start:stop], counts[start:stop])

    while True:
        before = first, last
        top = last
        while top > first + 2 and shaped[top - 1] and numbers[top - 1] > 9:
            top -= 1  # the low end is judged without what may be codes at the high end
        for cut in range(first + 1, top):
            if not (shaped[cut - 1] and numbers[cut - 1] < 0):
                break
            if _apart_below(part(first, cut), part(cut, top)):
                first = cut
        for cut in range(last - 1, first, -1):
            if not (shaped[cut] and numbers[cut] > 0):
                break
            if _apart_above(part(cut, before[1]), part(first, cut), counts_things):
                last = cut
        if (first, last) == before:
            return [*numbers[:first], *numbers[last:]]


def _is_scale(numbers: NDArray[np.float64]) -> bool:
    """Whether these are all the whole numbers from 0 or 1, or to either side of 0."""
    starts = numbers[0] in (0, 1) or numbers[0] == -numbers[-1]
    return bool(starts and (np.diff(numbers) == 1).all())


def _apart_above(codes: _Part, rest: _Part, counts_things: bool) -> bool:
    code, n_codes, top = codes.numbers[0], codes.counts.sum(), rest.numbers[-1]
    gap, spread = code - top, top - rest.numbers[0]
    scale = _is_scale(rest.numbers)
    if code < 10:  # 1 to 5 and then 9, with enough rows at both edges to show the hole
        hole = (gap - 1) * np.sqrt(rest.counts[-1] * n_codes) >= _PLAIN_HOLE
        # Counts start at 0 and thin out, so there only a 9 that recurs or follows a sharp end.
        sharp = rest.counts[-1] >= 0.05 * rest.counts.sum()
        nine = codes.numbers[-1] == 9 and (sharp or n_codes >= _RECURS)
        other = rest.numbers[0] != 0 and gap > 2 and n_codes < rest.counts.sum() / 4
        few = len(codes.numbers) == 1 or n_codes < rest.counts.sum() / 2  # not a scale's far end
        return bool(scale and spread and hole and (nine or other) and few and not counts_things)
    if not (scale or len(rest.numbers) > 2):
        return False
    far, recurs = gap > 2 * spread and code > 2 * top, n_codes >= _RECURS
    if code > 99:
        return bool(far or (recurs and gap > spread / 4 and code > 1.2 * top))
    # An age or a count may be 99, but no answer on a short scale or past a scale's sharp end.
    short = scale and spread <= 10 and not counts_things
    ends_sharply = scale and rest.counts[-1] >= _RECURS and gap > 10
    return bool((far and (short or recurs)) or (ends_sharply and recurs))


def _apart_below(codes: _Part, rest: _Part) -> bool:
    code, low, high = codes.numbers[-1], rest.numbers[0], rest.numbers[-1]
    if len(rest.numbers) == 1:  # -1 beside 1 is a no, and so is Qualtrics' -99 in a tick box
        return bool(low == 0 and code <= -9)
    if code < -9:
        return bool(low >= 0 or low - code > 2 * (high - low))
    if low < 0:
        return bool(_is_scale(rest.numbers) and code < low - 3)
    if (np.diff(codes.numbers) == 1).all() and code == -1 and codes.numbers[0] <= -high:
        return False  # a scale from -3 to 3, with or without its 0
    if code == -1 and low == 0:
        # Values that merely ran below 0 would thin out, and not stop short at -1.
        alone = len(codes.numbers) == 1 or codes.numbers[-2] <= -7
        return bool(alone and high >= 4 and codes.counts[-1] >= _PLAIN_HOLE)
    if low > 0 and _is_scale(rest.numbers):
        return True
    usual = codes.numbers[0] <= -7 or code == -1
    lone = codes.numbers.tolist() == [-9] or (codes.numbers.tolist() == [-1] and low >= 10)
    return bool(lone or (usual and codes.counts.max() >= _RECURS))
