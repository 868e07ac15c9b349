"""Why a column should not be modelled unasked."""

import re
from collections.abc import Sequence

import numpy as np

from mixzoo.data import spelling
from mixzoo.data.detect.exports import export_columns
from mixzoo.data.detect.header import UNNAMED
from mixzoo.data.detect.summary import MAX_LEVELS, ColumnSummary
from mixzoo.data.sheet import Sheet

EMPTY, WEIGHT, IDENTIFIER, FREE_TEXT = "empty", "a weight", "an identifier", "free text or names"
DESIGN, OF_PERSON = "part of the sampling design", "part of the person and not of a wave"
_ROW_NAMES = re.compile(r"unnamed: ?\d+(\.\d+)?|row[ ._]?names?|\.\.\.\d+|__index_level_\d+__")
_ID = re.compile(
    r"(^| )(id|uuid|key|serial|row)$|^(row )?index$|^(id|no|nr|#)([^a-z]*$)|^id |番号$|^level 0$"
    r"|^(resp|response|respondent|participant|subject|case|record|person|patient|user|customer)"
    r" ?(id|no|nr|num|number|code)?$| (no|nr|number)$"
    r"|^n[°o] (?!of |de )|^matricule|^(seqn|pid|uid|hhid)$"
)
_WEIGHT = re.compile(
    r"((sampl\w*|survey|design|case|person|household|hh|final|fnl|pop\w*|post ?strat\w*|psp|raked?)"
    r" ?(weight|wt|wgt|wght)s?|wgt|wght)( ?\d+)?|([pdafi]|an)weight|wt(int|mec|ss|fin)\w*"
    r"|(per|fin|asec)wt|weight (w\d+|final)|gewichtung|pond[eé]ration"
)
_CODE = re.compile(
    r"(\w+ )?(region|state|province|county|country|district|department|site|cent(er|re)|type"
    r"|occupation|industry|category|ethnicity|religion|language|party)|(birth )?month"
)
_LONG_CODE = re.compile(r"(.* )?(code|zip|postcode|fips)")
AMOUNT = re.compile(r"\b(n|num|number|count|total|per|visits|times|age|years|days|hours|score)\b")
_MAYBE_WEIGHT = re.compile(r"(weights?|wts?|gewicht|poids|peso)( ?\d+)?")
_BODY_SIZE = re.compile(r"\b(height|ht|bmi|length|width|waist|girth|größe|taille|altura)")
_OF_A_BODY = re.compile(r"kg|lb|gram|pound|\b(g|oz)\b|birth|body|loss|gain|\bl?bw")
_DESIGN = re.compile(r"strat(um|a)|psu|sdmv(psu|stra)")
WRITE_IN = re.compile(r"\b(other|specify|comments?|remarks?|notes?|open ended)\b| text$")


def words_of(name: str) -> str:
    """A name as lower-case words: "caseID" and "case_id" are both "case id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name)
    return spelling.fold(spaced)


def holds_codes(summary: ColumnSummary) -> bool:
    """Whether a column's name, or the zeros before its numbers, say that they are no amounts."""
    words = words_of(summary.name)
    named = (
        _CODE.fullmatch(words)
        and not AMOUNT.search(words)
        and summary.n_levels <= max(60, summary.n_filled / 5)
    )
    return bool(named or _has_long_codes(summary))


def holds_dates(summary: ColumnSummary) -> bool:
    return summary.share(summary.matching(rf"{spelling.DATE}|\d\d:\d\d:\d\d$")) > 0.9


def _has_long_codes(summary: ColumnSummary) -> bool:
    return bool(_LONG_CODE.fullmatch(words_of(summary.name)) or summary.matching("^0[0-9]").any())


def left_out_by_name(sheet: Sheet) -> dict[str, str]:
    """What the columns are whose names alone show that they are no items."""
    # Old Qualtrics exports call their metadata V1 to V10, and name it in the second header.
    titles = {
        name: sheet.declared(name).question if re.fullmatch(r"V\d+", name) else name
        for name in sheet.names
    }
    reasons = {name: f"{tool} metadata" for name, tool in export_columns(titles).items()}
    for name in sheet.names:
        if sheet.declared(name).is_index or _ROW_NAMES.fullmatch(spelling.fold(name)):
            reasons[name] = "row names"
        elif name.startswith(UNNAMED):
            reasons[name] = "unnamed"
        elif _DESIGN.fullmatch(words_of(name)):
            reasons[name] = DESIGN
        elif sheet.declared(name).is_of_person:
            reasons[name] = OF_PERSON
    return reasons


