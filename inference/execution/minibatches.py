"""The rows that each step of SVI sees."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from mixzoo.data.errors import InputError
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import Table
from mixzoo.inference import thresholds
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.runtime import Stream, random_stream
from mixzoo.inference.settings import Settings
from mixzoo.models.batch import Batch

_POOL_CELLS, _MOST_IN_POOL = 1 << 23, 64


def minibatch_size(settings: Settings, patterns: Patterns) -> int | None:
    """None where every step sees all the rows."""
    if patterns.sequences is not None:
        if isinstance(settings.batch_size, int):
            raise InputError("sequences are fitted whole, so batch_size must be auto or full")
        return None
    if isinstance(size := settings.batch_size, int):
        return size if size < patterns.n_rows else None
    large = patterns.n_patterns > thresholds.AUTO_BATCH_PAST
    return thresholds.AUTO_BATCH if size == "auto" and large else None


@dataclass(frozen=True)
class _Minibatch:
    """It can be gone through again, as a step must after a GPU has run out of memory."""

    data: Dataset
    rows: Table

    def __iter__(self) -> Iterator[Batch]:
        return self.data.batches(self.rows, self.data.patterns.n_rows)


def rows_of_steps(
    data: Dataset, size: int | None, seed: int
) -> Callable[[int], tuple[Iterable[Batch], int]]:
    """For a step: this worker's chunks, and the number of rows in all workers' together.

    Minibatches are independent draws, so the order of the files can't matter.
    """
    if size is None:
        return lambda step: (data, data.n_patterns)
    per_pool = min(_MOST_IN_POOL, max(1, _POOL_CELLS // (size * data.feature_map.row_width)))

    @lru_cache(maxsize=1)  # one pass over data on disk serves many steps
    def pool(number: int) -> Table:
        return data.patterns.draw(per_pool * size, random_stream(seed, Stream.MINIBATCHES, number))

    def rows_of(step: int) -> tuple[Iterable[Batch], int]:
        number, place = divmod(step, per_pool)
        own = data.workers.share(pool(number)[place * size : (place + 1) * size])
        return _Minibatch(data, own), size

    return rows_of
