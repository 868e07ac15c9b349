"""Which counts ``data.exposure`` and ``data.trials`` are meant for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mixzoo.data.detect.families import KINDS, Choice, choose_family, count_family, stated_levels
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.errors import InputError, Note, counted, listing
from mixzoo.data.exposures import read_exposure
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Frequency, Sheet, Sheets
from mixzoo.data.spelling import UNIT
from mixzoo.data.table import Column, Exposure

BINOMIAL, MULTINOMIAL = "binomial", "multinomial"
Given = str | int  # a column, or the number of trials in every row


class _Key:
    """One of the two keys: a value for each of some columns, or one for all that it suits."""

    def __init__(self, name: str, options: DataOptions, first: Sheet) -> None:
        def found(own: Given) -> Given:
            return first.find(own) if isinstance(own, str) else own

        self.name, given = name, getattr(options, name)
        by_column = given if isinstance(given, Mapping) else {}
        self.of = {first.find(count): found(own) for count, own in by_column.items()}
        self.of_all = None if given is None or isinstance(given, Mapping) else found(given)
        self.columns = [own for own in (self.of_all, *self.of.values()) if isinstance(own, str)]

    def give_to(self, names: Iterable[str]) -> None:
        if self.of_all is not None:
            self.of |= dict.fromkeys(names, self.of_all)

    @property
    def is_open(self) -> bool:
        return self.of_all is not None and not self.of

    def unclear(self, names: Sequence[str]) -> InputError:
        families = "the binomial family" if self.name == "trials" else "a family of counts"
        cause = f"could be meant for {listing(names)}" if names else "suits none of the items"
        example = f"{{{names[0] if names else 'count'}: {self.of_all}}}"
        return InputError(
            f"data.{self.name} {cause}; say which have it, as in {example}, or give them {families}"
        )


class ExposureRequests:
    """An age or a rating looks like a count, so a key is never spread by guess."""

    def __init__(self, first: Sheet, options: DataOptions) -> None:
        self.exposure, self.trials = (_Key(key, options, first) for key in ("exposure", "trials"))
        self.columns = {*self.exposure.columns, *self.trials.columns}
        self.singled_out = {*self.exposure.of, *self.trials.of}
        for name in self.exposure.of.keys() & self.trials.of.keys():
            raise InputError(f"{name!r} can't have both an exposure and trials")

    def __contains__(self, name: str) -> bool:
        return name in self.exposure.of or name in self.trials.of

    @property
    def open_keys(self) -> list[_Key]:
        return [key for key in (self.exposure, self.trials) if key.is_open]

    def settle_by_family(self, of_counts: Mapping[str, str]) -> None:
        """``of_counts`` are the families that the user named for items that hold counts."""
        rest = {name: family for name, family in of_counts.items() if name not in self}
        self.trials.give_to(name for name, family in rest.items() if family == BINOMIAL)
        self.exposure.give_to(
            name for name, family in rest.items() if family not in (BINOMIAL, MULTINOMIAL)
        )

    def settle_by_values(self, unnamed: Iterable[ColumnSummary]) -> None:
        """A key that is still open goes to the one item that could be a count."""
        names = [own.name for own in unnamed if own.name not in self and _may_be_counts(own)]
        for key in (keys := self.open_keys):
            if len(names) != 1 or len(keys) > 1:
                raise key.unclear(names)
            key.give_to(names)

    def family(self, summary: ColumnSummary, rounded: bool) -> Choice:
        """For a column whose family the user left open."""
        if summary.name in self.trials.of:
            return Choice(BINOMIAL, "successes")
        if summary.name in self.exposure.of:
            return count_family(summary)
        guess = choose_family(summary, rounded)
        if self.exposure.of_all is not None and KINDS[guess.family] == "count":
            raise self.exposure.unclear([*self.exposure.of, summary.name])
        return guess

    def attached(
        self,
        columns: Sequence[Column],
        read: Mapping[str, Column],
        sheets: Sheets,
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
        for name in sorted(self.singled_out - {column.name for column in columns}):
            raise InputError(f"{name!r} has an exposure or trials, but is not among the items")
        return found

    def _of(self, column: Column) -> tuple[Given, bool] | None:
        """What the user gave for a column, and whether that is its trials."""
        name, is_binomial = column.name, column.family == BINOMIAL
        if name not in self:
            if is_binomial:
                raise InputError(
                    f"the binomial column {name!r} needs its trials; set data.trials to their "
                    "number, or to the column that holds it"
                )
            return None
        if column.family == MULTINOMIAL:
            raise InputError(f"{name!r} is multinomial, and has its row's total for an exposure")
        if column.kind != "count" or is_binomial != (name in self.trials.of):
            raise InputError(
                f"{name!r} is {column.family}; data.trials is for the binomial family, and "
                "data.exposure for the other families of counts"
            )
        return (self.trials if is_binomial else self.exposure).of[name], is_binomial


def _may_be_counts(summary: ColumnSummary) -> bool:
    if not summary.n_filled or stated_levels(summary) or summary.matching(UNIT).any():
        return False
    return bool(summary.whole and summary.histogram[0][0] >= 0)


def _measured(exposure: Exposure, sheets: Sheets, notes: list[Note]) -> Exposure:
    """With its mean as the typical value."""
    assert exposure.column is not None
    name = exposure.column.name

    def sums(sheet: Sheet, given: Frequency) -> list[float]:
        values = read_exposure(exposure, sheet, given)
        frequency = np.ones(len(sheet)) if given is None else given
        return [frequency @ own for own in (np.nan_to_num(values), values > 0, np.isnan(values))]

    total, n_known, n_missing = map(sum, zip(*sheets.each(sums), strict=True))
    if not n_known:
        raise InputError(f"no value of {name!r} is above 0, so nothing could have been counted")
    if n_missing:
        what = "Read a count as missing where its exposure or its trials are missing"
        notes.append(Note(what, f"{counted(n_missing, 'row')} without {name!r}"))
    mean = float(f"{total / n_known:.3g}")  # whose last digits would follow the order of the rows
    return replace(exposure, typical=round(mean) if exposure.is_trials else mean)
