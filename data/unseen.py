"""Answers in new data that the model never saw. A few count as missing; too many are an error."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.blocks import has_gaps, is_missing
from mixzoo.data.errors import InputError, Note, counted, listing
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Column, Table

_ANSWERS = "Counted as missing the answers that the model never saw"
_OPTIONS = "Passed over the options that the model never saw"
_ENOUGH_CELLS = 10  # to judge a column by


@dataclass
class _Tally:
    what: str
    first_row: str
    error: InputError
    answers: Counter[str] = field(default_factory=Counter)
    n_lost: int = 0  # cells of which the model knows nothing


class Unseen:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._tallies: dict[str, _Tally] = {}
        self._n_missing = Counter[str]()
        self._n_rows = 0

    def add(self, sheet: Sheet, column: Column, rows: NDArray[np.bool_], problem: str) -> None:
        """Count the marked rows [N] of a column."""
        self._tally(sheet, column.name, rows, _ANSWERS, problem).n_lost += int(rows.sum())

    def add_options(
        self, sheet: Sheet, column: Column, new: NDArray[np.bool_], alone: NDArray[np.bool_]
    ) -> None:
        """Count the values [U] of a multi-select that list a ``new`` option, or those ``alone``."""
        cells = sheet.cells(column.origin)
        if (rows := cells.per_row(new, False)).any():
            problem = "lists none of this column's options; correct it or add it to data.missing"
            tally = self._tally(sheet, column.origin, rows, _OPTIONS, problem)
            tally.n_lost += int(cells.counts()[alone].sum())

    def _tally(
        self, sheet: Sheet, name: str, rows: NDArray[np.bool_], what: str, problem: str
    ) -> _Tally:
        first, cells = int(rows.argmax()), sheet.cells(name)
        error = sheet.error(first, name, problem)
        tally = self._tallies.setdefault(name, _Tally(what, sheet.row_address(first), error))
        codes, counts = np.unique(cells.codes[rows], return_counts=True)
        for value, count in zip(cells.values[codes], counts.tolist(), strict=True):
            text = spelling.spell(value)[:40]
            tally.answers[text if len(tally.answers) < 1000 else "…"] += count
        return tally

    def add_table(self, table: Table) -> None:
        """Count what was read of a sheet, against which the unseen answers are weighed."""
        self._n_rows += len(table)
        for group, block in zip(self.schema.groups, table.blocks, strict=True):
            if has_gaps(block):
                counts = is_missing(block).sum(axis=0).tolist()
                self._n_missing.update({c.name: n for c, n in zip(group, counts, strict=True)})

    def check(self) -> list[Note]:
        """Refuse data that plainly doesn't match the model; else say what was not known."""
        lost = {name: tally.n_lost for name, tally in self._tallies.items()}
        known = {
            name: self._n_rows
            - (lost.get(name, 0) if column.multi_select else self._n_missing[name])
            for name, (column, *_) in self.schema.origins.items()
        }
        mostly_lost = sum(lost.values()) > max(sum(known.values()), 2)
        for name, tally in self._tallies.items():
            recoded = lost[name] >= max(_ENOUGH_CELLS, 4 * known[name])
            if mostly_lost or (recoded and not self._is_next_answer(name)):
                whose = "its" if mostly_lost else "that column's"
                raise InputError(
                    f"the data doesn't match the model, which never saw most of {whose} answers: "
                    f"{tally.error}"
                )
        return self.notes()

    def notes(self) -> list[Note]:
        return [
            Note(
                tally.what,
                f"{counted(tally.answers.total(), 'cell')} of {name!r} "
                f"({listing((text for text, _ in tally.answers.most_common()), 3)}; "
                f"first in {tally.first_row})",
            )
            for name, tally in self._tallies.items()
        ]

    def _is_next_answer(self, name: str) -> bool:
        """Whether a column holds one new answer of its usual sort, such as next month's name."""
        (answer, *others), levels = self._tallies[name].answers, self.schema.origins[name][0].levels
        if (
            others
            or not levels
            or spelling.is_number(answer) != all(map(spelling.is_number, levels))
        ):
            return False
        place = spelling.level_order(spelling.level_key(answer))[0]
        return (
            place <= max(spelling.level_order(spelling.level_key(level))[0] for level in levels) + 1
        )
