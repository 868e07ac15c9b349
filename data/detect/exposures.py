"""Which counts ``data.exposure`` and ``data.trials`` are meant for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mixzoo.data.detect.families import Choice, choose_family, count_family, stated_levels
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.errors import InputError, Note, counted
from mixzoo.data.exposures import read_exposure
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Sheet, Weighted
from mixzoo.data.table import Column, Exposure

BINOMIAL = "binomial"
Given = str | int  # a column, or the number of trials in every row


class _Key:
    """One of the two keys: a value for all the columns that it suits, or one for each of some."""

    def __init__(self, given: Given | Mapping[str, Given] | None, first: Sheet) -> None:
        def found(own: Given) -> Given:
            return first.find(own) if isinstance(own, str) else own

        by_column = given if isinstance(given, Mapping) else {}
        self.of = {first.find(name): found(own) for name, own in by_column.items()}
        self.of_all = None if given is None or isinstance(given, Mapping) else found(given)

    @property
    def columns(self) -> list[str]:
        return [own for own in (self.of_all, *self.of.values()) if isinstance(own, str)]


class ExposureRequests:
    def __init__(self, first: Sheet, options: DataOptions) -> None:
        self.exposure, self.trials = _Key(options.exposure, first), _Key(options.trials, first)
        for name in self.exposure.of.keys() & self.trials.of.keys():
            raise InputError(f"{name!r} can't have both an exposure and trials")
        self.counts = {*self.exposure.of, *self.trials.of}
        self.columns = {*self.exposure.columns, *self.trials.columns}

    def family(self, summary: ColumnSummary, rounded: bool) -> Choice:
        """For a column whose family the user left open. The keys may say that it holds counts."""
        guess = choose_family(summary, rounded)
        if summary.name in self.exposure.of:
            return count_family(summary)
        if stated_levels(summary) or not summary.whole or summary.n_levels <= 2:
            return guess
        least = summary.histogram[0][0]
        if self.exposure.of_all:  # a few numbers from 0 would otherwise be read as answers
            return count_family(summary) if guess.family == "categorical" and least == 0 else guess
        return Choice(BINOMIAL, "data.trials") if self.trials.of_all and least >= 0 else guess

    def attached(
        self,
        columns: Sequence[Column],
        read: Mapping[str, Column],
        sheets: Iterable[Weighted],
        notes: list[Note],
    ) -> tuple[Column, ...]:
        """The ``columns`` with their exposures, which are among those that were ``read``."""

        @cache
        def exposure(given: Given, is_trials: bool) -> Exposure:
            if isinstance(given, int):
                return Exposure(None, given, is_trials)
            return _measured(Exposure(read[given], 1.0, is_trials), sheets, notes)

        found = tuple(
            replace(column, exposure=exposure(*own)) if (own := self._of(column)) else column
            for column in columns
        )
        for name in sorted(self.counts - {column.name for column in columns}):
            raise InputError(f"{name!r} has an exposure or trials, but is not among the items")
        used = {column.exposure.is_trials for column in found if column.exposure}
        if self.exposure.of_all and False not in used:
            raise InputError(
                "data.exposure is for counts, and no column is read as one; name their family, "
                "or write {count column: its exposure}"
            )
        if self.trials.of_all and True not in used:
            raise InputError("data.trials is for columns of the binomial family; name that family")
        return found

    def _of(self, column: Column) -> tuple[Given, bool] | None:
        """What the user gave for a column, and whether that is its trials."""
        name, is_binomial = column.name, column.family == BINOMIAL
        if name in self.counts and column.kind != "count":
            raise InputError(
                f"{name!r} has an exposure or trials, so it needs a family of counts, "
                f"and not {column.family}"
            )
        if is_binomial or name in self.trials.of:
            if (trials := self.trials.of.get(name, self.trials.of_all)) is None:
                raise InputError(
                    f"the binomial column {name!r} needs its trials; set data.trials to their "
                    "number, or to the column that holds it"
                )
            if name in self.exposure.of or not is_binomial:
                raise InputError(
                    f"{name!r} is {column.family}; a binomial takes data.trials, and the other "
                    "counts take data.exposure"
                )
            return trials, True
        exposure = self.exposure.of.get(name, self.exposure.of_all)
        return (exposure, False) if exposure and column.kind == "count" else None


def _measured(exposure: Exposure, sheets: Iterable[Weighted], notes: list[Note]) -> Exposure:
    """With its mean as the typical value."""
    assert exposure.column is not None
    name = exposure.column.name
    total = n_known = n_missing = 0.0
    for sheet, given in sheets:
        values = read_exposure(exposure, sheet, given)
        frequency = np.ones(len(sheet)) if given is None else given
        total += float(frequency @ np.nan_to_num(values))
        n_known += frequency[values > 0].sum()
        n_missing += frequency[np.isnan(values)].sum()
    if not n_known:
        raise InputError(f"no value of {name!r} is above 0, so nothing could have been counted")
    if n_missing:
        what = "Read a count as missing where its exposure or its trials are"
        notes.append(Note(what, f"{counted(n_missing, 'row')} without {name!r}"))
    mean = float(f"{total / n_known:.3g}")  # whose last digits would follow the order of the rows
    return replace(exposure, typical=round(mean) if exposure.is_trials else mean)
