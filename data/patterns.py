"""The distinct rows of a data set with their frequencies, in an order set by their content.

Rows are sorted by a hash. So nothing downstream can depend on the order of the input, any run of
patterns is a random sample of them, and data too large for memory splits into ranges of the hash.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.data.blocks import Block, has_gaps, is_sparse, with_listed
from mixzoo.data.errors import InputError
from mixzoo.data.scratch import Scratch
from mixzoo.data.table import Table, concatenate

if TYPE_CHECKING:
    from mixzoo.data.design import Design
    from mixzoo.data.sequences.steps import Sequences

MEMORY = 1 << 30  # bytes of patterns, and of their features, that stay in memory by default
_BUCKET_BITS, _LISTED_ROWS = 8, 4096
_MOST_ORDERED = 100_000  # rows, whose order is remembered


def row_hashes(table: Table) -> NDArray[np.uint64]:
    hashes = np.zeros(len(table), dtype=np.uint64)
    for index, block in enumerate(table.arrays):
        if is_sparse(block):
            hashes += _hashes_of_lists(block)
            continue
        width = -(-block.shape[1] * block.itemsize // 8)
        odd = np.random.default_rng(index).integers(2**64, size=width, dtype=np.uint64) | 1
        step = max(1, 65536 // width)  # the temporaries stay in cache
        for start in range(0, len(table), step):
            words = _words(block[start : start + step], width)
            words ^= words >> 29  # a float's bits are all at the top, where products lose them
            words *= odd
            words ^= words >> 32
            hashes[start : start + step] += np.einsum("nw,w->n", words, odd)
    return hashes


def _hashes_of_lists(block: Any) -> NDArray[np.uint64]:
    """Each row's sum over its listed cells."""
    of_columns = pd.util.hash_array(np.arange(block.shape[1]))
    hashes = np.zeros(block.shape[0], dtype=np.uint64)
    for start in range(0, len(hashes), _LISTED_ROWS):
        ends = block.indptr[start : start + _LISTED_ROWS + 1]
        cells = slice(ends[0], ends[-1])
        words = _words(block.data[cells, None], 1)[:, 0] ^ of_columns[block.indices[cells]]
        sums = np.append(np.uint64(0), pd.util.hash_array(words).cumsum())
        hashes[start : start + _LISTED_ROWS] = np.diff(sums[ends - ends[0]])
    return hashes


def _differ(block: Any, some: NDArray[np.intp], others: NDArray[np.intp]) -> Any:
    """Whether each of these rows differs from its other, with one gap the same as another."""
    if is_sparse(block):
        own, other = (
            with_listed(x, np.nan_to_num(x.data, nan=np.inf)) for x in (block[some], block[others])
        )
        return (own != other).sum(axis=1) > 0
    own, other = block.take(some, axis=0), block.take(others, axis=0)
    if not (differs := own != other).any():
        return False
    return (differs & ((own == own) | (other == other))).any(axis=1)


def _words(block: Block, width: int) -> NDArray[np.uint64]:
    """A copy of the block's bytes, padded to whole words [N, width]."""
    words = np.zeros((len(block), width), dtype=np.uint64)
    cells = words.view(block.dtype)[:, : block.shape[1]]
    if block.dtype.kind != "f":
        cells[:] = block
    elif has_gaps(np.add(block, 0.0, out=cells)):  # which leaves one spelling of zero
        cells[np.isnan(cells)] = np.inf  # and of NaN
    return words


def distinct(table: Table) -> tuple[Table, NDArray[np.intp]]:
    """The distinct rows in hash order, and the place [N] of each input row among them."""
    place, hashes = pd.factorize(row_hashes(table))
    first = np.empty(len(hashes), dtype=np.intp)
    first[place] = np.arange(len(table))
    if len(hashes) < len(table):
        # A row that merely shares a hash with another keeps a place of its own.
        twin = first[place]
        repeats = np.flatnonzero(twin != np.arange(len(table)))
        clash = np.zeros(len(repeats), dtype=bool)
        for block in table.arrays:
            clash |= _differ(block, repeats, twin[repeats])
        extra = repeats[clash]
        hashes, first = np.append(hashes, hashes[place[extra]]), np.append(first, extra)
        place[extra] = np.arange(len(first) - len(extra), len(first))
    order = np.argsort(hashes)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    place = rank[place]
    return table[first[order]].with_frequency(np.bincount(place, table.frequency)), place


