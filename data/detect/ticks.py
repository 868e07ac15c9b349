"""Questions with several answers: a tick box for each option, or one cell that lists them."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from mixzoo.data import spelling
from mixzoo.data.detect.roles import WRITE_IN, words_of
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.spelling import level_key, split_options

_MOST_OPTIONS = 100  # that recur, in a column that is taken for a multi-select unasked
# A semicolon or a bar is seldom mere punctuation. A comma has more to prove, and a space most.
_FREE_SHARE = {";": 0.25, "|": 0.25, ",": 0.5, " ": 0.95}


def tick_boxes(summaries: Sequence[ColumnSummary]) -> set[str]:
    """The columns of one answer and blanks. They must be in the order of the file."""
    shaped = [_one_answer_and_blanks(summary) for summary in summaries]
    blanks = [(own.n_missing - own.n_coded) / max(own.n_rows, 1) for own in summaries]
    usual = [share for share, own in zip(blanks, summaries, strict=True) if own.n_levels > 1]
    # With about as few blanks as other items it is a constant, unless it stands among boxes.
    least = 0.1 + min(1.5 * median(usual or [0]), 0.4)
    boxes = [own and share > least for own, share in zip(shaped, blanks, strict=True)]
    for order in (range(1, len(boxes)), range(len(boxes) - 2, -1, -1)):
        for place in order:
            boxes[place] |= shaped[place] and boxes[place - order.step]
    return {summary.name for summary, is_box in zip(summaries, boxes, strict=True) if is_box}


def _one_answer_and_blanks(summary: ColumnSummary) -> bool:
    if not (0 < summary.n_levels <= 4 and summary.n_missing > summary.n_coded):
        return False
    first, *others = summary.answers
    if others or first in spelling.TICKED:
        return summary.answers.keys() <= spelling.TICKED
    if first in spelling.UNTICKED or spelling.fits(
        f"{spelling.DATE}|{spelling.FORMULA_ERROR}", first
    ):
        return False
    if summary.mostly_numbers:  # SurveyMonkey can write the place of the option in its list
        return first in map(str, range(2, 51))
    named_so = first in spelling.fold(f"{summary.name} {summary.declared.question}")
    return named_so or (summary.n_filled >= 3 and not WRITE_IN.search(words_of(summary.name)))


def list_separator(summary: ColumnSummary) -> str | None:
    """What separates the options, if the cells list some."""
    if not summary.is_word.any():
        return None
    marks = (mark for mark in ";|, " if (summary.matching(f"[{mark}]") & summary.is_word).any())
    return next((mark for mark in marks if _lists_options(summary, mark)), None)


def _lists(summary: ColumnSummary, separator: str) -> list[tuple[list[str], int]]:
    """Each value's options, and how many rows hold it."""
    pairs = zip(summary.texts, summary.counts.tolist(), strict=True)
    return [(split_options(text, separator), round(count)) for text, count in pairs]


def _lists_options(summary: ColumnSummary, separator: str) -> bool:
    """Whether most parts of the cells are options: they also stand alone, or change places.

    That tells "Bus, Car" from "Yes, often", "Portland, OR" and a sentence with a comma.
    """
    alone, first, later = set[str](), set[str](), set[str]()
    anywhere, in_company = Counter[str](), Counter[str]()
    for parts, count in _lists(summary, separator):
        keys = list(map(level_key, parts))
        anywhere.update(dict.fromkeys(keys, count))
        in_company.update(dict.fromkeys(keys if len(keys) > 1 else (), count))
        (first if len(keys) > 1 else alone).update(keys[:1])
        later.update(keys[1:])
    free = [
        count
        for key, count in in_company.items()
        if key in alone or (key in first and key in later)
    ]
    recurring = [count for count in anywhere.values() if count > 1]
    needed = _FREE_SHARE[separator] * in_company.total()
    if separator in ", ":
        needed = max(needed, summary.n_filled / 10)
    if separator == " " and not summary.matching(" .* ").any():  # "Upper middle", "North East"
        return False
    few_write_ins = sum(recurring) > 0.7 * anywhere.total() and len(recurring) <= _MOST_OPTIONS
    return len(free) >= 2 and sum(free) > needed and few_write_ins


def options(summary: ColumnSummary, separator: str) -> tuple[list[str], list[str]]:
    """The options in natural order, and apart from them those that one person wrote in."""
    spellings: dict[str, Counter[str]] = {}
    for parts, count in _lists(summary, separator):
        for part in parts:
            spellings.setdefault(level_key(part), Counter())[part] += count
    keys = sorted(spellings, key=spelling.level_order)
    names = {key: spellings[key].most_common(1)[0][0] for key in keys}
    sequels = _sequels(summary) if separator == "," else {}
    for first in sequels.keys() - sequels.values():
        key = first
        while key in sequels:
            names[first] += f", {names.pop(key := sequels[key])}"
    rare = [key for key in names if spellings[key].total() == 1 and summary.n_filled >= 30]
    written_in = [names.pop(key) for key in rare]
    return list(names.values()), written_in


def _sequels(summary: ColumnSummary) -> dict[str, str]:
    """Parts that are never seen without the next, for a comma stands within their option."""
    lists = (["", *map(level_key, parts), ""] for parts, _ in _lists(summary, ","))
    pairs = {pair for keys in lists for pair in pairwise(keys)}
    before, after = Counter(first for first, _ in pairs), Counter(then for _, then in pairs)
    return {a: b for a, b in pairs if a and b and before[a] == after[b] == 1}
