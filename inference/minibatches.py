"""The rows that each step of SVI sees."""

from collections.abc import Iterable

from mixzoo.data.table import Table
from mixzoo.inference.job import Job
from mixzoo.models.rows import Rows

AUTO_BATCH, AUTO_BATCH_PAST = 16_384, 1_000_000  # rows, and the patterns from which that is faster
_POOL_CELLS = 1 << 23


def batch_size(job: Job) -> int | None:
    """None where every step sees all the rows."""
    size, n_patterns = job.settings.batch_size, job.patterns.n_patterns
    if isinstance(size, int):
        return size if size < job.patterns.n_rows else None
    return AUTO_BATCH if size == "auto" and n_patterns > AUTO_BATCH_PAST else None


class Batches:
    """Independent draws of rows, so the order of the files can't matter. Step t is repeatable."""

    def __init__(self, job: Job) -> None:
        self.job, self.size = job, batch_size(job)
        self._pool: tuple[int, Table] | None = None

    def at(self, step: int) -> tuple[Iterable[Rows], int]:
        job, size = self.job, self.size
        if size is None:
            return job.data, job.patterns.n_patterns
        # One pass over data on disk serves many steps.
        per_pool = min(64, max(1, _POOL_CELLS // (size * job.layout.n_columns)))
        number, place = divmod(step, per_pool)
        if self._pool is None or self._pool[0] != number:
            self._pool = number, job.patterns.draw(per_pool * size, job.rng(2, number))
        own = job.workers.share(self._pool[1][place * size : (place + 1) * size])
        starts = range(0, len(own), job.data.chunk_size)
        chunks = (own[start : start + job.data.chunk_size] for start in starts)
        return (Rows(job.data.layout, chunk, job.patterns.n_rows) for chunk in chunks), size
