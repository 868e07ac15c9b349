"""What one column holds, tallied over every sheet: the evidence for all that is guessed of it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.sheet import NOTHING_DECLARED, Declared, Frequency, Sheet

MAX_LEVELS = 1000
_KEPT = 1200  # distinct numbers, and as many words; more than a column may have as levels
_KEPT_EXACTLY = 30  # of the least, the greatest and the commonest values


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """A column's distinct answers. Of very many, a sample stands for the rest."""

    name: str
    declared: Declared = NOTHING_DECLARED
    values: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))  # [U]
    numbers: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  # [U], NaN for words
    counts: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  # [U]
    missing_words: Counter[str] = field(
        default_factory=Counter
    )  # those that are spelt out, such as NA
    codes: dict[str, int] = field(default_factory=dict)  # those that were taken as missing
    n_coded: int = 0  # missing but not blank: the declared codes, and guessed numbers
    valid: frozenset[str] = frozenset()  # the keys of values that the user vouched for
    n_rows: int = 0
    n_distinct: int = 0  # summed over sheets, so it equals ``n_filled`` if no sheet repeats a value
    complete: bool = True  # False once values were thinned to a sample
    rising: bool = True

    @classmethod
    def of(cls, name: str, sheet: Sheet, frequency: Frequency) -> "ColumnSummary":
        cells = sheet.cells(name)
        occurrences = cells.occurrences(frequency)
        spelt_out = np.flatnonzero(cells.is_missing & (occurrences > 0))
        missing_words = Counter[str]()
        for place, text in zip(spelt_out, _spelt(cells.values_at(spelt_out)), strict=True):
            missing_words[text] += int(occurrences[place])
        seen = np.flatnonzero((occurrences > 0) & ~cells.is_missing)
        kept, counts = _thinned(cells.numbers[seen], occurrences[seen])
        all_differ = len(seen) == len(cells.codes)
        return cls(
            name,
            sheet.declared(name),
            values=cells.values_at(seen[kept]),
            numbers=cells.numbers[seen[kept]],
            counts=counts,
            missing_words=missing_words,
            n_coded=int(occurrences[cells.declared_missing].sum()),
            valid=frozenset(map(spelling.level_key, _spelt(cells.values_at(cells.valid)))),
            n_rows=int(len(cells.codes) if frequency is None else frequency.sum()),
            n_distinct=len(seen),
            complete=len(kept) == len(seen),
            rising=all_differ and bool((np.diff(cells.per_row(cells.numbers, np.nan)) > 0).all()),
        )

    def joined(self, later: "ColumnSummary") -> "ColumnSummary":
        """With the summary of a further sheet."""
        codes, values = pd.factorize(np.append(self.values, later.values))
        numbers = np.empty(len(values))
        numbers[codes] = np.append(self.numbers, later.numbers)
        totals = np.bincount(codes, np.append(self.counts, later.counts)).astype(np.float64)
        kept, counts = _thinned(numbers, totals)
        return replace(
            self,
            declared=replace(
                self.declared, labels={**later.declared.labels, **self.declared.labels}
            ),
            values=values[kept],
            numbers=numbers[kept],
            counts=counts,
            missing_words=self.missing_words + later.missing_words,
            n_coded=self.n_coded + later.n_coded,
            valid=self.valid | later.valid,
            n_rows=self.n_rows + later.n_rows,
            n_distinct=self.n_distinct + later.n_distinct,
            complete=self.complete and later.complete and len(kept) == len(values),
            rising=self.rising and later.rising,
        )

    def with_codes(self, marked: NDArray[np.bool_]) -> "ColumnSummary":
        """The summary in which the marked values [U] are missing codes."""
        if not marked.any():
            return self
        codes = Counter[str]()
        for text, count in zip(_spelt(self.values[marked]), self.counts[marked], strict=True):
            codes[text] += round(count)
        n_coded = self.n_coded + round(self.counts[marked & ~self.is_word].sum())
        return replace(self.without(marked), codes=dict(codes), n_coded=n_coded)

    def without(self, dropped: NDArray[np.bool_]) -> "ColumnSummary":
        """The summary without the marked values [U]."""
        if not dropped.any():
            return self
        return replace(
            self,
            values=self.values[~dropped],
            numbers=self.numbers[~dropped],
            counts=self.counts[~dropped],
            n_distinct=self.n_distinct - int(dropped.sum()),
        )

    @cached_property
    def texts(self) -> list[str]:
        return _spelt(self.values)

    @cached_property
    def keys(self) -> list[str]:
        return list(map(spelling.level_key, self.texts))

    @cached_property
    def is_word(self) -> NDArray[np.bool_]:
        return np.isnan(self.numbers)

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        """Which values [U] fit the pattern. What is stored as a number fits none."""
        found = np.zeros(len(self.values), dtype=bool)
        for place, text in self._written:
            found[place] = spelling.fits(pattern, text)
        return found

    @cached_property
    def _written(self) -> list[tuple[int, str]]:
        places = [i for i, value in enumerate(self.values) if not isinstance(value, int | float)]
        return list(zip(places, _spelt(self.values[places]), strict=True))

    def share(self, marked: NDArray[np.bool_]) -> float:
        """The share of the filled cells that hold the marked values [U]."""
        return float(self.counts[marked].sum()) / max(self.n_filled, 1)

    @cached_property
    def n_filled(self) -> int:
        return round(float(self.counts.sum()))

    @property
    def n_missing(self) -> int:
        return self.n_rows - self.n_filled

    @cached_property
    def n_levels(self) -> int:
        """How many different answers there are; a rough number past MAX_LEVELS."""
        if not self.complete:
            return max(self.n_distinct, MAX_LEVELS + 1)
        words = set(map(spelling.level_key, _spelt(self.values[self.is_word])))
        return len(self.histogram[0]) + len(words)

    @cached_property
    def answers(self) -> dict[str, list[str]]:
        """The spellings of each answer, commonest first, with the answers in natural order."""
        spellings = Counter[str]()
        for text, count in zip(self.texts, self.counts.tolist(), strict=True):
            spellings[text] += count
        answers: dict[str, list[str]] = {}
        for text in sorted(spellings, key=lambda text: (-spellings[text], text)):
            answers.setdefault(spelling.level_key(text), []).append(text)
        return {key: answers[key] for key in sorted(answers, key=spelling.level_order)}

    @cached_property
    def histogram(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The distinct numbers in rising order, and how many rows hold each."""
        numbers = self.numbers[~self.is_word].clip(-1e100, 1e100)
        numbers, codes = np.unique(numbers, return_inverse=True)
        return numbers, np.bincount(codes, self.counts[~self.is_word]).astype(np.float64)

    @property
    def mostly_numbers(self) -> bool:
        return self.share(~self.is_word) > 0.5

    @cached_property
    def whole(self) -> bool:
        return not (self.histogram[0] % 1).any()

    @cached_property
    def mean(self) -> float:
        numbers, counts = self.histogram
        return float(numbers @ counts / max(counts.sum(), 1))

    @property
    def dispersion(self) -> float:
        """Variance over mean."""
        numbers, counts = self.histogram
        variance = float((numbers - self.mean) ** 2 @ counts / max(counts.sum(), 1))
        return variance / self.mean if self.mean else 1.0


def _spelt(values: Iterable[Any]) -> list[str]:
    return list(map(spelling.spell, values))


def _thinned(
    numbers: NDArray[np.float64], counts: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The places of the values to keep, and counts for them that add up as before."""
    if len(numbers) <= _KEPT:
        return np.arange(len(numbers)), counts
    kept, weights = [], []
    for own in (np.flatnonzero(np.isnan(numbers)), np.flatnonzero(~np.isnan(numbers))):
        exact = np.full(len(own), len(own) <= _KEPT)
        if len(own) > _KEPT:
            # Missing codes stand at the ends or are common, and one fraction says "not whole".
            for rank in (numbers[own], -numbers[own], -counts[own]):
                exact[np.argpartition(rank, _KEPT_EXACTLY)[:_KEPT_EXACTLY]] = True
            exact[(np.floor(numbers[own]) < numbers[own]).argmax()] = True
        rest = own[~exact]
        sample = rest[np.linspace(0, len(rest) - 1, min(len(rest), _KEPT), dtype=np.intp)]
        kept += [own[exact], sample]
        scale = counts[rest].sum() / counts[sample].sum() if len(rest) else 0.0
        weights += [counts[own[exact]], counts[sample] * scale]
    return np.concatenate(kept), np.concatenate(weights)
