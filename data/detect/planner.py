"""Go through the sheets, and give each column its role."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mixzoo.data.blocks import column_ranges, has_gaps
from mixzoo.data.cells import is_numeric
from mixzoo.data.detect import items, roles, ticks
from mixzoo.data.detect.families import Choice
from mixzoo.data.detect.inputs import family_of_input, with_answers_first
from mixzoo.data.detect.missing import may_end_in_a_code, missing_values, only_far
from mixzoo.data.detect.plan import Entry
from mixzoo.data.detect.requests import Requests
from mixzoo.data.detect.summary import ColumnSummary
from mixzoo.data.errors import InputError, Note
from mixzoo.data.options import DataOptions
from mixzoo.data.sheet import Frequency, Sheet, Sheets
from mixzoo.data.table import AMOUNTS, Column

_TO_MODEL = "To model one, list it in data.columns."
_OF_PERSON = f"To use it, name it in data.id or data.covariates. {_TO_MODEL}"
_TO_APPLY_DESIGN = "To allow for it, set data.strata or data.psu."
_TO_WEIGH = (
    "To apply it, set data.weight or, if it counts rows, data.frequency. "
    "To model it, list it in data.columns."
)


class Planner:
    """``first`` is the first of the ``sheets``."""

    def __init__(self, sheets: Sheets, first: Sheet, options: DataOptions, asked: Requests) -> None:
        self.sheets, self.first, self.options = sheets, first, options
        self.asked = asked
        self.notes: list[Note] = []
        self.n_rows = 0

    def entries(self, count_all: bool) -> dict[str, Entry]:
        """One for each column of the input. ``count_all`` counts what is missing in each."""
        entries = self._settled_by_name()
        skipped = [name for name in entries if count_all and name not in self.asked.inputs]
        entries |= self.inputs()
        rest = [name for name in self.asked.candidates if name not in entries]
        entries |= self._zeros_and_ones(rest) or self._plain_amounts(self._named_amounts(rest))
        rest = [name for name in rest if name not in entries]
        summaries = self._summaries(rest, also=skipped)
        entries |= self._settled_by_values([summaries[name] for name in rest])
        self.n_rows = self.n_rows or sum(self.sheets.each(_n_rows))
        for name in skipped:
            entries[name] = replace(entries[name], n_missing=summaries[name].n_missing)
        for name in self.first.declarations.keys() & entries.keys():
            entries[name] = replace(entries[name], question=self.first.declared(name).question)
        return {name: entries[name] for name in self.first.names}

    def inputs(self) -> dict[str, Entry]:
        """One for each covariate, outcome and exposure, and for the group."""
        asked, first = self.asked, self.first
        plain = [name for name in asked.inputs if self._has_fractions(name)]
        entries = self._plain_amounts(dict.fromkeys(plain, "gaussian"))
        entries = {name: replace(entry, why="amounts") for name, entry in entries.items()}
        rest = [name for name in asked.inputs if name not in entries]
        for name, summary in self._summaries(rest, also=[]).items():
            summary = self._with_codes(summary)
            if not summary.n_filled:
                raise InputError(f"the {asked.inputs[name]} {name!r} is empty; leave it out")
            choice = self._asked_of_input(name)
            choice = choice or family_of_input(summary, name in asked.outcomes, self.notes)
            maker = items.ItemMaker(summary, choice.family, asked.kinds, self.notes)
            entry = maker.item(asked.levels.get(name), rounded=False)
            columns = (
                entry.columns if name in asked.levels else (with_answers_first(*entry.columns),)
            )
            entries[name] = replace(entry, why=choice.why, columns=columns)
        return {
            name: replace(own, role=asked.inputs[name], columns=(), read_as=own.columns[0])
            for name in first.names
            if (own := entries.get(name))
        }

    def _asked_of_input(self, name: str) -> Choice | None:
        asked = self.asked
        if name in asked.exposures.columns:
            return Choice("gaussian", "amounts")
        if name == asked.group or name in asked.levels:
            return Choice("categorical", "data.group" if name == asked.group else "data.levels")
        if name in asked.singled_out and (kind := asked.kind(name)):
            has_levels = kind in ("binary", "choice")
            return Choice("categorical" if has_levels else "gaussian", items.NAMED_FAMILY)
        return None

    def _has_fractions(self, name: str) -> bool:
        """Whether its first rows show that a column holds amounts."""
        head = self.first.frame[name].iloc[:100]
        described = self._asked_of_input(name) or self.first.declared(name).labels
        return head.dtype.kind == "f" and not described and bool((head % 1 > 0).any())

    def _settled_by_name(self) -> dict[str, Entry]:
        asked, entries = self.asked, dict[str, Entry]()
        candidates = set(asked.candidates)
        reasons = roles.left_out_by_name(self.first) if candidates - asked.insisted else {}
        for name in self.first.names:
            if name in asked.reserved:
                entries[name] = Entry(name, asked.reserved[name], f"data.{asked.reserved[name]}")
            elif name not in candidates:
                entries[name] = Entry(name, "left out", "not in data.columns")
                if name in asked.singled_out:
                    self.notes.append(
                        Note("Left out, though it has a family", repr(name), _TO_MODEL)
                    )
            elif name in reasons and name not in asked.insisted:
                entries[name] = self._left_out(name, reasons[name])
        return entries

    def _left_out(self, name: str, reason: str, n_missing: int | None = None) -> Entry:
        ways_out = {roles.EMPTY: "", roles.WEIGHT: _TO_WEIGH, roles.DESIGN: _TO_APPLY_DESIGN}
        way_out = (ways_out | {roles.OF_PERSON: _OF_PERSON}).get(reason, _TO_MODEL)
        self.notes.append(Note(f"Left out as {reason}", repr(name), way_out))
        return Entry(name, "left out", reason, n_missing)

    def _each_sheet[T](self, work: Callable[[Sheet, Frequency], T]) -> Iterator[T]:
        """One pass, which also counts the rows."""

        def counted(sheet: Sheet, frequency: Frequency) -> tuple[T, int, list[Note]]:
            return work(sheet, frequency), _n_rows(sheet, frequency), self._extra_columns(sheet)

        self.n_rows = 0
        for found, n_rows, notes in self.sheets.each(counted):
            self.n_rows += n_rows
            self.notes += notes
            yield found

    def _extra_columns(self, sheet: Sheet) -> list[Note]:
        if self.options.columns is not None or sheet.names == self.first.names:
            return []
        what = f"Left out what is not in {self.first.source}"
        extra = (name for name in sheet.names if not self.first.has(name))
        return [Note(what, f"{name!r} of {sheet.source}") for name in extra]

    def _zeros_and_ones(self, names: list[str]) -> dict[str, Entry]:
        """Images and their like leave nothing to guess."""
        if (
            not names
            or self.options.described
            or self.asked.exposures.open_keys
            or any(own.labels for own in self.first.declarations.values())
            or not all(self.asked.kind(name) in (None, "binary") for name in names)
            or any(self._each_sheet(lambda sheet, _: sheet.zeros_and_ones(names) is None))
        ):
            return {}
        dtypes, entries = dict(self.first.frame.dtypes.items()), {}
        for name in names:
            levels = ("False", "True") if dtypes[name].kind == "b" else ("0", "1")
            family, question = self.asked.families.get(name), self.first.declared(name).question
            column = Column(name, family or "bernoulli", "binary", levels, question=question)
            entries[name] = Entry(name, "item", "two answers", 0, (column,))
        return entries

    def _named_amounts(self, names: list[str]) -> dict[str, str]:
        """The user's family for each of these columns that it makes an amount."""
        asked = self.asked
        return {
            name: asked.families[name]
            for name in filter(asked.families.__contains__, names)
            if name in asked.insisted and asked.kind(name) in AMOUNTS
        }

    def _plain_amounts(self, families: dict[str, str]) -> dict[str, Entry]:
        """Numbers of a known family need no summary, unless they end in a missing code."""
        asked, dtypes = self.asked, dict(self.first.frame.dtypes.items()) if families else {}
        names = [
            name
            for name in families
            if is_numeric(dtypes[name]) and not self.first.missing_numbers(name)
        ]
        (low, high), n_missing = np.full((2, len(names)), np.nan), np.zeros(len(names))
        for own in self._each_sheet(partial(_extremes, names)) if names else ():
            if own is None:
                return {}
            low, high, n_missing = np.fmin(low, own[0]), np.fmax(high, own[1]), n_missing + own[2]
        entries = {}
        for name, *span, n_absent in zip(
            names, low.tolist(), high.tolist(), n_missing, strict=True
        ):
            family = families[name]
            if not may_end_in_a_code(span[0], span[1], asked.kinds[family] == "count"):
                question = self.first.declared(name).question
                column = Column(
                    name, family, asked.kinds[family], span=(span[0], span[1]), question=question
                )
                entries[name] = Entry(name, "item", items.NAMED_FAMILY, int(n_absent), (column,))
        return entries

    def _summaries(self, names: list[str], also: list[str]) -> dict[str, ColumnSummary]:
        """Every sheet must have the columns ``names``. Those in ``also`` it may lack."""

        def summarised(sheet: Sheet, frequency: Frequency) -> list[ColumnSummary]:
            present = [*names, *filter(sheet.has, also)]
            sheet.read_ahead(present)
            return [ColumnSummary.of(name, sheet, frequency) for name in present]

        summaries: dict[str, ColumnSummary] = {}
        for own in chain.from_iterable(self._each_sheet(summarised)) if names or also else ():
            summaries[own.name] = summaries[own.name].joined(own) if own.name in summaries else own
        return summaries

    def _settled_by_values(self, summaries: Sequence[ColumnSummary]) -> dict[str, Entry]:
        asked = self.asked
        if asked.exposures.open_keys:
            unnamed = (self._with_codes(own) for own in summaries if own.name not in asked.families)
            asked.exposures.settle_by_values(filter(self._is_kept, unnamed))
        summaries = list(map(self._with_codes, summaries))
        boxes = asked.boxes
        if self.options.tick_boxes is None and self.first.named:
            boxes = set(filter(asked.allows_ticks, ticks.tick_boxes(summaries)))
        return {own.name: self._entry(own, is_box=own.name in boxes) for own in summaries}

    def _with_codes(self, summary: ColumnSummary) -> ColumnSummary:
        """With the missing codes that it seems to have, unless the user gave its own."""
        name, asked = summary.name, self.asked
        if name in asked.with_own_codes:
            return summary
        kind = None if name in asked.inputs else asked.kind(name)
        marks = missing_values(summary, kind == "count")
        if kind == "positive" or name in asked.exposures or name in asked.exposures.columns:
            marks = only_far(summary, marks)
        return summary.with_codes(marks)

    def _is_kept(self, summary: ColumnSummary) -> bool:
        if summary.name in self.asked.insisted or not summary.n_filled:
            return bool(summary.n_filled)
        return not roles.left_out_by_values(summary, self.first.names, False)

    def _entry(self, summary: ColumnSummary, is_box: bool) -> Entry:
        name, asked = summary.name, self.asked
        maker = items.ItemMaker(summary, asked.families.get(name), asked.kinds, self.notes)
        if is_box:
            return maker.tick_box(guessed=name not in asked.boxes)
        if not summary.n_filled:
            return self._left_out(name, roles.EMPTY, summary.n_rows)
        if name in asked.separators:
            return maker.multi_select(asked.separators[name], guessed=False)
        may_list = (
            self.options.multi_select is None and self.first.named and asked.allows_ticks(name)
        )
        if may_list and (separator := ticks.list_separator(summary)):
            return maker.multi_select(separator, guessed=True)
        if name not in asked.insisted:
            if self.options.frequency is None and roles.counts_rows(summary):
                raise InputError(
                    f"column {name!r} looks like the number of times that each row occurred; if "
                    "so, set data.frequency to it, and if not, list the items in data.columns"
                )
            as_levels = asked.kind(name) in ("binary", "choice")
            if reason := roles.left_out_by_values(summary, self.first.names, as_levels):
                return self._left_out(name, reason, summary.n_missing)
        rounded = self.options.rounding is not None
        return maker.item(asked.levels.get(name), rounded, asked.exposures.family)


def _n_rows(sheet: Sheet, frequency: Frequency) -> int:
    return int(len(sheet) if frequency is None else frequency.sum())


def _extremes(names: list[str], sheet: Sheet, frequency: Frequency) -> tuple[Any, ...] | None:
    """Each column's least and greatest value and its missing cells, if all hold only numbers."""
    if (matrix := sheet.matrix(names)) is None:
        return None
    if matrix.dtype.kind != "f" or not has_gaps(matrix):
        return *column_ranges(matrix), 0
    missing = np.isnan(matrix)
    return *column_ranges(matrix), missing.sum(0) if frequency is None else frequency @ missing
