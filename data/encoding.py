"""From a sheet of raw cells to the arrays that a schema describes."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from mixzoo.data import spelling
from mixzoo.data.blocks import Block
from mixzoo.data.cells import Cells
from mixzoo.data.detect.missing import far_codes
from mixzoo.data.errors import InputError, listing
from mixzoo.data.schema import Schema
from mixzoo.data.sheet import Sheet
from mixzoo.data.table import Column, Table, code_type
from mixzoo.data.unseen import Unseen

MAX_NUMBER = 1e100  # squares must stay finite
MAX_COUNT = 1e10  # past this, float64 log-factorials are off by more than 1e-4
_MISSING, _UNKNOWN = -1, -2


class Encoder:
    """An answer that the schema lacks is an error or, with ``unseen``, missing and counted."""

    def __init__(
        self,
        schema: Schema,
        sheet: Sheet,
        frequency: NDArray[np.float64] | None = None,
        unseen: Unseen | None = None,
    ) -> None:
        self.schema, self.sheet, self.unseen = schema, sheet, unseen
        self.frequency = np.ones(len(sheet)) if frequency is None else frequency
        self._ticked: dict[str, list[set[str]]] = {}

    def table(self) -> Table:
        groups = self.schema.groups
        blocks = [self._codes(own) if own[0].levels else self._amounts(own) for own in groups]
        return Table(tuple(blocks), self.frequency)

    def _codes(self, group: list[Column]) -> Block:
        sheet, names = self.sheet, [column.origin for column in group]
        binary = all(column.levels in (("0", "1"), ("False", "True")) for column in group)
        if binary and (ready := sheet.zeros_and_ones(names)) is not None:
            return ready
        sheet.read_ahead(list(dict.fromkeys(names)))
        by_column = [self._column_codes(column) for column in group]
        codes = np.empty((len(sheet), len(group)), by_column[0].dtype)
        for start in range(0, len(sheet), 1 << 14):  # a run of rows at a time stays in cache
            rows = slice(start, start + (1 << 14))
            np.stack([own[rows] for own in by_column], axis=1, out=codes[rows])
        return codes

    def _column_codes(self, column: Column) -> Block:
        cells = self._cells(column.origin)
        if column.tick is not None:
            return cells.per_row(self._ticks(column, cells), 0)
        codes = np.array(self._levels(column, cells), code_type(len(column.levels)))
        codes[cells.is_missing | (cells.among(column.missing) & ~cells.valid)] = _MISSING
        if _UNKNOWN in codes:
            way_out = "correct it, or add it to data.missing or data.valid"
            if column.name in self.sheet.by_column(self.sheet.options.levels):
                way_out = "correct it, or add it to data.missing or data.levels"
            elif column.kind == "binary":
                way_out = "correct it, add it to data.missing, or fit the categorical family"
            problem = f"is not one of this column's levels ({listing(column.levels)}); {way_out}"
            self._reject(column, codes == _UNKNOWN, problem)
            codes[codes == _UNKNOWN] = _MISSING
        return cells.per_row(codes, _MISSING)

    def _levels(self, column: Column, cells: Cells) -> list[int]:
        """Each value's level [U], whether the model and the file hold labels or their codes."""
        named, coded = (
            {spelling.level_key(text): level for level, text in enumerate(texts)}
            for texts in (column.levels, column.codes)
        )
        no, *_, yes = 2 * list(named)
        if column.kind == "binary" and no in spelling.NO and yes in spelling.YES:
            named = dict.fromkeys(spelling.NO, 0) | dict.fromkeys(spelling.YES, 1)
        known, labels = named | coded, self.sheet.declared(column.name).labels
        # Two files may give one code to different answers, so there the label decides.
        if labels and (coded or named.keys() & map(spelling.level_key, labels.values())):
            by_label = {code: named.get(spelling.level_key(text)) for code, text in labels.items()}
            known |= {code: _UNKNOWN if own is None else own for code, own in by_label.items()}
        return [known.get(key, _UNKNOWN) for key in cells.keys]

    def _ticks(self, column: Column, cells: Cells) -> NDArray[np.int8]:
        """Whether each value [U] ticks the column's box. A blank is a no, and not missing."""
        missing = cells.declared_missing | (cells.among(column.missing) & ~cells.valid)
        blank = cells.is_missing | cells.matching(spelling.MARK)
        if column.multi_select is not None:
            wanted = _option_keys(str(column.tick), column.multi_select[1])
            ticks = np.array(
                [wanted <= own for own in self._options(column, cells, missing | blank)], bool
            )
            return np.where(missing, _MISSING, ticks & ~blank).astype(np.int8)
        # Qualtrics writes -99 in a box that was seen and not ticked.
        ticks = ~(blank | cells.among(list(spelling.UNTICKED)) | (cells.numbers < 0))
        odd = (
            ticks
            & ~missing
            & ~np.isin(cells.keys, [spelling.level_key(str(column.tick)), *spelling.TICKED])
        )
        if spelling.fold(column.name) in map(spelling.fold, self.sheet.options.tick_boxes or ()):
            odd &= np.isin(cells.numbers, far_codes((0, 1)))  # in the user's boxes, any text ticks
        self._reject(
            column,
            odd,
            f"is neither a blank nor {column.tick!r}; correct it or add it to data.missing",
        )
        return np.where(missing | odd, _MISSING, ticks).astype(np.int8)

    def _options(self, column: Column, cells: Cells, empty: NDArray[np.bool_]) -> list[set[str]]:
        """The options that each value [U] of a multi-select column lists."""
        assert column.multi_select is not None
        name, separator = column.multi_select
        if name not in self._ticked:
            self._ticked[name] = lists = [_option_keys(text, separator) for text in cells.spellings]
            if self.unseen is not None:
                columns = self.schema.origins[name]
                known = set().union(*(_option_keys(str(own.tick), separator) for own in columns))
                new = np.array([not own <= known for own in lists], dtype=bool) & ~empty
                alone = np.array([not own & known for own in lists], dtype=bool) & ~empty
                self.unseen.add_options(self.sheet, column, new, alone)
        return self._ticked[name]

    def _amounts(self, group: list[Column]) -> Block:
        sheet, names, scale = self.sheet, [column.name for column in group], self.schema.scale
        if (matrix := sheet.matrix(names)) is None:
            numbers = np.stack([self._parsed(column) for column in group], axis=1)
        else:
            numbers = np.array(matrix, dtype=np.float64, order="C")
        for column, own in zip(group, numbers.T, strict=True):
            if codes := sheet.missing_numbers(column.name, column.missing):
                own[np.isin(own, codes)] = np.nan
        low, high = _extremes(numbers)
        if self.unseen is not None and (low < 0 or high > 100):
            self._blank_new_codes(group, numbers)
            low, high = _extremes(numbers)
        if scale != 1:
            numbers *= scale
        counts = group[0].kind == "count"
        if scale * max(high, -low) > (limit := MAX_COUNT if counts else MAX_NUMBER):
            problem = f"is past the limit of {limit:g}; correct it or add it to data.missing"
            sheet.refuse(np.abs(numbers) > limit, names, problem)
        if any(column.kind == "positive" for column in group):
            self._blank_non_positive(group, numbers)
        if not counts:
            return numbers
        if low < 0:
            problem = "is a negative count; add it to data.missing or use the gaussian family"
            sheet.refuse(numbers < 0, names, problem)
        if scale == 1 and sheet.holds_integers(names):
            return numbers
        rounding = self.schema.rounding
        whole: Block = np.floor(numbers + 0.5 if rounding == "nearest" else numbers)
        if rounding is None:
            problem = "is not a whole count; set data.rounding to floor or nearest, or use gaussian"
            sheet.refuse(whole < numbers, names, problem)
        return whole

    def _parsed(self, column: Column) -> NDArray[np.float64]:
        cells = self._cells(column.name)
        words = np.isnan(cells.numbers) & ~cells.is_missing & ~cells.among(column.missing)
        self._reject(column, words, "is not a number; correct it or add it to data.missing")
        return numbers_of(self.sheet, column.name)

    def _blank_non_positive(self, group: list[Column], numbers: Block) -> None:
        """They stop a fit. In new data they are unseen, for BIC may have chosen the family."""
        family = next(column.family for column in group if column.kind == "positive")
        problem = (
            f"is not above 0, as the {family} family needs; add it to data.missing "
            "or use the gaussian family"
        )
        wrong = (numbers <= 0) & [column.kind == "positive" for column in group]
        if self.unseen is None:
            return self.sheet.refuse(wrong, [column.name for column in group], problem)
        for place in np.flatnonzero(wrong.any(axis=0)):
            self.unseen.add(self.sheet, group[place], wrong[:, place], problem)
        numbers[wrong] = np.nan

    def _blank_new_codes(self, group: list[Column], numbers: Block) -> None:
        """A 9999 that the training data never had is no amount either."""
        ends = zip(group, np.fmin.reduce(numbers), np.fmax.reduce(numbers), strict=True)
        for place, (column, low, high) in enumerate(ends):
            if column.span is None or column.span[0] <= low <= high <= column.span[1]:
                continue
            codes = far_codes(column.span)
            codes = codes[codes < 0] if column.exposure else codes  # a new exposure may be larger
            if np.isin(numbers[:, place], codes).any():
                cells = self.sheet.cells(column.name)
                coded = np.isin(cells.numbers, codes) & ~cells.valid & ~cells.is_missing
                self._reject(
                    column, coded, "looks like a missing code; add it to data.missing or data.valid"
                )
                numbers[cells.per_row(coded, False), place] = np.nan

    def _cells(self, name: str) -> Cells:
        refuse_failed_formulas(self.sheet, name)
        return self.sheet.cells(name)

    def _reject(self, column: Column, values: NDArray[np.bool_], problem: str) -> None:
        """Refuse or count the cells that hold the marked values [U]."""
        if not values.any():
            return
        # A row that occurred zero times adds no level, and is no error.
        rows = self.sheet.cells(column.name).per_row(values, False) & (self.frequency > 0)
        if self.unseen is None:
            self.sheet.refuse(rows[:, None], [column.name], problem)
        elif rows.any():
            self.unseen.add(self.sheet, column, rows, problem)