def left_out_by_values(summary: ColumnSummary, names: Sequence[str], as_levels: bool) -> str | None:
    """What the column is if its values show that it is no item. ``names`` are all the columns."""
    n_filled, n_levels, words = summary.n_filled, summary.n_levels, words_of(summary.name)
    if holds_dates(summary):
        return "dates or times"
    if _is_weight(summary, words, names):
        return WEIGHT
    if _ID.search(words) and n_levels > min(0.9 * n_filled, 20):
        return IDENTIFIER
    varied = n_levels > min(max(9, 0.5 * n_filled), max(60, 0.1 * n_filled), MAX_LEVELS)
    if summary.share(~summary.is_word) > 0.9:
        names_rows = (varied and _has_long_codes(summary)) or _is_serial(summary, as_levels)
        return IDENTIFIER if summary.whole and names_rows else None
    if summary.share(summary.matching(spelling.FORMULA_ERROR)) > 0.1:
        return None  # refused at its address
    return FREE_TEXT if varied or _is_written_in(summary, words) else None


def _is_written_in(summary: ColumnSummary, words: str) -> bool:
    """Whether even a few answers are free text: sentences, remarks, or ones that never recur."""
    n_filled, n_levels = summary.n_filled, summary.n_levels
    if summary.mostly_numbers:
        return False
    if n_filled < summary.n_rows / 4 and (n_levels == 1 or WRITE_IN.search(words)):
        return True
    if summary.share(summary.matching(" .* |[\u3000-\u9fff]{8}")) > 0.5:
        return n_levels > max(2 if n_levels == n_filled else 4, 0.5 * n_filled)
    return n_levels == n_filled > 5


def _is_weight(summary: ColumnSummary, words: str, names: Sequence[str]) -> bool:
    if not (summary.mostly_numbers and len(names) > 1 and summary.histogram[0][0] >= 0):
        return False
    numbers, mean, title = (
        summary.histogram[0],
        summary.mean,
        f"{words} {words_of(summary.declared.question)}",
    )
    if _WEIGHT.fullmatch(words):
        return True
    if not _MAYBE_WEIGHT.fullmatch(words):
        # Under a longer name the values must show it: they average 1, or have many decimals.
        computed = not np.allclose(numbers.round(3), numbers, 1e-7) and not _OF_A_BODY.search(title)
        averages_one = abs(mean - 1) < 0.1 and not summary.whole
        return bool(re.search(r"weight|wg?h?t\b|\bw8", title) and (averages_one or computed))
    # What bodies weigh stands beside a height, or varies little and is given to a decimal or two.
    body = (
        2 < mean < 400
        and summary.dispersion < 0.16 * mean
        and np.allclose(numbers.round(2), numbers, 1e-7)
    )
    measured = body or any(_BODY_SIZE.search(words_of(name)) for name in names)
    return abs(mean - 1) < 0.1 or not (measured or summary.declared.labels)


def counts_rows(summary: ColumnSummary) -> bool:
    """Whether this is the column in which R counts the rows of a table of patterns."""
    named = spelling.fold(summary.name) == "freq" and summary.mostly_numbers
    return named and summary.whole and summary.histogram[0][-1] > 10


def _is_serial(summary: ColumnSummary, as_levels: bool) -> bool:
    """Whether whole numbers all differ, and rise, fill their range or are all as long."""
    numbers, n_levels = summary.histogram[0], summary.n_levels
    if n_levels != summary.n_filled or n_levels < 10:
        return False
    long = numbers[0] >= 1e9 and len(f"{numbers[0]:.0f}") == len(f"{numbers[-1]:.0f}")
    serial = (summary.rising and n_levels >= 20) or numbers[-1] - numbers[0] < 1.5 * n_levels
    return bool(as_levels or long or serial)
