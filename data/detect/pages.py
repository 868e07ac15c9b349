"""Which sheet of a workbook holds the data."""

import re
from collections.abc import Mapping, Sequence

from mixzoo.data.detect.header import Grid
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.options import DataOptions
from mixzoo.data.spelling import fold

_ABOUT_THE_DATA = re.compile(r"code ?book|read ?me|dictionary|metadata|notes", re.IGNORECASE)


def choose_page(heads: Mapping[str, Grid], shown: Sequence[str], options: DataOptions) -> str:
    """The sheet asked for; else the fullest visible one with the wanted columns, not a cover."""
    if options.sheet is not None:
        by_name = {fold(title): title for title in heads}
        if fold(str(options.sheet)) in by_name:
            return by_name[fold(str(options.sheet))]
        if isinstance(options.sheet, int) and options.sheet <= len(heads):
            return list(heads)[options.sheet - 1]
        hint = suggestion(str(options.sheet), heads)
        raise InputError(f"the workbook has no sheet {options.sheet!r}; {hint}")
    wanted = {fold(name) for name in options.columns or ()}

    def merit(title: str) -> tuple[bool, bool, float]:
        cells = [fold(cell) for row in heads[title] for cell in row if cell]
        return wanted <= set(cells), bool(cells) and not _ABOUT_THE_DATA.search(title), len(cells)

    *best, size = max(map(merit, shown or heads))
    return next(title for title in shown or heads if merit(title) >= (*best, 0.7 * size))