class Patterns:
    """Iterating gives the patterns as one table or, past ``memory`` bytes, several from disk.

    Sparse rows always stay in memory, as their source does.
    """

    design: "Design | None" = None  # the sample, if these frequencies are sums of its weights
    sequences: "Sequences | None" = None  # at whose steps they were seen, if they have times

    @classmethod
    def held(cls, table: Table) -> "Patterns":
        """Of rows that are in memory already, and stay there."""
        return cls([table], memory=1 << 62)

    def __init__(self, tables: Iterable[Table], memory: int | None = None) -> None:
        self._held: list[Table] = []
        self._folder: Scratch | None = None
        self._input: tuple[NDArray[np.intp], NDArray[np.float64]] | None = None
        for table in tables:
            if not table.frequency.all():
                table = table[np.flatnonzero(table.frequency)]
            if len(table):
                self._held.append(table)
            # Sorting needs room for two more copies.
            is_large = sum(held.nbytes for held in self._held) > (memory or MEMORY) / 4
            if is_large and not any(map(is_sparse, table.blocks)):
                self._spill()
        if self._folder is not None:
            self._spill()
            for path in self._buckets():
                table = distinct(self._read(path))[0]
                path.unlink()
                self._append(path, table)
        elif self._held:
            rows, self._held = concatenate(self._held), []
            table, place = distinct(rows)
            self._held = [table]
            self._input = (place, rows.frequency) if len(rows) <= _MOST_ORDERED else None
        else:
            raise InputError("the data has no rows")
        sizes = [(len(part), part.frequency.sum(), part.nbytes) for part in self]
        self.n_patterns, self._total, self.nbytes = map(sum, zip(*sizes, strict=True))
        self.n_rows: int = round(self._total)

    def __iter__(self) -> Iterator[Table]:
        return iter(self._held) if self._folder is None else map(self._read, self._buckets())

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds its rows itself, for the files last only as long as the original."""
        return vars(self) | {"_held": list(self), "_folder": None}

    def input(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The place of each row of the input among the patterns, and its own frequency."""
        if self._input is None:
            raise InputError("the order of so many rows is not kept; pass the data as X")
        return self._input

    def in_input_order(self) -> Table:
        place, frequency = self.input()
        return self._held[0][place].with_frequency(frequency)

    def chunks(self, size: int) -> Iterator[Table]:
        for part in self:
            even = -(-len(part) // -(-len(part) // size))
            yield from (part[start : start + even] for start in range(0, len(part), even))

    def head(self, n_patterns: int) -> Table:
        """The first patterns: a fixed random sample that ignores frequency."""
        parts: list[Table] = []
        for part in self:
            parts.append(part[: n_patterns - sum(map(len, parts))])
            if sum(map(len, parts)) == n_patterns:
                break
        return concatenate(parts)

    def draw(self, n_rows: int, rng: np.random.Generator) -> Table:
        """Independent draws of rows, in random order."""
        whole = max(1, self.n_rows)
        tickets = rng.integers(whole, size=n_rows).astype(np.float64)
        tickets += 0.999 * rng.spawn(1)[0].random(n_rows)  # for sampling weights are fractions
        tickets = np.sort(tickets) * (self._total / whole)
        parts, passed = [], 0.0
        for part in self:
            ends = passed + (self._ends if len(self._held) == 1 else part.frequency.cumsum())
            first, last = np.searchsorted(tickets, [passed, ends[-1]])
            parts.append(part[np.searchsorted(ends, tickets[first:last], side="right")])
            passed = ends[-1]
        return concatenate(parts)[rng.permutation(n_rows)].with_frequency(np.ones(n_rows))

    def sample(self, size: int) -> Table:
        """All the patterns if there are at most ``size``, else a fixed draw of that many rows."""
        if self.n_patterns <= size:
            return self.head(size)
        return self.draw(size, np.random.default_rng(0))

    @cached_property
    def _ends(self) -> NDArray[np.float64]:
        return self._held[0].frequency.cumsum()

    def _spill(self) -> None:
        while self._held:
            if self._folder is None:
                self._folder = Scratch()
                self._layout = self._held[0][np.arange(0)]
                blocks = enumerate(self._layout.arrays)
                fields = [(f"block{i}", block.dtype, block.shape[1:]) for i, block in blocks]
                self._record = np.dtype([*fields, ("frequency", np.float64)])
                self._fields = self._record.names or ()
            table = distinct(self._held.pop())[0]
            bucket = row_hashes(table) >> (64 - _BUCKET_BITS)
            for number, start, size in zip(
                *np.unique(bucket, return_index=True, return_counts=True), strict=True
            ):
                self._append(self._folder.path / f"{number:05d}.rows", table[start : start + size])

    def _buckets(self) -> list[Path]:
        assert self._folder is not None
        return sorted(self._folder.path.glob("*.rows"))

    def _append(self, path: Path, table: Table) -> None:
        records = np.empty(len(table), self._record)
        for name, values in zip(self._fields, [*table.arrays, table.frequency], strict=True):
            records[name] = values
        with path.open("ab") as file:
            records.tofile(file)

    def _read(self, path: Path) -> Table:
        records = np.fromfile(path, self._record)
        *arrays, frequency = (records[n].copy() for n in self._fields)
        return self._layout.like(arrays, frequency)