def _option_keys(text: str, separator: str) -> set[str]:
    return set(map(spelling.level_key, spelling.split_options(text, separator)))


def _extremes(numbers: Block) -> tuple[float, float]:
    return np.fmin.reduce(numbers, None, initial=0), np.fmax.reduce(numbers, None, initial=0)


def refuse_failed_formulas(sheet: Sheet, name: str) -> None:
    cells = sheet.cells(name)
    if (failed := cells.matching(spelling.FORMULA_ERROR) & (cells.counts() > 0)).any():
        problem = (
            "is a formula with no stored value; open the workbook in a spreadsheet and save it"
        )
        sheet.refuse_values(failed & cells.among([spelling.UNCALCULATED]), name, problem)
        sheet.refuse_values(failed, name, "is a failed formula; mend it or add it to data.missing")


def numbers_of(sheet: Sheet, name: str) -> NDArray[np.float64]:
    """A column as numbers [N], with NaN for words too. What could be misread is refused."""
    cells = sheet.cells(name)
    numbers = np.where(cells.is_missing, np.nan, cells.numbers)
    if (doubtful := cells.decimal_mark[1]) is not None:
        problem = "could be thousands or a decimal; set data.decimal to '.' or ','"
        sheet.refuse_values(np.arange(len(numbers)) == doubtful, name, problem)
    if (marked := cells.matching(spelling.UNIT) & np.isfinite(numbers)).any():
        units = pc.replace_substring_regex(cells.texts, r"[-+−()0-9.,' ]", "")
        usual = units[int(np.where(marked, cells.counts(), -1).argmax())]
        other = marked & np.array(pc.not_equal(units, usual))
        other |= ~marked & (np.abs(numbers) > 1) & (usual.as_py() == "%")
        problem = f"is not in {usual.as_py()}, as others in its column are; write all in one unit"
        sheet.refuse_values(other, name, problem)
    return cells.per_row(numbers, np.nan)


