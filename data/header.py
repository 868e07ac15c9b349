"""Find the header of a table under whatever titles stand above it."""

from collections import Counter
from collections.abc import Sequence

from mixzoo.data.columns import UNNAMED
from mixzoo.data.errors import InputError
from mixzoo.data.options import DataOptions
from mixzoo.data.spelling import DATE, GAPS, fold, is_number

HEAD_ROWS = 200
Grid = Sequence[Sequence[str]]


def find_header(head: Grid, options: DataOptions) -> tuple[int | None, int]:
    """The indices of the header (None if the table has none) and of the row after it."""
    if options.header_row is not None:
        if options.header_row > len(head):
            raise InputError(f"data.header_row is {options.header_row}, past the top of the table")
        return (options.header_row - 1 if options.header_row else None), options.header_row
    filled = {i: {j for j, cell in enumerate(row) if cell.strip()} for i, row in enumerate(head)}
    rows = [i for i in filled if filled[i]]
    wanted = {fold(name) for name in (*(options.columns or ()), *options.reserved)}
    for i in rows if wanted else ():
        if wanted <= {fold(cell) for cell in head[i]}:
            return i, i + 1

    def spans_table(place: int) -> bool:
        below = rows[place + 1 : place + 21]
        used = Counter(j for i in below for j in filled[i])
        usual = {j for j, count in used.items() if count > len(below) / 3}
        own = filled[rows[place]]
        # Row names, as R and pandas write them, have no header.
        return len(usual - own - {0}) <= len(usual) // 5 and len(own) >= min(2, len(usual - {0}))

    place = next((place for place in range(len(rows)) if spans_table(place)), 0)
    # A header with merged cells has holes, and a second row that fills them.
    while place and rows[place - 1] == rows[place] - 1 and len(filled[rows[place - 1]]) > 1:
        row, below = head[rows[place]], [head[i] for i in rows[place + 1 :]]
        is_data = _recurs(row, below, 0.5) or any(DATE.search(cell.strip()) for cell in row)
        if filled[rows[place - 1]] <= filled[rows[place]] and not is_data:
            break
        place -= 1
    # A title can be as wide as a narrow table. Then a better header follows it.
    for later in range(place + 1, min(place + 6, len(rows) - 1)):
        row, above = head[rows[later]], head[rows[place]]
        if not _names_columns(row, [head[i] for i in rows[later + 1 :]]):
            if len(filled[rows[later]]) >= len(filled[rows[place]]) > 1:
                break
            continue
        apart = rows[later] > rows[later - 1] + 1
        titled = any(is_number(cell) or DATE.search(cell.strip()) for cell in above)
        narrow = len(filled[rows[place]]) == 1 or (len(filled[rows[place]]) == 2 and later > place)
        wider = len(filled[rows[later]]) > len(filled[rows[place]])
        wordy = sum(len(cell.split()) for cell in above) > sum(len(cell.split()) for cell in row)
        if spans_table(later) and (apart or titled or (narrow and (wider or wordy))):
            place = later
    first = rows[place]
    headless = _is_numbers(head[first]) or _recurs(head[first], head[first + 1 :], 1.0)
    return (None, first) if headless else (first, first + 1)


def _recurs(row: Sequence[str], below: Grid, share: float) -> bool:
    """Whether this share of the cells are answers that their columns give again, among others."""
    again, below = [], [other for other in below if list(other) != list(row)]
    for j, cell in enumerate(row):
        column = {fold(other[j]) for other in below if j < len(other)} - GAPS
        again += [fold(cell) in column and len(column) > 1] if fold(cell) not in GAPS else []
    return len(again) > 1 and sum(again) >= share * len(again)


def with_parts(names: Sequence[str], parts: Sequence[str]) -> list[str]:
    """Name the columns under a merged header cell after it and the second header's cell."""
    joined, group = [], ""
    for name, part, following in zip(names, parts, [*names[1:], ""], strict=True):
        group = group if name.startswith(UNNAMED) else name
        merged = name.startswith(UNNAMED) or following.startswith(UNNAMED)
        joined.append(f"{group}: {part}" if merged and part and group else name)
    return joined


def _names_columns(row: Sequence[str], below: Grid) -> bool:
    """Whether every cell is a word that is unlike the column under it."""
    named = {j: fold(cell) for j, cell in enumerate(row) if cell.strip()}
    typed = False
    for j, name in named.items():
        column = [fold(other[j]) for other in below if j < len(other) and other[j].strip()]
        if is_number(name) or DATE.search(name) or name in GAPS or name in column:
            return False
        numbers = sum(map(is_number, column))
        typed |= numbers > 0.8 * len(column) or len(set(column)) < len(column) / 4
    return typed and len(set(named.values())) == len(named)


def _is_numbers(row: Sequence[str]) -> bool:
    cells = [cell.strip() for cell in row if fold(cell) not in GAPS]
    if not all(map(is_number, cells)):
        return False
    # Positions (0, 1, 2) or years can be names.
    run = all(cell.isdecimal() for cell in cells) and len(cells) > 1
    return not (run and all(int(cell) == int(cells[0]) + i for i, cell in enumerate(cells)))


def column_names(header: Sequence[str] | None, width: int, source: str) -> list[str]:
    if header is None:
        return [str(index) for index in range(width)]
    cells = [" ".join(cell.split()) for cell in header] + [""] * (width - len(header))
    names = [cell or f"{UNNAMED}{index + 1})" for index, cell in enumerate(cells)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns named {name!r}; rename all but one")
    return names
