"""The levels of an item: its different answers, in their order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.detect.scales import place_among_numbers, scale_order
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.errors import InputError
from mixzoo.data.spelling import level_key

# A letter could be a grade, a sex or a type, so it means yes or no only beside its opposite.
_OPPOSITES = {"n": {"y", "yes"}, "y": {"n", "no"}, "t": {"f", "false"}, "f": {"t", "true"}}


class Levels(NamedTuple):
    names: tuple[str, ...]
    ordered: bool = False
    codes: tuple[str, ...] = ()


def yes_or_no(keys: set[str]) -> bool:
    paired = all(_OPPOSITES[key] & keys for key in keys & _OPPOSITES.keys())
    return (paired or keys <= {"y", "n"}) and keys <= spelling.YES | spelling.NO


def strays(summary: ColumnSummary) -> NDArray[np.bool_]:
    """Mark the values [U] that are no answer: failed formulas, infinity, words among numbers.

    They get no level, and so they are refused at their address.
    """
    marked = summary.matching(spelling.FORMULA_ERROR) | np.isinf(summary.numbers)
    if not (summary.mostly_numbers and summary.is_word.any()) or summary.declared.order:
        return marked
    if summary.n_levels <= 8 and yes_or_no(set(summary.without(marked).keys)):
        return marked
    numbers = summary.histogram[0]
    many_words = summary.share(summary.is_word) > 0.2
    for place in np.flatnonzero(summary.is_word & ~marked):
        key = level_key(spelling.spell(summary.values[place]))
        stands = place_among_numbers(key)
        # "5+" and "Strongly agree" may end a numbered scale.
        an_end = stands is not None and not numbers[0] <= stands <= numbers[-1]
        common = many_words and summary.counts[place] >= 3
        marked[place] = not (an_end or common or key in summary.valid)
    return marked


def given_levels(summary: ColumnSummary, given: tuple[str, ...], binary: bool) -> Levels:
    """The user's levels. Those of an SPSS or Stata file may be given by their labels."""
    keys = list(map(level_key, given))
    if not keys or len(set(keys)) < len(keys) or (binary and len(keys) != 2):
        wanted = "its no and then its yes" if binary else "each answer once"
        raise InputError(f"data.levels of {summary.name!r} must list {wanted}")
    labels = summary.declared.labels
    stored = {level_key(label): code for code, label in labels.items()}
    codes = tuple(map(stored.get, keys, keys))
    names = tuple(map(labels.get, codes, given))
    return Levels(names, not all(map(spelling.is_number, given)), codes if labels else ())


def choice_levels(summary: ColumnSummary) -> Levels:
    declared, answers = summary.declared, summary.answers
    if declared.labels:
        return _labelled(summary, list(answers))
    order: list[str] | None = [key for key in map(level_key, declared.order) if key in answers]
    if not order:
        plain = all(map(spelling.is_number, answers))
        order = None if plain else scale_order(list(answers))
    keys = dict.fromkeys([*(order or ()), *answers])
    return Levels(tuple(answers[key][0] for key in keys), order is not None)


def binary_levels(summary: ColumnSummary) -> Levels:
    """The no and the yes of a yes/no column. A third value is refused later, at its address."""
    answers = summary.answers
    count = dict.fromkeys(answers, 0.0)
    for key, own in zip(summary.keys, summary.counts, strict=True):
        count[key] += own
    common = sorted(answers, key=lambda key: -count[key])
    labels = summary.declared.labels
    words = {key: level_key(labels.get(key, key)) for key in common}
    known = [
        key for key in common if words[key] not in ("f", "t") or yes_or_no(set(words.values()))
    ]
    no, yes = ([key for key in known if words[key] in own] for own in (spelling.NO, spelling.YES))
    if labels and len(common) > 1:
        return _labelled(
            summary, [no[0], yes[0]] if no and yes else [k for k in answers if k in common[:2]]
        )
    if (no and yes) or len(no) + len(yes) == len(common):
        default = ("0", "1") if set(common) <= {"0", "1"} else ("no", "yes")
        return Levels(
            (answers[no[0]][0] if no else default[0], answers[yes[0]][0] if yes else default[1])
        )
    if not summary.whole and not summary.matching("%").any():
        return Levels(("0", "1"))
    if "0" in answers and len(common) > 2:
        return Levels(("0", "1"))
    if "2" in answers and (len(common) == 1 or "1" in answers):
        return Levels(("1", "2"))
    pair = choice_levels(summary.without(~np.isin(summary.keys, common[:2])))
    return pair if len(pair.names) == 2 else Levels((f"not {pair.names[0]}", pair.names[0]))


def _labelled(summary: ColumnSummary, keys: list[str]) -> Levels:
    """Codes under their labels, in the order given."""
    codes = tuple(summary.answers[key][0] for key in keys)
    names = tuple(map(summary.declared.labels.get, keys, codes))
    return Levels(names, ordered=False, codes=codes)
