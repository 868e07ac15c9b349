"""Which family suits a column when the user names none."""

from typing import NamedTuple

import numpy as np

from mixzoo.data import spelling
from mixzoo.data.detect.levels import yes_or_no
from mixzoo.data.detect.roles import AMOUNT, holds_codes, words_of
from mixzoo.data.detect.summary import MAX_LEVELS, ColumnSummary
from mixzoo.data.table import Kind

# What each family models. It stands here so that a plan needs no PyTorch.
KINDS: dict[str, Kind] = {
    "bernoulli": "binary",
    "categorical": "choice",
    "poisson": "count",
    "negative_binomial": "count",
    "zero_inflated_poisson": "count",
    "zero_inflated_negative_binomial": "count",
    "binomial": "count",
    "multinomial": "count",
    "gaussian": "real",
    "lognormal": "positive",
}
MAX_SCALE_LEVELS = 11  # from 0 to 10


class Choice(NamedTuple):
    family: str
    why: str


def choose_family(summary: ColumnSummary, rounded: bool) -> Choice:
    """``rounded`` says that the user has counts with fractions."""
    n_levels = summary.n_levels
    with_units = summary.matching(spelling.UNIT).any()
    few = n_levels <= MAX_SCALE_LEVELS
    discrete = (summary.whole and not with_units) or (
        with_units and summary.n_filled >= 3 * n_levels
    )
    if few and discrete and (n_levels == 2 or yes_or_no(set(summary.answers))):
        return Choice("bernoulli", "two answers" if n_levels == 2 else "yes or no")
    if why := stated_levels(summary):
        return Choice("categorical", why)
    if with_units and not (few and discrete):
        return Choice("gaussian", "money or percentages")
    if few and discrete and (with_units or not _few_counts(summary)):
        return Choice("categorical", "a few different numbers")
    if summary.whole and _codes(summary):
        return Choice("categorical", "numbers that are codes, not counts")
    # Counts vary at least as much as a Poisson; heights and years vary far less.
    if not (
        (summary.whole or rounded) and summary.histogram[0][0] >= 0 and summary.dispersion > 0.8
    ):
        return Choice("gaussian", "measurements")
    return count_family(summary)


def count_family(summary: ColumnSummary) -> Choice:
    # Clusters alone can spread Poisson counts. The negative binomial is right either way.
    if summary.dispersion > 1.5:
        return Choice("negative_binomial", "counts that vary more than a Poisson's")
    return Choice("poisson", "counts")


def stated_levels(summary: ColumnSummary) -> str | None:
    """What shows beyond doubt that the column's values are levels, if anything does."""
    declared = summary.declared
    if not summary.mostly_numbers:
        return "answers in words"
    if declared.order or (declared.is_category and summary.n_levels <= MAX_LEVELS):
        return "stored as categories"
    if declared.labels and summary.share(np.isin(summary.keys, list(declared.labels))) > 0.9:
        return "labelled codes"
    return None


def _few_counts(summary: ColumnSummary) -> bool:
    """Whether a few numbers are counts, as 0, 1, 3 and 47 are: they thin out, on no grid."""
    numbers = summary.histogram[0]
    if summary.is_word.any() or len(numbers) < 3 or numbers[0] not in (0, 1) or numbers[-1] <= 10:
        return False
    thin_out = np.median(numbers) <= numbers[-1] / 3 or summary.n_filled < 4 * len(numbers)
    on_a_grid = len(set(np.diff(numbers))) == 1 or not (numbers % 5).any()
    # One value past 1 to 5 is more likely "other", or a slip of the finger.
    after_a_scale = numbers[0] == 1 and numbers[-2] == len(numbers) - 1 > 2
    return bool(thin_out and not (on_a_grid or after_a_scale or holds_codes(summary)))


def _codes(summary: ColumnSummary) -> bool:
    """Whether many whole numbers stand for groups, such as 50 states."""
    numbers, counts = summary.histogram
    low, high, n_rows = numbers[0], numbers[-1], counts.sum()
    if low < 0 or summary.n_levels > MAX_LEVELS:
        return False
    if holds_codes(summary):
        return True
    # Codes are handed out from 1, or now and then from 0, and nearly all of them are used.
    size = high - low + 1
    enough_rows = n_rows >= (size if low == 1 and size <= 60 else 5 * size)
    if low > 1 or (low == 0 and size > 60) or not enough_rows:
        return False
    expected = size * -np.expm1(-n_rows / size)  # different codes, were all as likely
    if len(numbers) < 0.75 * expected or AMOUNT.search(words_of(summary.name)):
        return False
    # Counts thin out towards the largest, and neighbours are about as common as each other.
    fifths = np.bincount(((numbers - low) * 5 // size).astype(int), counts, 5) / n_rows
    even = (
        fifths.min() >= 0.08 and counts[numbers > high - max(2, size / 10)].sum() >= 0.05 * n_rows
    )
    jumps = np.abs(np.diff(np.sqrt(counts), 2)) / np.sqrt(1.5 + 0.02 * counts[1:-1])  # in SDs
    ragged = low == 1 and np.median(jumps) > 1.5 and fifths[-1] > 0.02
    return bool(even or ragged)