def read_values(
    columns: Sequence[Column],
    sheet: Sheet,
    frequency: NDArray[np.float64] | None = None,
    unseen: Unseen | None = None,
) -> NDArray[np.float64]:
    """Columns that are no items, as level codes and numbers [N, V], with NaN if missing."""
    schema = Schema(tuple(columns))
    table = Encoder(schema, sheet, frequency, unseen).table()
    if len(table.blocks) == 1 and not columns[0].levels:
        return table.blocks[0]
    return table.numbers().take([schema.stored_columns.index(own) for own in columns], axis=1)


def plain_numbers(sheet: Sheet, name: str) -> NDArray[np.float64]:
    """A column [N] to which missing codes don't apply."""
    plain = sheet.without_codes(name)
    matrix = plain.matrix([name])
    return numbers_of(plain, name) if matrix is None else matrix[:, 0].astype(np.float64)


def read_frequency(sheet: Sheet, name: str) -> NDArray[np.float64]:
    """The column that says how often each row occurred."""
    frequency = plain_numbers(sheet, name)
    problem = "is not a frequency; give a whole number of rows, or set data.weight in its place"
    sheet.refuse(~_whole(frequency)[:, None], [name], problem)
    return frequency


def check_frequency(weights: object, n_rows: int) -> NDArray[np.float64]:
    frequency = np.asarray(weights, dtype=np.float64)
    if frequency.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {frequency.shape}, but there are {n_rows} rows")
    if not (valid := _whole(frequency)).all():
        row = int(valid.argmin())
        raise InputError(
            f"sample_weight[{row}] is {frequency[row]}; weights are frequencies, so each must be "
            "a whole number, 0 or more; for sampling weights, name their column in weight"
        )
    return frequency


def _whole(numbers: NDArray[np.float64]) -> NDArray[np.bool_]:
    whole: NDArray[np.bool_] = (numbers >= 0) & (numbers < 2**53) & (np.floor(numbers) == numbers)
    return whole
