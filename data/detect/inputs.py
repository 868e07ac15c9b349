"""The columns that stand beside the items: covariates, the group, outcomes and the design."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mixzoo.data.covariates import Covariates, Term, are_complete
from mixzoo.data.design import (
    STRATUM,
    WEIGHT,
    merged_units,
    read_design,
    rows_by_unit,
    units_by_stratum,
)
from mixzoo.data.detect.families import MAX_SCALE_LEVELS, Choice, stated_levels
from mixzoo.data.detect.plan import Entry
from mixzoo.data.detect.roles import AMOUNT, holds_codes, holds_dates, words_of
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.encoding import read_values
from mixzoo.data.errors import InputError, Note, counted, listing
from mixzoo.data.options import DataOptions
from mixzoo.data.sequences.timeline import Timeline
from mixzoo.data.sheet import Frequency, Sheet, Sheets
from mixzoo.data.spelling import NO_ANSWER, fits
from mixzoo.data.table import Column

MAX_REGRESSORS = 200
_NOMINAL = re.compile(r"\b(race|ethnic\w*|marital|marstat|sex|gender|employment|tenure|arm|mode)\b")


def family_of_input(summary: ColumnSummary, is_outcome: bool, notes: list[Note]) -> Choice:
    """Numbers are amounts, unless something says that they are codes."""
    words = words_of(summary.name)
    if holds_dates(summary):
        raise InputError(
            f"{summary.name!r} holds dates or times; turn them into numbers, such as years, or "
            "list its levels in data.levels"
        )
    if why := stated_levels(summary):
        return Choice("categorical", why)
    few = summary.whole and 2 < summary.n_levels <= MAX_SCALE_LEVELS
    if (summary.whole and holds_codes(summary)) or (few and _NOMINAL.search(words)):
        return Choice("categorical", "numbers that are codes")
    if is_outcome and summary.whole and summary.n_levels == 2:
        return Choice("categorical", "two answers")
    if few and not AMOUNT.search(words):
        way_out = "If they are codes, list them in data.levels."
        notes.append(Note("Read a few whole numbers as an amount", repr(summary.name), way_out))
    return Choice("gaussian", "amounts")


def with_answers_first(column: Column) -> Column:
    """So that "Don't know" is never the reference."""
    order = sorted(range(len(column.levels)), key=lambda own: fits(NO_ANSWER, column.levels[own]))
    levels, codes = (tuple(own[i] for i in order if own) for own in (column.levels, column.codes))
    return replace(column, levels=levels, codes=codes)


def covariates_of(
    terms: Sequence[Term], columns: Mapping[str, Column], group: str | None = None
) -> Covariates | None:
    if not terms:
        return None
    used = tuple(columns[name] for name in dict.fromkeys(name for term in terms for name in term))
    covariates, n_regressors = Covariates(used, tuple(terms), group), 0
    for term in terms:
        firsts = zip(term, covariates.first_levels(term), strict=True)
        n_regressors += math.prod(max(1, len(columns[name].levels) - own) for name, own in firsts)
        if n_regressors > MAX_REGRESSORS:
            raise InputError(
                f"with {':'.join(term)!r} the covariates have {n_regressors:,} coefficients for "
                f"each cluster, past the limit of {MAX_REGRESSORS}; leave it out, or merge levels"
            )
    return covariates


@dataclass
class _RowsLeft:
    """What the covariates and the design leave of one sheet."""

    n_left: float = 0.0
    n_incomplete: float = 0.0
    n_weightless: float = 0.0
    lacking: list[str] = field(default_factory=list)  # the covariates
    units: Any = None
    strata: dict[float, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)


def _rows_left(covariates: Covariates | None, sheet: Sheet, given: Frequency) -> _RowsLeft:
    found, frequency = _RowsLeft(), np.ones(len(sheet)) if given is None else given
    if sheet.options.has_design:
        design = read_design(sheet)
        found.units, found.notes = rows_by_unit(design, frequency), list(_respelt(sheet))
        found.strata = _names_of_strata(sheet, design[:, STRATUM])
        found.n_weightless = frequency[design[:, WEIGHT] == 0].sum()
        frequency = frequency * (design[:, WEIGHT] > 0)
    if covariates is not None:
        values = read_values(covariates.columns, sheet, frequency)
        if not (complete := are_complete(values)).all():
            found.n_incomplete = frequency[~complete].sum()
            gaps = zip(covariates.columns, frequency @ np.isnan(values), strict=True)
            found.lacking = [column.name for column, n_missing in gaps if n_missing]
            frequency = frequency * complete
    found.n_left = frequency.sum()
    return found


def notes_on_rows(sheets: Sheets, covariates: Covariates | None) -> list[Note]:
    """Which rows the fit leaves out, and what the design lacks."""
    parts = list(sheets.each(partial(_rows_left, covariates)))
    n_incomplete = sum(own.n_incomplete for own in parts)
    n_weightless = sum(own.n_weightless for own in parts)
    lacking = dict.fromkeys(name for own in parts for name in own.lacking)
    strata = {code: name for own in parts for code, name in own.strata.items()}
    notes = [note for own in parts for note in own.notes]
    if not any(own.n_left for own in parts):
        cause = f"lacks {listing(lacking)}" if n_incomplete else "has a weight of 0"
        raise InputError(f"no row is left to fit, because each {cause}")
    left_out = "Left out of the fit, but still assigned"
    if n_weightless:
        notes.append(Note(left_out, f"{counted(n_weightless, 'row')} with no weight"))
    if n_incomplete:
        notes.append(Note(left_out, f"{counted(n_incomplete, 'row')} without {listing(lacking)}"))
    if strata:
        n_units = units_by_stratum(merged_units([own.units for own in parts]))
        what = "A stratum with one unit is compared with the whole sample, which widens intervals"
        way_out = "Merge it with a similar stratum, or check that data.psu is right."
        notes += [Note(what, repr(strata[own]), way_out) for own in n_units.index[n_units == 1]]
    return notes


def notes_on_sequences(
    timeline: Timeline, options: DataOptions, entries: Iterable[Entry]
) -> list[Note]:
    if options.group or options.outcomes or options.three_step_covariates:
        raise InputError(
            "sequences take no group, outcomes or three_step_covariates; name the group among "
            "the covariates"
        )
    what = "Where a covariate is missing, the person's last value of it is used, or else the next"
    way_out = "A person with no value is left out of the fit, but still assigned."
    gaps = (own.name for own in entries if own.role == "covariate" and own.n_missing)
    return [*timeline.notes, *(Note(what, repr(name), way_out) for name in gaps)]


def _respelt(sheet: Sheet) -> Iterator[Note]:
    for name in filter(None, (sheet.options.strata, sheet.options.psu)):
        cells, first = sheet.without_codes(name).cells(name), dict[str, str]()
        for key, text in () if cells.numeric else zip(cells.keys, cells.spellings, strict=True):
            if first.setdefault(key, text) != text:
                yield Note("Read as one name", f"{first[key]!r} and {text!r} in {name!r}")


def _names_of_strata(sheet: Sheet, strata: np.ndarray) -> dict[float, str]:
    if (name := sheet.options.strata) is None:
        return {}
    known, first = np.unique(strata, return_index=True)
    cells = sheet.without_codes(name).cells(name)
    return {own: cells.spellings[code] for own, code in zip(known, cells.codes[first], strict=True)}
