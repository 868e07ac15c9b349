"""What separates the cells of a text file."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from mixzoo.data import spelling
from mixzoo.data.detect.header import HEAD_ROWS

SPACES = " "  # any run of spaces and tabs


def split_lines(text: str, separator: str, most: int | None = HEAD_ROWS) -> list[list[str]]:
    lines = iter(io.StringIO(text, None))
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    try:
        return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), most))
    except csv.Error:
        return []


def find_separator(text: str) -> str:
    """The separator that splits the most rows alike. A tab, if there is only one column."""
    heads = {mark: [row for row in split_lines(text, mark) if row] for mark in "\t;|, "}
    shapes = {mark: _usual_width(rows) for mark, rows in heads.items()}
    spaced, (n_spaced, spaced_width) = heads[SPACES], shapes.pop(SPACES)
    best = max(shapes, key=lambda mark: shapes[mark][0])
    n_rows, width = shapes[best]
    words = [word for row in spaced[-20:] for word in row]
    numeric = sum(map(_is_number_or_missing, words)) > 0.75 * len(words)
    # A tab before a name, or a decimal comma, may stand among numbers that spaces separate.
    if numeric and n_spaced == len(spaced) and spaced_width > width - (best == ","):
        return SPACES
    if n_rows > 0.5 * len(heads[best]) and not _one_column(heads[best], best):
        return best
    # Spaces are at home in any text, so they must show more: numbers, alignment or even rows.
    even = n_spaced > 0.9 * len(spaced) and (spaced_width > 2 or n_spaced == len(spaced))
    if n_spaced > 0.2 * len(spaced) and (numeric or even or is_aligned(text.splitlines()[:50])):
        return SPACES
    return best if n_rows and not _one_column(heads[best], best) else "\t"


def is_aligned(lines: list[str]) -> bool:
    """Whether most lines are padded, as in a table of fixed widths."""
    filled = [line.strip() for line in lines if line.strip()]
    return sum("  " in line for line in filled) > 0.5 * len(filled)


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells past one, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _one_column(rows: list[list[str]], separator: str) -> bool:
    """Whether the separator belongs to the text: to decimals under a name, or to a title."""
    split = [separator.join(row) for row in rows if len(row) > 1]
    if len(rows[0]) == 1 and all(re.fullmatch(r"-?\d+,\d+", line) for line in split):
        return True
    return all(len(row) == 1 for row in rows[len(rows) // 2 :]) and len(split) <= 3


def _is_number_or_missing(word: str) -> bool:
    missing = word.lower() in spelling.MISSING or spelling.fits(spelling.MARK, word)
    return missing or spelling.is_number(word)
